//! Passes values from the hooks to the process that waits for them, through a folder.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const DEPOSIT_EXTENSION: &str = "deposit";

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
