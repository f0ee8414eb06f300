//! One fatbin container as the driver is given it, and the same with other contents in some entries.

use super::{LZ4, MAGIC, ZSTD, entry, split_body, split_container};
use crate::bytes::{slice_at, u32_at, u64_at};
use crate::{Entry, EntryKind, Error, limits};

/// One container, with the header of each entry.
pub struct Fatbin<'a> {
    header: &'a [u8],
    /// The header and the payload of each entry.
    stored: Vec<(&'a [u8], &'a [u8])>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Fatbin<'a> {
    /// It is `None` if the bytes are no fatbin. An entry that is not a module is an error, since it may refer
    /// to the others.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Error> {
        if !bytes.starts_with(&MAGIC) {
            return Ok(None);
        }
        let cut_short = || Error::corrupt("fatbin", "a size does not fit");
        let (mut body, rest) = split_container(bytes).ok_or_else(cut_short)?;
        let header = &bytes[..bytes.len() - body.len() - rest.len()];
        let (mut stored, mut entries) = (Vec::new(), Vec::new());
        while !body.is_empty() {
            let header_bytes = u32_at(body, 4).ok_or_else(cut_short)? as usize;
            let (payload, rest) =
                split_body(body, header_bytes, super::ENTRY_HEADER_BYTES).ok_or_else(cut_short)?;
            let entry = entry(body, payload).ok_or_else(cut_short)?;
            if let EntryKind::Unknown(_) = entry.kind {
                return Err(Error::Unsupported("fatbin entries of unknown kinds"));
            }
            limits::check("a module", entry.size, limits::MODULE_BYTES)?;
            stored.push((&body[..header_bytes], payload));
            entries.push(entry);
            body = rest;
        }
        Ok(Some(Self {
            header,
            stored,
            entries,
        }))
    }

    /// In the order of the container.
    pub fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    /// The flags of ptxas that nvcc recorded with a PTX entry, for the driver to compile it with.
    pub fn ptxas_flags(&self, index: usize) -> Result<&'a str, Error> {
        let header = self.stored[index].0;
        let read = || match u32_at(header, 20)? as usize {
            0 => Some(""),
            at => {
                let (start, length) = (u32_at(header, at)?, u32_at(header, at + 4)?);
                str::from_utf8(slice_at(header, start.into(), length.into())?).ok()
            }
        };
        let flags =
            read().ok_or_else(|| Error::corrupt("fatbin", "an entry's flags do not fit"))?;
        Ok(flags.trim_end_matches('\0'))
    }

    /// The container with new contents for the entries at these indexes. They are stored uncompressed.
    pub fn with(&self, replacements: &[(usize, Vec<u8>)]) -> Vec<u8> {
        let mut bytes = self.header.to_vec();
        for (index, &(header, payload)) in self.stored.iter().enumerate() {
            let start = bytes.len();
            bytes.extend(header);
            let Some((_, new)) = replacements.iter().find(|it| it.0 == index) else {
                bytes.extend(payload);
                continue;
            };
            // PTX ends in a NUL, and the next header is aligned.
            let size = (new.len() + 1).next_multiple_of(8);
            let flags = u64_at(header, 40).unwrap_or(0) & !(LZ4 | ZSTD);
            let own = &mut bytes[start..];
            own[8..16].copy_from_slice(&(size as u64).to_le_bytes());
            own[16..20].fill(0);
            own[40..48].copy_from_slice(&flags.to_le_bytes());
            own[56..64].fill(0);
            bytes.extend(new);
            bytes.resize(start + header.len() + size, 0);
        }
        let size = (bytes.len() - self.header.len()) as u64;
        bytes[8..16].copy_from_slice(&size.to_le_bytes());
        bytes
    }
}
