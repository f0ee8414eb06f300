//! A loaded library's table of exported functions. Only this process's copy of the table is ever changed.

use core::ffi::{CStr, c_uint};
use core::ops::Range;

use super::objects::{LinkMap, Segments};
use super::system::{self, Number, PAGE_BYTES, WRITABLE};

/// `Elf64_Sym`.
#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

struct Table {
    symbols: *mut Symbol,
    count: usize,
    names: usize,
}

impl Table {
    fn of(object: &LinkMap) -> Option<Self> {
        const HASH: usize = 4;
        const STRINGS: usize = 5;
        const SYMBOLS: usize = 6;
        const GNU_HASH: usize = 0x6fff_fef5;
        // glibc has added the bias already, unless the section is read-only.
        let address = |tag| match object.dynamic(tag)? {
            offset if offset < object.bias => Some(object.bias + offset),
            address => Some(address),
        };
        // SAFETY: the linker itself follows these tables, and these reads stay within their stated sizes.
        let word = |table: usize, at: usize| unsafe { *(table as *const u32).add(at) } as usize;
        let count = match address(GNU_HASH) {
            None => word(address(HASH)?, 1),
            Some(table) => {
                let (bucket_count, first) = (word(table, 0), word(table, 1));
                let buckets = 4 + 2 * word(table, 2);
                let last_chain = (0..bucket_count).map(|it| word(table, buckets + it)).max();
                let ends_chain =
                    |it: &usize| word(table, buckets + bucket_count + it - first) & 1 != 0;
                (last_chain.filter(|&it| it >= first.max(1))?..).find(ends_chain)? + 1
            }
        };
        Some(Self {
            symbols: address(SYMBOLS)? as _,
            count,
            names: address(STRINGS)?,
        })
    }

    /// The name of each function that the library defines, and where its address is kept.
    fn functions(&self) -> impl Iterator<Item = (&[u8], *mut usize)> {
        const FUNCTION: u8 = 2;
        // SAFETY: the table has that many symbols, and each has a name among the strings.
        (0..self.count).filter_map(|index| unsafe {
            let symbol = self.symbols.add(index);
            ((*symbol).info & 0xf == FUNCTION && (*symbol).section != 0).then(|| {
                let name = CStr::from_ptr((self.names + (*symbol).name as usize) as _);
                (name.to_bytes(), &raw mut (*symbol).value)
            })
        })
    }

    fn addresses(&self) -> Range<usize> {
        self.symbols as usize..self.symbols.wrapping_add(self.count) as usize
    }
}

/// Gives each function the address that `substitute` returns for its name and its real address.
pub fn redirect(
    object: &LinkMap,
    segments: &Segments,
    substitute: impl Fn(&[u8], usize) -> Option<usize>,
) -> Option<()> {
    let table = Table::of(object)?;
    let protection = segments.protection(&table.addresses())?;
    let start = table.addresses().start & !(PAGE_BYTES - 1);
    let length = table.addresses().end - start;
    // SAFETY: the pages are a private mapping of the library, which nothing uses before it is relocated. They
    // only gain a right, and then get their own back.
    unsafe {
        system::call(Number::Mprotect, [start, length, protection | WRITABLE]).ok()?;
        for (name, value) in table.functions() {
            if let Some(address) = substitute(name, object.bias.wrapping_add(*value)) {
                *value = address.wrapping_sub(object.bias);
            }
        }
        system::call(Number::Mprotect, [start, length, protection]).ok()?;
    }
    Some(())
}

/// The address of the first function whose name is accepted. It is a stub's if the function was redirected.
pub fn find(object: &LinkMap, accepts: impl Fn(&[u8]) -> bool) -> Option<usize> {
    let table = Table::of(object)?;
    let (_, value) = table.functions().find(|it| accepts(it.0))?;
    // SAFETY: it points into the table.
    Some(object.bias.wrapping_add(unsafe { *value }))
}

/// Calls a function that returns a status. The convention lets a function ignore arguments that it lacks.
///
/// # Safety
/// The address must be that of a function which takes at most these integers and pointers.
pub unsafe fn invoke<const N: usize>(address: usize, arguments: [usize; N]) -> c_uint {
    type Word = usize;
    type Function = unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word) -> c_uint;
    let [a, b, c, d, e, f, g, h] =
        core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the caller vouches for the function.
    unsafe { core::mem::transmute::<usize, Function>(address)(a, b, c, d, e, f, g, h) }
}

/// Calls one of a library's functions. It is `None` unless that exists and succeeds.
///
/// # Safety
/// As for [`invoke`].
pub unsafe fn ask<const N: usize>(
    object: &LinkMap,
    name: &str,
    arguments: [usize; N],
) -> Option<()> {
    let function = find(object, |it| it == name.as_bytes())?;
    // SAFETY: the caller vouches for the arguments.
    (unsafe { invoke(function, arguments) } == 0).then_some(())
}
