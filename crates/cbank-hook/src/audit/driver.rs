//! The driver's functions that load or link a module, and the one that hands out their addresses.

use core::ffi::{CStr, c_uint};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;
use core::{mem, ptr};

use super::compilers;
use super::connection::Connection;
use super::image::Image;
use super::objects::{self, LinkMap};
use super::stubs::{self, Call, Function};
use super::symbols::{self, ask, invoke};
use super::system::{Pages, mapped, read_file};
use crate::protocol::{LOAD, MOST_BYTES};

const MOST_OPTIONS: usize = 40;
const MOST_ARCHITECTURES: usize = 8;

pub fn function(name: &[u8]) -> Option<Function> {
    Some(match name {
        b"cuGetProcAddress" | b"cuGetProcAddress_v2" => Function::GetProcAddress,
        b"cuModuleLoadData" | b"cuModuleLoadFatBinary" => Function::LoadModule,
        b"cuModuleLoadDataEx" => Function::LoadModuleWithOptions,
        b"cuModuleLoad" => Function::LoadModuleFile,
        b"cuLibraryLoadData" => Function::LoadLibrary,
        b"cuLibraryLoadFromFile" => Function::LoadLibraryFile,
        b"cuLinkCreate" | b"cuLinkCreate_v2" => Function::DriverLinkCreate,
        // Their first parameters are those of nvJitLink's functions.
        b"cuLinkAddData" | b"cuLinkAddData_v2" => Function::LinkAddData,
        b"cuLinkAddFile" | b"cuLinkAddFile_v2" => Function::LinkAddFile,
        b"cuLinkComplete" => Function::DriverLinkComplete,
        b"cuLinkDestroy" => Function::DriverLinkDestroy,
        _ => return None,
    })
}

pub fn get_proc_address(call: &Call, driver: &LinkMap) -> c_uint {
    let status = call.forward();
    if status == 0 {
        substitute_address(call, driver);
    }
    status
}

fn substitute_address(call: &Call, driver: &LinkMap) -> Option<()> {
    /// Versions of CUDA whose signatures of these functions are known.
    const KNOWN: [usize; 2] = [12_000, 11_030];
    let [name, result, _, flags, ..] = call.arguments;
    // SAFETY: the driver has read that name, and has written an address to that place.
    let (function, result) = unsafe {
        let name = CStr::from_ptr(Some(name).filter(|&it| it != 0)? as _);
        (function(name.to_bytes())?, (result as *mut usize).as_mut()?)
    };
    // A later version may give the name to a function with other parameters.
    let is_same = |&version: &usize| {
        let mut known = 0usize;
        // SAFETY: both versions of `cuGetProcAddress` take these, and the fifth argument may be null.
        unsafe {
            invoke(
                call.real,
                [name, &raw mut known as usize, version, flags, 0],
            )
        };
        known == *result
    };
    if *result != 0 && KNOWN.iter().any(is_same) {
        *result = stubs::claim(function, stubs::real(*result), driver)?;
    }
    Some(())
}

pub fn load(call: &Call, function: Function, driver: &LinkMap) -> c_uint {
    match load_replacement(call, function, driver) {
        Some(()) => 0,
        None => call.forward(),
    }
}

/// It is `None` unless cbank has a replacement and the driver has loaded it.
fn load_replacement(call: &Call, function: Function, driver: &LinkMap) -> Option<()> {
    let mut arguments = call.arguments;
    let (count, keys, values) = match (function, arguments) {
        (Function::LoadModuleWithOptions, [_, _, count, keys, values, ..])
        | (Function::LoadLibrary | Function::LoadLibraryFile, [_, _, keys, values, count, ..]) => {
            (count as u32 as usize, keys, values)
        }
        _ => (0, 0, 0),
    };
    let mut saved_values = [0; 8 * MOST_OPTIONS];
    let saved_values = saved_values.get_mut(..8 * count)?;
    // SAFETY: the program lends its arguments for the length of the call.
    let view =
        |address, length| unsafe { mapped(address, length).or((length == 0).then_some(&[])) };
    saved_values.copy_from_slice(view(values, 8 * count)?);

    let from_memory: Option<&[u8]> = match function {
        Function::LoadModuleFile => Some(b"cuModuleLoadData"),
        Function::LoadLibraryFile => Some(b"cuLibraryLoadData"),
        _ => None,
    };
    view(arguments[1], 1)?;
    let (loader, file) = match from_memory {
        Some(name) => {
            // SAFETY: for these functions the argument is a path.
            let path = unsafe { CStr::from_ptr(arguments[1] as _) };
            let contents = read_file(path, MOST_BYTES)?;
            (
                stubs::real(symbols::find(driver, |it| it == name)?),
                Some((path, contents)),
            )
        }
        None => (call.real, None),
    };
    // SAFETY: the image is the program's argument, or lives in `file`.
    let image = unsafe { Image::at(file.as_ref().map_or(arguments[1], |it| it.1.address)) }?;
    let (architectures, version) = (architectures(driver)?, version(driver)?);

    let cbank = Connection::open(LOAD)?;
    cbank.put_path(objects::holding(call.return_address))?;
    match &file {
        Some((_, contents)) if contents.bytes().len() < image.bytes.len() => return None,
        Some((path, _)) => cbank.put(path.to_bytes()),
        None => cbank.put_path(objects::holding(image.bytes.as_ptr() as usize)),
    }?;
    cbank.put_path(compilers::nvrtc())?;
    cbank.put(architectures.map(u64::to_ne_bytes).as_flattened())?;
    cbank.put(view(keys, 4 * count)?)?;
    cbank.put(saved_values)?;
    cbank.put_word(version)?;
    cbank.put_word(image.oldest_ptx()?)?;
    cbank.put_word(image.bytes.len() as u64)?;
    cbank.is_wanted()?;
    cbank.put(image.bytes)?;
    cbank.put_word(image.units().count() as u64)?;
    image.units().try_for_each(|it| cbank.put(it))?;

    let kept = Kept::receive(&cbank, image.wrapper.unwrap_or_default())?;
    arguments[1] = match image.wrapper {
        Some(_) => kept.wrapper.as_ptr() as usize,
        None => kept.image.address,
    };
    // SAFETY: these are the program's arguments, with another image of the same form that is never freed.
    let status = unsafe { invoke(loader, arguments) };
    // cbank's answer says that its summary will have this module.
    cbank.put_word(status.into()).and_then(|()| cbank.word());
    if status != 0 && view(values, 8 * count)? != saved_values {
        // SAFETY: the driver has just written there, as it does to give a log's length.
        unsafe { ptr::copy_nonoverlapping(saved_values.as_ptr(), values as *mut u8, 8 * count) };
    }
    (status == 0).then_some(())
}

/// The distinct architectures of the visible GPUs, and then zeros.
fn architectures(driver: &LinkMap) -> Option<[u64; MOST_ARCHITECTURES]> {
    const MAJOR: usize = 75;
    const MINOR: usize = 76;
    let (mut all, mut count) = ([0; MOST_ARCHITECTURES], 0u32);
    // SAFETY: the signatures are cuda.h's, and each result goes to a local.
    unsafe {
        ask(driver, "cuDeviceGetCount", [&raw mut count as usize])?;
        for ordinal in 0..count as usize {
            let (mut device, mut major, mut minor) = (0u32, 0u32, 0u32);
            ask(driver, "cuDeviceGet", [&raw mut device as usize, ordinal])?;
            for (result, attribute) in [(&raw mut major, MAJOR), (&raw mut minor, MINOR)] {
                ask(
                    driver,
                    "cuDeviceGetAttribute",
                    [result as usize, attribute, device as usize],
                )?;
            }
            let arch = u64::from(major) * 10 + u64::from(minor);
            *all.iter_mut().find(|it| **it == 0 || **it == arch)? = arch;
        }
    }
    Some(all)
}

fn version(driver: &LinkMap) -> Option<u64> {
    let mut version = 0u32;
    // SAFETY: the signature is cuda.h's, and the result goes to a local.
    unsafe { ask(driver, "cuDriverGetVersion", [&raw mut version as usize]) }?;
    Some(version.into())
}

/// A replacement, which is never freed since the driver may read it at any later time.
struct Kept {
    image: Pages,
    wrapper: [usize; 3],
    earlier: *mut Kept,
}

static LATEST: AtomicPtr<Kept> = AtomicPtr::new(ptr::null_mut());

impl Kept {
    /// A program that loads a module again and again gets the same copy each time.
    fn receive(cbank: &Connection, [version, _, units]: [usize; 3]) -> Option<&'static Self> {
        let mut image = Pages::new(cbank.word().filter(|&it| it > 0)? as usize)?;
        cbank.receive(image.bytes_mut())?;
        // SAFETY: the list holds only whole records, which are never changed or freed.
        let follow = |record: *mut Self| unsafe { record.as_ref() };
        let mut all = core::iter::successors(follow(LATEST.load(SeqCst)), |it| follow(it.earlier));
        let is_same = |it: &&Self| {
            it.wrapper == [version, it.image.address, units] && it.image.bytes() == image.bytes()
        };
        if let Some(same) = all.find(is_same) {
            return Some(same);
        }
        let record = mem::ManuallyDrop::new(Pages::new(size_of::<Self>())?).address as *mut Self;
        let (wrapper, earlier) = ([version, image.address, units], LATEST.load(SeqCst));
        // SAFETY: the pages are new, and large and aligned enough.
        unsafe {
            record.write(Self {
                image,
                wrapper,
                earlier,
            })
        };
        // If another thread was faster, this record only goes unshared.
        _ = LATEST.compare_exchange(earlier, record, SeqCst, SeqCst);
        follow(record)
    }
}
