//! The extent of a module that a program gives the driver, which takes an address and no size.

use core::ffi::CStr;

use super::system::{mapped, number};
use crate::protocol::{MOST_BYTES, NO_PTX};

const FATBIN: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
/// The CUDA runtime's record that points at a fatbin.
const WRAPPER: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
const WRAPPER_BYTES: usize = 24;
/// The record's version for a fatbin that nvlink made.
const DEVICE_LINKED: usize = 2;

pub struct Image<'a> {
    pub bytes: &'a [u8],
    /// The runtime's record, if the image came in one: its magic and version, the fatbin, and its units.
    pub wrapper: Option<[usize; 3]>,
}

impl<'a> Image<'a> {
    /// It is `None` for a damaged image, which is the driver's to report.
    ///
    /// # Safety
    /// The memory, and all that it points at, must not change while the result is in use.
    pub unsafe fn at(address: usize) -> Option<Self> {
        let magic = view(address, 4)?;
        let mut wrapper = None;
        let bytes = if magic == WRAPPER {
            let record = view(address, WRAPPER_BYTES)?;
            let [version, fatbin, units] =
                [0, 8, 16].map(|at| number::<8>(record, at).unwrap_or(0));
            wrapper = Some([version, fatbin, units]);
            fatbin_at(fatbin).filter(|_| matches!(version >> 32, 1 | DEVICE_LINKED))?
        } else if magic == FATBIN {
            fatbin_at(address)?
        } else if magic == b"\x7fELF" {
            view(address, cubin_length(view(address, 64)?)?)?
        } else {
            // SAFETY: the driver reads anything else as PTX, up to its NUL.
            let text = unsafe { CStr::from_ptr(address as _) };
            view(address, text.count_bytes())?
        };
        Some(Self { bytes, wrapper })
    }

    /// The fatbins that nvlink made it of. crt/link.stub fills that list, and ends it with a null pointer.
    pub fn units(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let list = self
            .wrapper
            .filter(|it| it[0] >> 32 == DEVICE_LINKED)
            .map(|it| it[2]);
        (0..).map_while(move |index: usize| {
            fatbin_at(number::<8>(view(list?.checked_add(8 * index)?, 8)?, 0)?)
        })
    }

    /// As the protocol has it.
    pub fn oldest_ptx(&self) -> Option<u64> {
        if !self.bytes.starts_with(&FATBIN) {
            return Some(0);
        }
        let mut all = self.units().chain([self.bytes]);
        all.try_fold(NO_PTX, |oldest, fatbin| {
            Some(oldest.min(oldest_ptx(fatbin)?))
        })
    }
}

fn view<'a>(address: usize, length: usize) -> Option<&'a [u8]> {
    // SAFETY: only an image's memory is viewed, for which the caller of `Image::at` vouches.
    unsafe { mapped(address, length) }.filter(|_| length <= MOST_BYTES)
}

fn fatbin_at<'a>(address: usize) -> Option<&'a [u8]> {
    let header = view(address, 16).filter(|it| it.starts_with(&FATBIN))?;
    view(
        address,
        number::<8>(header, 8)?.checked_add(number::<2>(header, 6)?)?,
    )
}

/// The tables of segments and of sections come last, in either order.
fn cubin_length(header: &[u8]) -> Option<usize> {
    let end = |start, size, count| {
        number::<8>(header, start)?
            .checked_add(number::<2>(header, size)? * number::<2>(header, count)?)
    };
    Some(end(32, 54, 56)?.max(end(40, 58, 60)?))
}

/// With it, cbank can turn down most of a large library's modules without reading them.
fn oldest_ptx(fatbin: &[u8]) -> Option<u64> {
    const PTX: usize = 1;
    let (mut rest, mut oldest) = (fatbin.get(number::<2>(fatbin, 6)?..)?, NO_PTX);
    while !rest.is_empty() {
        if number::<2>(rest, 0)? == PTX {
            oldest = oldest.min(number::<4>(rest, 28)? as u64);
        }
        let header = number::<4>(rest, 4).filter(|&it| it > 0)?;
        rest = rest.get(header..)?.get(number::<8>(rest, 8)?..)?;
    }
    Some(oldest)
}
