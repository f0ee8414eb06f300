//! Makes room for the thread-local storage of the libraries that a program starts with.
//!
//! With an auditor, glibc sizes the static block before it has seen those libraries. One with much
//! initial-exec storage, such as a sanitizer's, would then stop the program. A large reserve for every
//! process is no cure, since it comes out of each thread's stack. So the rare process that needs more is
//! started again with more, before any of its own code has run.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::environment::{self, leading_number, value_of};
use super::objects::{LinkMap, Segments};
use super::system::{self, Number, PAGE_BYTES, Pages};
use crate::protocol::{DEFAULT_TLS_BYTES, EXTRA_TLS_BYTES, TLS_TUNABLE};

const TUNABLES: &str = "GLIBC_TUNABLES";

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static NEEDED_BYTES: AtomicUsize = AtomicUsize::new(DEFAULT_TLS_BYTES);

/// All the libraries that the program starts with are loaded.
pub fn note_start() {
    HAS_STARTED.store(true, Relaxed);
}

pub fn make_room(object: &LinkMap, segments: &Segments) {
    const FLAGS: usize = 30;
    const STATIC_TLS: usize = 0x10;
    let is_static = object.dynamic(FLAGS).unwrap_or(0) & STATIC_TLS != 0;
    if HAS_STARTED.load(Relaxed) || object.is_program() || !is_static {
        return;
    }
    let needed = NEEDED_BYTES.fetch_add(segments.tls_bytes(), Relaxed) + segments.tls_bytes();
    let tunables = environment::variable(TUNABLES).unwrap_or_default();
    let settings = tunables.split(|&it| it == b':');
    let mut reserves = settings.filter_map(|it| it.strip_prefix(TLS_TUNABLE.as_bytes()));
    if needed > reserves.next_back().map_or(0, leading_number) {
        start_again(tunables, needed + EXTRA_TLS_BYTES);
    }
}

/// Returns only if that fails.
fn start_again(tunables: &[u8], reserve: usize) -> Option<()> {
    let mut digits = [0; 20];
    let mut rest = reserve;
    for digit in digits.iter_mut().rev() {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    // glibc would take a leading zero for octal.
    let digits = digits.get(digits.iter().position(|&it| it != b'0')?..)?;
    let separator: &[u8] = if tunables.is_empty() { b"" } else { b":" };
    let (name, setting) = (TUNABLES.as_bytes(), TLS_TUNABLE.as_bytes());
    let parts = [name, b"=", tunables, separator, setting, digits];
    let mut assignment = Pages::new(parts.iter().map(|it| it.len()).sum())?;
    fill(&mut assignment, parts.into_iter().flatten().copied());

    let others = environment::variables().filter(|it| value_of(it, TUNABLES).is_none());
    let pointers = others.map(|it| it.as_ptr() as usize);
    let pointers = pointers.chain([assignment.address]);
    let mut list = Pages::new((environment::variables().count() + 2) * size_of::<usize>())?;
    fill(&mut list, pointers.flat_map(usize::to_ne_bytes));

    // Through the link itself, the process would be named `exe`.
    let (link, program) = (c"/proc/self/exe".as_ptr() as usize, Pages::new(PAGE_BYTES)?);
    let arguments = environment::ARGUMENTS.load(Relaxed) as usize;
    // SAFETY: the path gets at most its length, and each string and list ends in zeros.
    unsafe {
        system::call(Number::Readlink, [link, program.address, PAGE_BYTES]).ok()?;
        // Under `ld.so PROGRAM`, the arguments are no longer those of that file.
        let mut names = program.bytes().rsplit(|&it| it == b'/');
        (!names.next()?.starts_with(b"ld-linux")).then_some(())?;
        system::call(Number::Execve, [program.address, arguments, list.address]).ok()?;
    }
    None
}

fn fill(pages: &mut Pages, bytes: impl Iterator<Item = u8>) {
    for (place, byte) in pages.bytes_mut().iter_mut().zip(bytes) {
        *place = byte;
    }
}
