//! Reads memory that nobody has vouched for. The kernel does the reading, so a bad address is no fault.

use std::ops::Range;

/// Where Linux puts mappings, stacks and position-independent programs. Small numbers and floats lie outside.
const HIGH_ADDRESSES: Range<u64> = 1 << 40..1 << 48;
/// Where a program that is not position-independent starts. Its heap follows it.
const LOW_START: u64 = 0x40_0000;
const LONGEST_NAME: usize = 256;
const PAGE_BYTES: u64 = 4096;

/// A quick test that rules out most words that are not addresses.
pub fn may_be_address(word: u64) -> bool {
    let is_low = || {
        // SAFETY: an increment of zero only gives the heap's end.
        let heap_end = unsafe { libc::sbrk(0) } as u64;
        heap_end < HIGH_ADDRESSES.start && (LOW_START..heap_end).contains(&word)
    };
    HIGH_ADDRESSES.contains(&word) || (word < HIGH_ADDRESSES.start && is_low())
}

pub fn is_mapped(address: u64) -> bool {
    read(address, 1).is_some()
}

pub fn read(address: u64, size: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    let span = |start| libc::iovec {
        iov_base: start,
        iov_len: size as usize,
    };
    let (own, wanted) = (span(bytes.as_mut_ptr().cast()), span(address as _));
    // SAFETY: it writes only to `bytes`, and the kernel checks the other span.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &own, 1, &wanted, 1, 0) };
    (read == size as isize).then_some(bytes)
}

/// The C string at an address, if it could be a C++ variable's name.
pub fn read_name(address: u64) -> Option<String> {
    let bytes = read(address, LONGEST_NAME as u64)
        .or_else(|| read(address, PAGE_BYTES - address % PAGE_BYTES))?;
    let name = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?;
    let name = name.to_str().ok()?;
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | ':');
    let is_name = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    (is_name && name.chars().all(is_in_name)).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_address_is_no_fault() {
        let name = c"ns::taps";
        assert_eq!(read_name(name.as_ptr() as u64).unwrap(), "ns::taps");
        assert_eq!(read_name(c"1.5 kg".as_ptr() as u64), None);
        for address in [0, 0x100, u64::MAX] {
            assert!(!is_mapped(address) && read_name(address).is_none());
        }
    }

    #[test]
    fn numbers_are_seldom_taken_for_addresses() {
        let on_heap = Box::new(0_u64);
        assert!(may_be_address(&raw const *on_heap as u64));
        assert!(may_be_address(&raw const on_heap as u64));
        for word in [0, 7, 2 << 32 | 1, 1.5_f64.to_bits(), u64::MAX] {
            assert!(!may_be_address(word), "{word:#x}");
        }
    }
}
