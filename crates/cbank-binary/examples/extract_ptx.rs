//! Writes every PTX module of a binary into a folder.
//!
//! `cargo run -p cbank-binary --example extract_ptx -- libnppig.so ptx/`

use std::fs;
use std::path::PathBuf;

use cbank_binary::{Binary, EntryKind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [file, folder] = &arguments[..] else {
        return Err("usage: extract_ptx FILE FOLDER".into());
    };
    let bytes = fs::read(file)?;
    let stem = file.file_stem().unwrap_or_default().display();
    fs::create_dir_all(folder)?;

    let entries = Binary::parse(&bytes)?
        .units
        .into_iter()
        .flat_map(|unit| unit.entries);
    for (index, entry) in entries
        .filter(|entry| entry.kind() == EntryKind::Ptx)
        .enumerate()
    {
        let path = folder.join(format!("{stem}.{index}.{}.ptx", entry.arch()));
        fs::write(&path, entry.text()?)?;
        println!("{}", path.display());
    }
    Ok(())
}
