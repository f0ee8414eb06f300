//! What the hook and cbank say to each other, on one connection for each call.
//!
//! A *word* is a `u64` in the machine's byte order. *Bytes* are a word that gives their number, and then
//! the bytes. The hook starts with one of the words below, and cbank ends every exchange with a word.

/// Names the socket that cbank listens on.
pub const SOCKET_VARIABLE: &str = "CBANK_RUN_SOCKET";
/// The seconds for which the hook waits for an answer.
pub const PATIENCE_VARIABLE: &str = "CBANK_RUN_WAIT";
/// The setting in `GLIBC_TUNABLES` that reserves static thread-local storage.
pub const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=";
/// What glibc reserves by default.
pub const DEFAULT_TLS_BYTES: usize = 512;
/// What is added for the libraries that a program starts with, which glibc leaves out when it is audited.
pub const EXTRA_TLS_BYTES: usize = 2048;

/// The driver is about to be given a module.
///
/// Bytes: the calling library, the file that holds the image, the last NVRTC that was loaded, each GPU's
/// architecture (words), the JIT options (`u32`) and their values (words). Words: the driver's version, the
/// oldest PTX architecture of a fatbin or else 0, and the image's size.
///
/// If cbank answers [`YES`], the image's bytes follow, and then a count and the bytes of the fatbins that nvlink
/// made it of. cbank answers with a replacement's bytes. Unless there are none,
/// the hook loads them and sends the driver's status.
pub const LOAD: u64 = 1;
/// NVRTC has handed out a cubin. Bytes: the calling library, NVRTC itself, the cubin and its PTX.
pub const COMPILED: u64 = 2;
/// nvJitLink has begun a link. Words: the process and the handle. Bytes: the calling library. A word counts
/// the options, and the bytes of each follow.
pub const LINK_START: u64 = 3;
/// A link has a new input. Words: the process, the handle and the input's type. If cbank answers [`YES`],
/// the input's bytes follow.
pub const LINK_INPUT: u64 = 4;
/// A link has handed out its cubin. Words: the process and the handle. Bytes: the linking library, and the cubin.
pub const LINKED: u64 = 5;
/// A link is destroyed. Words: the process and the handle.
pub const LINK_END: u64 = 6;
/// The driver has begun a link. Words: the process and the handle. Bytes: the calling library, the JIT options
/// (`u32`) and their values (words).
pub const DRIVER_LINK_START: u64 = 7;

/// cbank wants the bytes.
pub const YES: u64 = 1;
/// The oldest PTX architecture of a fatbin that has no PTX.
pub const NO_PTX: u64 = u64::MAX;
/// No larger image or input is sent.
pub const MOST_BYTES: usize = 1 << 30;
