//! Tells cbank what NVRTC, nvJitLink and the driver's linker made each cubin from. Their results are never
//! changed, so a framework's own cache never holds rewritten code.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::connection::Connection;
use super::image::Image;
use super::objects::{self, LinkMap};
use super::stubs::{Call, Function};
use super::symbols::ask;
use super::system::{self, Number, Pages, mapped};
use crate::protocol::{
    COMPILED, DRIVER_LINK_START, LINK_END, LINK_INPUT, LINK_START, LINKED, MOST_BYTES,
};

/// The link map of the NVRTC that was loaded last.
static NVRTC: AtomicUsize = AtomicUsize::new(0);

pub fn remember_nvrtc(library: &LinkMap) {
    NVRTC.store(library.address(), SeqCst);
}

pub fn forget(library: usize) {
    _ = NVRTC.compare_exchange(library, 0, SeqCst, SeqCst);
}

pub fn nvrtc() -> Option<&'static LinkMap> {
    // SAFETY: it is forgotten before its library is unloaded.
    unsafe { (NVRTC.load(SeqCst) as *const LinkMap).as_ref() }
}

pub fn nvrtc_function(name: &[u8]) -> Option<Function> {
    (name == b"nvrtcGetCUBIN").then_some(Function::GetCubin)
}

/// Each function is also exported as `__NAME_13_0` and so on, which is what the header calls.
pub fn linker_function(name: &[u8]) -> Option<Function> {
    let mut words = name.split(|&it| it == b'_');
    Some(match words.find(|it| !it.is_empty())? {
        b"nvJitLinkCreate" => Function::LinkCreate,
        b"nvJitLinkAddData" => Function::LinkAddData,
        b"nvJitLinkAddFile" => Function::LinkAddFile,
        b"nvJitLinkGetLinkedCubin" => Function::LinkGetCubin,
        b"nvJitLinkDestroy" => Function::LinkDestroy,
        _ => return None,
    })
}

/// Reports a call that has succeeded.
pub fn report(call: &Call, function: Function, library: &LinkMap) -> Option<()> {
    let caller = objects::holding(call.return_address);
    // SAFETY: the arguments are as nvrtc.h, nvJitLink.h and cuda.h declare them, the library has just accepted
    // them, and the program does not have them back yet.
    let cbank = unsafe {
        match (function, call.arguments) {
            (Function::GetCubin, [program, cubin, ..]) => {
                let (mut cubin_bytes, mut ptx_bytes) = (0usize, 0usize);
                ask(
                    library,
                    "nvrtcGetCUBINSize",
                    [program, &raw mut cubin_bytes as usize],
                )?;
                ask(
                    library,
                    "nvrtcGetPTXSize",
                    [program, &raw mut ptx_bytes as usize],
                )?;
                (cubin_bytes > 0 && ptx_bytes > 1).then_some(())?;
                let ptx = Pages::new(ptx_bytes)?;
                ask(library, "nvrtcGetPTX", [program, ptx.address])?;
                let cbank = Connection::open(COMPILED)?;
                cbank.put_path(caller)?;
                cbank.put_path(Some(library))?;
                cbank.put(Image::at(cubin)?.bytes)?;
                cbank.put(ptx.bytes())?;
                cbank
            }
            (Function::LinkCreate, [handle, count, options, ..]) => {
                let cbank = about_link(LINK_START, *(handle as *const usize).as_ref()?)?;
                cbank.put_path(caller)?;
                cbank.put_word(u64::from(count as u32))?;
                for index in 0..count as u32 as usize {
                    let option = (options as *const *const c_char)
                        .wrapping_add(index)
                        .as_ref();
                    cbank.put(CStr::from_ptr(*option.filter(|it| !it.is_null())?).to_bytes())?;
                }
                cbank
            }
            (Function::DriverLinkCreate, [count, keys, values, handle, ..]) => {
                let cbank = about_link(DRIVER_LINK_START, *(handle as *const usize).as_ref()?)?;
                cbank.put_path(caller)?;
                cbank.put(mapped(keys, 4 * count as u32 as usize).unwrap_or_default())?;
                cbank.put(mapped(values, 8 * count as u32 as usize).unwrap_or_default())?;
                cbank
            }
            (Function::LinkAddData, [handle, kind, data, length, ..]) => {
                let cbank = offer_input(handle, kind)?;
                cbank.put(mapped(data, length).filter(|_| length <= MOST_BYTES)?)?;
                cbank
            }
            (Function::LinkAddFile, [handle, kind, path @ 1..=usize::MAX, ..]) => {
                let cbank = offer_input(handle, kind)?;
                cbank.put(system::read_file(CStr::from_ptr(path as _), MOST_BYTES)?.bytes())?;
                cbank
            }
            (Function::LinkGetCubin | Function::DriverLinkComplete, [handle, mut cubin, ..]) => {
                if function == Function::DriverLinkComplete {
                    cubin = *(cubin as *const usize).as_ref()?;
                }
                let cubin = mapped(cubin, 4).filter(|it| it == b"\x7fELF")?;
                let cbank = about_link(LINKED, handle)?;
                cbank.put_path(Some(library))?;
                cbank.put(Image::at(cubin.as_ptr() as usize)?.bytes)?;
                cbank
            }
            _ => return None,
        }
    };
    cbank.word().map(drop)
}

/// Reports a call that is yet to be made, if it destroys a link.
pub fn report_end(call: &Call, function: Function) -> Option<()> {
    let handle = match function {
        // SAFETY: the program lends its argument for the length of the call.
        Function::LinkDestroy => system::number::<8>(unsafe { mapped(call.arguments[0], 8) }?, 0)?,
        Function::DriverLinkDestroy => call.arguments[0],
        _ => return None,
    };
    about_link(LINK_END, handle)?.word().map(drop)
}

fn about_link(subject: u64, handle: usize) -> Option<Connection> {
    let cbank = Connection::open(subject)?;
    cbank.put_word(system::identity(Number::Getpid) as u64)?;
    cbank.put_word(handle as u64)?;
    Some(cbank)
}

fn offer_input(handle: usize, kind: usize) -> Option<Connection> {
    let cbank = about_link(LINK_INPUT, handle)?;
    cbank.put_word(u64::from(kind as u32))?;
    cbank.is_wanted()?;
    Some(cbank)
}
