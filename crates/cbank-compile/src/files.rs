//! Reads and writes PTX and other text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cbank_ptx::MAX_INPUT_BYTES;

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

/// Refuses a file that is past the limit on PTX, before reading it.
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

/// Undoes what an editor or NVRTC's buffer adds. ptxas refuses all but ASCII, even in a comment or a path.
pub fn as_ptxas_reads(ptx: &str) -> String {
    let mut text = String::with_capacity(ptx.len());
    for line in ptx.split_inclusive('\n') {
        for character in line.chars() {
            match character {
                '\u{feff}' | '\0' => {}
                '\r' if line.ends_with("\r\n") => {}
                _ if character.is_ascii() => text.push(character),
                _ if character.is_whitespace() => text.push(' '),
                // As nvcc spells a path.
                _ => text.extend(
                    character
                        .to_string()
                        .bytes()
                        .map(|it| format!("\\{it:03o}")),
                ),
            }
        }
    }
    text
}
