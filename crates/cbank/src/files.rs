//! Reading text, and passing values between processes through a folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cbank_ptx::MAX_INPUT_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;

const DEPOSIT_EXTENSION: &str = "deposit";

/// For formats that are ASCII apart from their comments, which may be in any encoding.
pub fn read_text(mut file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    ensure!(
        !matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]),
        "it is UTF-16 text: save it as UTF-8"
    );
    let lossy =
        |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
    Ok(String::from_utf8(bytes).unwrap_or_else(lossy))
}

pub fn read_ptx(path: &Path) -> Result<String> {
    let read = || {
        let file = File::open(path)?;
        let (limit, mebibytes) = (MAX_INPUT_BYTES as u64, MAX_INPUT_BYTES >> 20);
        ensure!(
            file.metadata()?.len() <= limit,
            "it is larger than the limit of {mebibytes} MiB"
        );
        // A pipe has no length. One byte too many lets the reader refuse it.
        read_text(file.take(limit + 1))
    };
    read().with_context(|| format!("cannot read {} as PTX text", path.display()))
}

/// Leaves a value in a folder that several processes write to at once.
pub fn deposit(folder: &Path, value: &impl Serialize) -> Result<()> {
    // Renamed into place, so that a process that is killed leaves no half of a file.
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, serde_json::to_vec(value)?)?;
    let path = file.path().with_extension(DEPOSIT_EXTENSION);
    file.persist(path)?;
    Ok(())
}

/// Every value that was left in a folder, in no order.
pub fn deposits<T: DeserializeOwned>(folder: &Path) -> Result<Vec<T>> {
    let mut values = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == DEPOSIT_EXTENSION) {
            values.push(serde_json::from_slice(&fs::read(path)?)?);
        }
    }
    Ok(values)
}
