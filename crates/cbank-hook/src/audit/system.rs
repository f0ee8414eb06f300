//! Linux's system calls on x86-64.

use core::arch::asm;
use core::ffi::CStr;
use core::slice;

pub const PAGE_BYTES: usize = 4096;
pub const READABLE: usize = 1;
pub const WRITABLE: usize = 2;
pub const EXECUTABLE: usize = 4;
pub const CLOSE_ON_EXEC: usize = 0x8_0000;
pub const NON_BLOCKING: usize = 0x800;

#[derive(Clone, Copy)]
pub enum Number {
    Read = 0,
    Open = 2,
    Close = 3,
    Stat = 4,
    Mmap = 9,
    Mprotect = 10,
    Munmap = 11,
    Pread = 17,
    Msync = 26,
    Getpid = 39,
    Socket = 41,
    Connect = 42,
    Sendto = 44,
    Getsockopt = 55,
    Execve = 59,
    Readlink = 89,
    Geteuid = 107,
    Ppoll = 271,
}

/// Makes a system call, again if a signal interrupts it. The error is the `errno`.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call<const N: usize>(number: Number, arguments: [usize; N]) -> Result<usize, usize> {
    const INTERRUPTED: isize = -4;
    loop {
        // SAFETY: the caller vouches for the arguments.
        match unsafe { call_once(number, arguments) } {
            INTERRUPTED => {}
            error @ -4095..0 => return Err(error.unsigned_abs()),
            result => return Ok(result as usize),
        }
    }
}

/// The same, with the kernel's own result.
///
/// # Safety
/// As for [`call`].
pub unsafe fn call_once<const N: usize>(number: Number, arguments: [usize; N]) -> isize {
    let at = |index| arguments.get(index).copied().unwrap_or(0usize);
    let result;
    // SAFETY: these are the registers of the kernel's convention, and the caller vouches for their values.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number as isize => result,
            in("rdi") at(0), in("rsi") at(1), in("rdx") at(2), in("r10") at(3), in("r8") at(4), in("r9") at(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}

/// `getpid` or `geteuid`.
pub fn identity(number: Number) -> usize {
    // SAFETY: neither takes an argument.
    unsafe { call(number, []) }.unwrap_or(0)
}

/// The bytes at an address, unless some are not mapped.
///
/// # Safety
/// They must not change or go away while the result is in use.
pub unsafe fn mapped<'a>(address: usize, length: usize) -> Option<&'a [u8]> {
    const ASYNC: usize = 1;
    let start = address & !(PAGE_BYTES - 1);
    let span = address.checked_add(length).filter(|_| address != 0)? - start;
    // SAFETY: with this flag the call only checks that the range is mapped, which makes the slice valid.
    unsafe {
        call(Number::Msync, [start, span, ASYNC]).ok()?;
        Some(slice::from_raw_parts(address as _, length))
    }
}

/// An open file or socket.
pub struct Descriptor(pub usize);

impl Descriptor {
    /// Opens a regular file, and gives its size. Just to open a pipe would disturb its writer.
    pub fn open(path: &CStr) -> Option<(Self, usize)> {
        let (path, mut status) = (path.as_ptr() as usize, [0usize; 18]);
        // SAFETY: the path ends in a NUL, and that is the size of `struct stat`.
        unsafe {
            call(Number::Stat, [path, status.as_mut_ptr() as usize]).ok()?;
            let [_, _, _, mode, _, _, size, ..] = status;
            (mode & 0o170_000 == 0o100_000).then_some(())?;
            let file = call(Number::Open, [path, CLOSE_ON_EXEC | NON_BLOCKING]).ok()?;
            Some((Self(file), size))
        }
    }

    pub fn read_exactly(&self, offset: usize, buffer: &mut [u8]) -> Option<()> {
        let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len(), offset];
        // SAFETY: the kernel writes no more than the buffer's length.
        (unsafe { call(Number::Pread, arguments) } == Ok(buffer.len())).then_some(())
    }
}

/// All of a regular file, unless it has more than `most` bytes.
pub fn read_file(path: &CStr, most: usize) -> Option<Pages> {
    let (file, size) = Descriptor::open(path).filter(|it| it.1 <= most)?;
    let mut pages = Pages::new(size)?;
    file.read_exactly(0, pages.bytes_mut())?;
    Some(pages)
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is this value's own. Linux closes it even if the call is interrupted.
        unsafe { call_once(Number::Close, [self.0]) };
    }
}

/// Zeroed memory from the kernel, with a NUL after its last byte.
pub struct Pages {
    pub address: usize,
    length: usize,
}

impl Pages {
    pub fn new(length: usize) -> Option<Self> {
        const PRIVATE_ANONYMOUS: usize = 0x22;
        let (size, access) = (length.checked_add(1)?, READABLE | WRITABLE);
        // SAFETY: the kernel picks an address that is free.
        let address = unsafe { call(Number::Mmap, [0, size, access, PRIVATE_ANONYMOUS, !0]) };
        Some(Self {
            address: address.ok()?,
            length,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is this value's own.
        unsafe { slice::from_raw_parts(self.address as _, self.length) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this value's own.
        unsafe { slice::from_raw_parts_mut(self.address as _, self.length) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        _ = unsafe { call(Number::Munmap, [self.address, self.length + 1]) };
    }
}

/// The little-endian number in `N` bytes at an offset.
pub fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let own = bytes.get(at..)?.first_chunk::<N>()?.iter().rev();
    Some(own.fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}
