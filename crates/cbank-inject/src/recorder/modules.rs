//! Which module each kernel and variable belongs to.
//!
//! A program can load gigabytes of libraries and use a few of their modules, so an image is written
//! only when one of its kernels or variables is used.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::call::Call;
use super::{driver, log, mode, nested};
use crate::event::{Event, Work};
use crate::raw::Words;

const BANK_BYTES: u64 = 65_536;
/// `watch` reads the source of an upload up to this size.
const LARGEST_READ_BYTES: u64 = 1 << 20;
/// A larger image would not fit in a record, or in a reader's memory.
const LARGEST_IMAGE_BYTES: u64 = 1 << 30;

struct Known {
    /// Every loaded library and module, with its image until that is written.
    images: BTreeMap<u64, Option<Cow<'static, [u8]>>>,
    /// Where in the host's memory each was loaded from, until that is asked.
    origins: BTreeMap<u64, u64>,
    /// The library that a module is one context's copy of.
    libraries: BTreeMap<u64, u64>,
    /// By `CUkernel` or `CUfunction`.
    functions: BTreeMap<u64, Function>,
    /// By address. Tuning keeps only those that could be constants.
    variables: BTreeMap<u64, Variable>,
}

struct Variable {
    size: u64,
    module: u64,
    context: u64,
}

struct Function {
    module: u64,
    name: String,
    is_written: bool,
    launches: u64,
    /// Whether its handle is a `CUkernel`.
    is_kernel: bool,
    /// Where its parameters lie, once that was asked.
    parameters: Option<Arc<[Range<usize>]>>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known {
    images: BTreeMap::new(),
    origins: BTreeMap::new(),
    libraries: BTreeMap::new(),
    functions: BTreeMap::new(),
    variables: BTreeMap::new(),
});

pub fn handler(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" => {
            |it| load(it, || image_at(it.word(1)).to_vec().into())
        }
        "cuLibraryLoadData" => |it| {
            const BINARY_IS_PRESERVED: u32 = 1;
            let options = it.arguments.follow(5);
            let count = it.arguments.int(7) as usize;
            let is_preserved = (0..count).any(|at| options.half(at) == BINARY_IS_PRESERVED);
            let image = image_at(it.word(1));
            load(it, || match is_preserved {
                true => image.into(),
                false => image.to_vec().into(),
            });
        },
        "cuModuleLoad" | "cuLibraryLoadFromFile" => |it| {
            load(it, || {
                std::fs::read(it.arguments.text(1))
                    .unwrap_or_default()
                    .into()
            })
        },
        "cuLibraryGetModule" => |it| {
            let mut known = log::lock(&KNOWN);
            known.libraries.insert(it.arguments.output(0), it.word(1));
        },
        "cuModuleGetFunction" => |it| add_named_function(it, false),
        "cuLibraryGetKernel" => |it| add_named_function(it, true),
        "cuLibraryEnumerateKernels" => |it| add_all_functions(it, true),
        "cuModuleEnumerateFunctions" => |it| add_all_functions(it, false),
        "cuKernelGetFunction" => |it| {
            let kernel = (log::lock(&KNOWN).functions.get(&it.word(1)))
                .map(|kernel| (kernel.module, kernel.name.clone()));
            if let Some((module, name)) = kernel {
                add_function(it.arguments.output(0), module, name, false);
            }
        },
        "cuModuleGetGlobal_v2" | "cuLibraryGetGlobal" => add_variable,
        _ => return None,
    })
}

fn load(call: &Call, image: impl FnOnce() -> Cow<'static, [u8]>) {
    // Tuning has the code from the build.
    let image = if mode::is_tuning() {
        Cow::default()
    } else {
        image()
    };
    let mut known = log::lock(&KNOWN);
    let module = call.arguments.output(0);
    // Destroying a context unloads its modules with no call, and the driver reuses their handles.
    known.forget(module);
    known.images.insert(module, Some(image));
    known.origins.insert(module, call.word(1));
}

pub fn unload(module: u64) {
    log::lock(&KNOWN).forget(module);
}

/// Its variables' addresses may come back as any kind of memory, and its functions' handles as other functions.
pub fn forget_context(context: u64) {
    let mut known = log::lock(&KNOWN);
    known.variables.retain(|_, it| it.context != context);
    (known.functions.values_mut()).for_each(|it| it.parameters = None);
}

/// The fatbin, cubin or PTX that the driver has just loaded from an address. It lasts until the
/// call returns, or until it is unloaded if the caller promised to preserve it.
fn image_at(address: u64) -> &'static [u8] {
    const RUNTIME_WRAPPER: u32 = 0x4662_43b1;
    const FATBIN: u32 = 0xba55_ed50;
    const ELF: u32 = u32::from_le_bytes(*b"\x7fELF");
    // SAFETY: the driver accepted it, so it has the whole header that its first bytes announce.
    let header = unsafe { Words::at(address) };
    let size = match header.int(0) {
        RUNTIME_WRAPPER => return image_at(header.word(1)),
        FATBIN => (header.word(0) >> 48) + header.word(1),
        ELF => {
            // The tables of segments and of sections come last, in either order.
            let (segments, sections) = (header.word(7) & 0xffff, header.word(7) >> 32 & 0xffff);
            (header.word(4) + 56 * segments).max(header.word(5) + 64 * sections)
        }
        // SAFETY: anything else is PTX, which ends in a NUL.
        _ => unsafe { CStr::from_ptr(address as _) }.count_bytes() as u64,
    };
    let size = if size > LARGEST_IMAGE_BYTES { 0 } else { size };
    // SAFETY: that is the size which the image gives for itself.
    unsafe { std::slice::from_raw_parts(address as _, size as usize) }
}

fn add_named_function(call: &Call, is_kernel: bool) {
    let (handle, name) = (call.arguments.output(0), call.arguments.text(2));
    add_function(handle, call.word(1), name, is_kernel);
}

fn add_function(handle: u64, module: u64, name: String, is_kernel: bool) {
    let mut known = log::lock(&KNOWN);
    let module = known.owner(module);
    // Some programs look a kernel up for every launch.
    let is_same =
        |old: &Function| (old.module, &old.name, old.is_kernel) == (module, &name, is_kernel);
    if known.functions.get(&handle).is_some_and(is_same) {
        return;
    }
    known.functions.insert(
        handle,
        Function {
            module,
            name,
            is_written: false,
            launches: 0,
            is_kernel,
            parameters: None,
        },
    );
}

fn add_all_functions(call: &Call, are_kernels: bool) {
    let count = driver::get().function_count(call.word(2), are_kernels);
    for index in 0..count.min(call.arguments.int(1)) {
        let handle = call.arguments.follow(0).word(index as usize);
        add_function(
            handle,
            call.word(2),
            driver::get().name_of(handle, are_kernels),
            are_kernels,
        );
    }
}

fn add_variable(call: &Call) {
    let (address, context) = (call.arguments.output(0), call.context());
    // A caller need not ask for the size.
    let size = Some(call.arguments.output(1)).filter(|&size| size > 0);
    let size = size.unwrap_or(BANK_BYTES);
    if address != 0 && (size <= BANK_BYTES || !mode::is_tuning()) {
        nested::note_lookup(address);
        let mut known = log::lock(&KNOWN);
        let module = known.owner(call.word(2));
        known.write_image(module);
        known.variables.insert(
            address,
            Variable {
                size,
                module,
                context,
            },
        );
        let name = call.arguments.text(3);
        log::write(&Event::Variable {
            context,
            module,
            name,
            address,
        });
    }
}

/// Whether these bytes lie in a variable, and are few enough to read.
pub fn is_small_variable(address: u64, size: u64) -> bool {
    size <= LARGEST_READ_BYTES && log::lock(&KNOWN).variable(address, size).is_some()
}

/// The module and the size of the variable that holds an address.
pub fn variable_at(address: u64) -> Option<(u64, u64)> {
    (log::lock(&KNOWN).variable(address, 1)).map(|it| (it.module, it.size))
}

/// Counts a launch. Gives the function's module, and how often it has been launched.
pub fn count_launch(function: u64) -> Option<(u64, u64)> {
    let mut known = log::lock(&KNOWN);
    let function = known.functions.get_mut(&function)?;
    function.launches += 1;
    Some((function.module, function.launches))
}

/// The host address that a module was loaded from. Only the first caller gets it.
pub fn take_origin(module: u64) -> Option<u64> {
    log::lock(&KNOWN).origins.remove(&module)
}

pub fn is_known(function: u64) -> bool {
    log::lock(&KNOWN).functions.contains_key(&function)
}

/// The work of launching a kernel, whose module and name are written first if they are new.
pub fn launch_of(function: u64) -> Work {
    if log::lock(&KNOWN).write_function(function).is_none() {
        // No lookup gave it, so the driver made it for a graph or for the runtime.
        let driver = driver::get();
        add_function(
            function,
            driver.module_of(function),
            driver.name_of(function, false),
            false,
        );
        log::lock(&KNOWN).write_function(function);
    }
    Work::Launch { function }
}

/// Where each parameter of a function lies.
pub fn parameters_of(function: u64) -> Arc<[Range<usize>]> {
    let known = (log::lock(&KNOWN).functions.get(&function))
        .map(|it| (it.parameters.clone(), it.is_kernel));
    let (parameters, is_kernel) = known.unwrap_or_default();
    parameters.unwrap_or_else(|| {
        let parameters = Arc::from(driver::get().parameters_of(function, is_kernel));
        if let Some(known) = log::lock(&KNOWN).functions.get_mut(&function) {
            known.parameters = Some(Arc::clone(&parameters));
        }
        parameters
    })
}

impl Known {
    fn owner(&self, module: u64) -> u64 {
        *self.libraries.get(&module).unwrap_or(&module)
    }

    fn variable(&self, address: u64, size: u64) -> Option<&Variable> {
        let (start, variable) = self.variables.range(..=address).next_back()?;
        ((address - start).saturating_add(size) <= variable.size).then_some(variable)
    }

    fn write_image(&mut self, module: u64) {
        if let Some(image) = self.images.get_mut(&module).and_then(Option::take) {
            let image = image.into_owned();
            log::write(&Event::Module { module, image });
        }
    }

    fn write_function(&mut self, function: u64) -> Option<()> {
        let known = self.functions.get_mut(&function)?;
        if !std::mem::replace(&mut known.is_written, true) {
            let (module, name) = (known.module, known.name.clone());
            self.write_image(module);
            log::write(&Event::Function {
                function,
                module,
                name,
            });
        }
        Some(())
    }

    fn forget(&mut self, module: u64) {
        self.libraries.remove(&module);
        self.origins.remove(&module);
        let Some(unwritten) = self.images.remove(&module) else {
            return;
        };
        self.libraries.retain(|_, library| *library != module);
        self.functions
            .retain(|_, function| function.module != module);
        self.variables.retain(|_, it| it.module != module);
        if unwritten.is_none() {
            log::write(&Event::ModuleEnd { module });
        }
    }
}
