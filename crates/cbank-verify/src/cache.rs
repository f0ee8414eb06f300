//! Keeps what nvcc and ptxas made in a folder, under a hash of all that went in.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::product::Product;

/// A folder of results from one release of the toolkit or more.
#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    /// What `nvcc --version` prints.
    release: String,
}

impl Cache {
    /// Creates the folder if need be.
    pub fn open(folder: PathBuf, nvcc: &Path) -> Result<Self> {
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let version = Command::new(nvcc).arg("--version").output();
        let version = version.with_context(|| format!("cannot start {}", nvcc.display()))?;
        let release = String::from_utf8_lossy(&version.stdout).into_owned();
        Ok(Self { folder, release })
    }

    /// The product that was stored for these inputs, or else a new one, which is stored.
    pub(crate) fn get_or_make(
        &self,
        inputs: &[&str],
        make: impl FnOnce() -> Result<Product>,
    ) -> Result<Product> {
        let path = self
            .folder
            .join(hash(&format!("{}\0{}", self.release, inputs.join("\0"))));
        let stored = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let product = make()?;
                // Renamed into place, so that no other run reads half of it.
                let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
                file.write_all(&postcard::to_stdvec(&product)?)?;
                file.persist(&path)?;
                return Ok(product);
            }
            stored => stored?,
        };
        postcard::from_bytes(&stored).with_context(|| format!("{} is damaged", path.display()))
    }
}

/// 32 hexadecimal digits of a text's SHA-256.
pub(crate) fn hash(text: &str) -> String {
    format!("{:.32x}", Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_made_once_for_each_input() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path().join("cache"), &cbank_testkit::tool("nvcc")).unwrap();
        let log = |inputs: &[&str], log: &str| {
            let product = Product {
                output: None,
                log: log.to_owned(),
            };
            cache.get_or_make(inputs, || Ok(product)).unwrap().log
        };
        assert_eq!(log(&["a", "b"], "first"), "first");
        assert_eq!(log(&["a", "b"], "second"), "first");
        assert_eq!(log(&["ab"], "third"), "third");
    }
}
