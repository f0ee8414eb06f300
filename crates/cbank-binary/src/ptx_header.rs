//! Recognises PTX by its first two directives, without reading the rest.

use crate::{Arch, Error};

/// The architecture in `.target`, or `None` when the bytes do not start as PTX does.
pub(crate) fn target(bytes: &[u8]) -> Result<Option<Arch>, Error> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut words = std::iter::from_fn(|| next_word(&mut rest));
    if words.next() != Some(b".version") {
        return Ok(None);
    }
    if words.nth(1) != Some(b".target") {
        return Err(Error::corrupt("PTX", "no .target follows .version"));
    }
    // Options such as `debug` and `texmode_independent` may come first.
    let arch = words
        .take(4)
        .find_map(|word| Arch::from_name(&String::from_utf8_lossy(word)));
    arch.map(Some)
        .ok_or_else(|| Error::corrupt("PTX", ".target names no architecture"))
}

fn next_word<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    loop {
        *rest = match rest.trim_ascii_start() {
            [b'/', b'/', comment @ ..] | [b'#', comment @ ..] => after(comment, b"\n")?,
            [b'/', b'*', comment @ ..] => after(comment, b"*/")?,
            [b',', text @ ..] => text,
            text => {
                let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._".contains(byte);
                let word;
                (word, *rest) = text.split_at(text.iter().take_while(is_in_word).count());
                return (!word.is_empty()).then_some(word);
            }
        };
    }
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    memchr::memmem::find(text, end).map(|start| &text[start + end.len()..])
}
