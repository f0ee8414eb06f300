//! Reading the driver's structures by position.

use std::ffi::CStr;
use std::ops::Range;

/// A C structure or array, seen as 64-bit words.
///
/// Nearly every field that matters is a pointer, a handle or a size, and so is one word.
#[derive(Clone, Copy)]
pub struct Words(u64);

impl Words {
    /// A pointer that a call does not have. Nothing may be read of it.
    pub const NULL: Self = Self(0);

    /// # Safety
    /// Every position that is later read lies in live memory. So does every position that is read
    /// of a structure that [`follow`](Self::follow) leads to, and every [`text`](Self::text) is
    /// null or a C string.
    pub unsafe fn at(address: u64) -> Self {
        Self(address)
    }

    fn read<T>(self, offset: usize) -> T {
        // SAFETY: the promise made to `at`.
        unsafe { ((self.0 as usize + offset) as *const T).read_unaligned() }
    }

    pub fn word(self, index: usize) -> u64 {
        self.read(8 * index)
    }

    /// The 32-bit fields that share a word.
    pub fn halves(self, index: usize) -> [u32; 2] {
        [self.read(8 * index), self.read(8 * index + 4)]
    }

    /// An item of an array of 32-bit values.
    pub fn half(self, index: usize) -> u32 {
        self.read(4 * index)
    }

    /// A 32-bit field at the start of a word.
    pub fn int(self, index: usize) -> u32 {
        self.read(8 * index)
    }

    pub fn bytes(self, range: Range<usize>) -> Vec<u8> {
        range.map(|offset| self.read(offset)).collect()
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// What a word points to.
    pub fn follow(self, index: usize) -> Self {
        Self(self.word(index))
    }

    /// A structure within this one.
    pub fn skip(self, words: usize) -> Self {
        self.skip_bytes(8 * words)
    }

    pub fn skip_bytes(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }

    /// The handle or address that a call returned through a pointer.
    pub fn output(self, index: usize) -> u64 {
        match self.word(index) {
            0 => 0,
            _ => self.follow(index).word(0),
        }
    }

    pub fn text(self, index: usize) -> String {
        // SAFETY: the promise made to `at`.
        unsafe { text(self.word(index)) }
    }
}

/// # Safety
/// The address is null or that of a C string.
pub unsafe fn text(address: u64) -> String {
    match address {
        0 => String::new(),
        // SAFETY: the caller's promise.
        _ => unsafe { CStr::from_ptr(address as _) }
            .to_string_lossy()
            .into(),
    }
}
