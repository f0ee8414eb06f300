//! What a kernel's code does with variables, and with the pointers in its parameters.

use std::ops::Range;

use rustc_hash::FxHashSet;

/// One load from a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Read {
    /// Its address is this, plus an index times `stride`.
    pub offset: i64,
    /// Zero for a fixed address.
    pub stride: u64,
    /// If the index is `threadIdx.x`, the most values that it can have.
    pub threads: Option<u32>,
    /// The bytes that it loads.
    pub width: u64,
    /// The bytes of each element among those.
    pub element: u64,
    /// Whether it loads floating-point numbers.
    pub is_float: bool,
    /// Whether the kernel computes with the value as an integer.
    pub is_integer: bool,
    /// Whether the kernel uses the value in an address.
    pub is_followed: bool,
    /// Whether that address has no other pointer in it, so that the value is no mere offset.
    pub is_base: bool,
    /// Whether no condition decides if some element is used.
    pub is_certain: bool,
}

impl Read {
    /// Whether it can read some of these bytes, in a block that is so many threads wide if that is known.
    pub fn may_touch(&self, bytes: &Range<u64>, block_width: Option<u32>) -> bool {
        let (offset, stride) = (i128::from(self.offset), i128::from(self.stride));
        // It does if its address is at least `first` and below `end`.
        let first = i128::from(bytes.start) - i128::from(self.width) + 1;
        let end = i128::from(bytes.end);
        if stride == 0 || bytes.is_empty() {
            return !bytes.is_empty() && (first..end).contains(&offset);
        }
        let index = (first - offset + stride - 1).div_euclid(stride);
        let (index, is_reached) = match self.threads {
            Some(most) => {
                let threads = most.min(block_width.unwrap_or(most));
                (index.max(0), index.max(0) < threads.into())
            }
            None => (index, true),
        };
        is_reached && offset + index * stride < end
    }
}

/// A parameter's position, and an offset in it.
pub(crate) type Word = (u32, u32);

/// What one kernel does, with all that it calls.
#[derive(Default)]
pub(crate) struct Uses {
    /// Each with its variable's mangled name.
    pub reads: Vec<(String, Read)>,
    /// The pointers that it stores through.
    pub stored_through: FxHashSet<Word>,
    /// The pointers that it is known to load through.
    pub loaded_through: FxHashSet<Word>,
    /// All that it may look at of its parameters, if that is known.
    pub looked_at: Option<Parts>,
}

/// Some words of a function's parameters, and some whole parameters.
#[derive(Default)]
pub(crate) struct Parts {
    pub words: FxHashSet<Word>,
    pub parameters: FxHashSet<u32>,
}

impl Uses {
    /// Whether the kernel uses a word of its parameters as a pointer, if that can be told.
    pub fn follows(&self, word: Word) -> Option<bool> {
        if self.loaded_through.contains(&word) || self.stored_through.contains(&word) {
            return Some(true);
        }
        let Parts { words, parameters } = self.looked_at.as_ref()?;
        (!words.contains(&word) && !parameters.contains(&word.0)).then_some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_touches_only_the_bytes_that_its_index_can_reach() {
        let read = |offset, stride, threads| Read {
            offset,
            stride,
            threads,
            width: 4,
            element: 4,
            is_float: true,
            is_integer: false,
            is_followed: false,
            is_base: false,
            is_certain: true,
        };
        for (read, bytes, block_width, expected) in [
            (read(60, 0, None), 16..64, None, true),
            (read(12, 0, None), 16..64, None, false),
            (read(12, 0, None), 15..64, None, true),
            (read(8, 16, None), 32..40, None, false),
            (read(8, 16, None), 32..41, None, true),
            (read(-4, 4, None), 0..4, None, true),
            (read(0, 4, Some(1024)), 16..64, Some(4), false),
            (read(0, 4, Some(1024)), 16..64, Some(5), true),
            (read(0, 4, Some(4)), 16..64, Some(32), false),
            (read(16, 4, Some(1024)), 0..16, None, false),
        ] {
            assert_eq!(read.may_touch(&bytes, block_width), expected, "{read:?}");
        }
    }
}
