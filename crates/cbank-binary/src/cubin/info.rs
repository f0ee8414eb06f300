//! The attribute records of `.nv.info` sections.

use super::elf::corrupt;
use crate::Error;
use crate::bytes::{u16_at, u32_at};

/// `{u32 section symbol, u16 base, u16 bytes}`
pub(super) const PARAM_BANK: u8 = 0x0a;
/// `{u32, u16 ordinal, u16 offset, u32 whose top 14 bits are the size}`
pub(super) const PARAM: u8 = 0x17;
/// `{u32, u16 ordinal, u16 offset, u16 size, u16}`
pub(super) const LARGE_PARAM: u8 = 0x45;
/// In `.nv.compat`, which has the same format: not zero for a target such as sm_90a.
pub(super) const ARCH_SPECIFIC: u8 = 0x09;
/// `{u32 function symbol, u32 bytes}`
pub(super) const FRAME_SIZE: u8 = 0x11;
/// `{u32 function symbol, u32 registers}`
pub(super) const REGISTER_COUNT: u8 = 0x2f;

/// The format whose 16-bit field is the length of a payload. In the others it is the value.
const SIZED: u8 = 4;

pub(super) struct Record<'a> {
    pub attribute: u8,
    payload: &'a [u8],
}

impl Record<'_> {
    pub fn u16_at(&self, offset: usize) -> Result<u16, Error> {
        u16_at(self.payload, offset).ok_or_else(|| self.too_short())
    }

    pub fn u32_at(&self, offset: usize) -> Result<u32, Error> {
        u32_at(self.payload, offset).ok_or_else(|| self.too_short())
    }

    fn too_short(&self) -> Error {
        let attribute = self.attribute;
        corrupt(format_args!(
            ".nv.info attribute {attribute:#x} is too short"
        ))
    }
}

pub(super) fn records(mut section: &[u8]) -> Result<Vec<Record<'_>>, Error> {
    let mut records = Vec::new();
    while !section.is_empty() {
        let (record, rest) = split_record(section)
            .ok_or_else(|| corrupt("a .nv.info record runs past the end of its section"))?;
        records.push(record);
        section = rest;
    }
    Ok(records)
}

fn split_record(bytes: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (header, rest) = bytes.split_first_chunk::<4>()?;
    let [format, attribute, ..] = *header;
    let (payload, rest) = match format {
        SIZED => rest.split_at_checked(u16_at(header, 2)?.into())?,
        _ => (&header[2..], rest),
    };
    Some((Record { attribute, payload }, rest))
}
