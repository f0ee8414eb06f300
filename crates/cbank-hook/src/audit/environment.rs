//! The arguments and variables that the process started with.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use crate::protocol::{PATIENCE_VARIABLE, SOCKET_VARIABLE};

/// The size of `sun_path`.
pub const PATH_BYTES: usize = 108;

pub static ARGUMENTS: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());
static VARIABLES: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());
/// A copy, since a program may write over its environment to set its title.
static SOCKET: [AtomicU8; PATH_BYTES] = [const { AtomicU8::new(0) }; PATH_BYTES];
pub static PATIENCE_SECONDS: AtomicUsize = AtomicUsize::new(0);

/// glibc gives every initialiser the arguments of `main`.
#[cfg(standalone)]
#[used]
#[unsafe(link_section = ".init_array")]
static INITIALISER: extern "C" fn(c_int, *mut *const c_char, *mut *const c_char) = initialise;

extern "C" fn initialise(_: c_int, arguments: *mut *const c_char, variables: *mut *const c_char) {
    ARGUMENTS.store(arguments, Relaxed);
    VARIABLES.store(variables, Relaxed);
    let path = variable(SOCKET_VARIABLE).filter(|it| it.len() < PATH_BYTES);
    for (copy, &byte) in SOCKET.iter().zip(path.unwrap_or_default()) {
        copy.store(byte, Relaxed);
    }
    let patience = variable(PATIENCE_VARIABLE).map_or(0, leading_number);
    PATIENCE_SECONDS.store(patience, Relaxed);
}

/// The socket's path, padded with NULs.
pub fn socket() -> Option<[u8; PATH_BYTES]> {
    Some(SOCKET.each_ref().map(|it| it.load(Relaxed))).filter(|it| it[0] != 0)
}

/// Each `NAME=value`. Use it only before the program's own code has run.
pub fn variables() -> impl Iterator<Item = &'static CStr> {
    let mut next = VARIABLES.load(Relaxed);
    core::iter::from_fn(move || {
        // SAFETY: the kernel's list of strings ends in a null pointer, and nothing has changed it yet.
        unsafe {
            let text = next.as_ref().filter(|it| !it.is_null())?;
            next = next.add(1);
            Some(CStr::from_ptr(*text))
        }
    })
}

pub fn variable(name: &str) -> Option<&'static [u8]> {
    variables().find_map(|it| value_of(it, name))
}

pub fn value_of<'t>(assignment: &'t CStr, name: &str) -> Option<&'t [u8]> {
    let rest = assignment.to_bytes().strip_prefix(name.as_bytes())?;
    rest.strip_prefix(b"=")
}

pub fn leading_number(text: &[u8]) -> usize {
    let digits = text.iter().take_while(|it| it.is_ascii_digit());
    digits.fold(0, |sum: usize, digit| {
        sum.saturating_mul(10).saturating_add((digit - b'0').into())
    })
}
