//! The questions that the recorder asks the driver. None changes anything, or has a callback enabled.
//!
//! Never ask while holding a lock of the recorder's: the driver holds its own during some callbacks.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::library::Library;
use crate::raw;

/// A function that describes a handle, by filling in a value or a structure.
pub type Getter = unsafe extern "C" fn(u64, *mut u64) -> c_int;

type ParameterInfo = extern "C" fn(u64, usize, &mut usize, &mut usize) -> c_int;

pub struct Driver {
    context_device: extern "C" fn(u64, &mut u32) -> c_int,
    device_attribute: extern "C" fn(&mut u32, u32, u32) -> c_int,
    pointer_attributes: extern "C" fn(u32, &[u32; 2], &mut [&mut u32; 2], u64) -> c_int,
    is_capturing: Getter,
    graph_nodes: unsafe extern "C" fn(u64, *mut u64, &mut usize) -> c_int,
    graph_edges: unsafe extern "C" fn(u64, *mut u64, *mut u64, *mut u64, &mut usize) -> c_int,
    kernel_name: extern "C" fn(&mut u64, u64) -> c_int,
    function_name: extern "C" fn(&mut u64, u64) -> c_int,
    kernel_count: extern "C" fn(&mut u32, u64) -> c_int,
    function_count: extern "C" fn(&mut u32, u64) -> c_int,
    function_module: extern "C" fn(&mut u64, u64) -> c_int,
    kernel_parameter: ParameterInfo,
    function_parameter: ParameterInfo,
    pub node_type: Getter,
    pub kernel_node: Getter,
    pub copy_node: Getter,
    pub fill_node: Getter,
    pub child_graph: Getter,
    pub record_node: Getter,
    pub wait_node: Getter,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Pageable,
    Pinned,
    Device,
    Managed,
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

pub fn load(cupti: &Library) -> Result<(), String> {
    let cuda = Library::open("libcuda.so.1".as_ref())?;
    // SAFETY: each field's type is the signature that NVIDIA documents, with handles as words.
    let driver = unsafe {
        Driver {
            context_device: cupti.function(c"cuptiGetDeviceId")?,
            device_attribute: cuda.function(c"cuDeviceGetAttribute")?,
            pointer_attributes: cuda.function(c"cuPointerGetAttributes")?,
            is_capturing: cuda.function(c"cuStreamIsCapturing")?,
            graph_nodes: cuda.function(c"cuGraphGetNodes")?,
            graph_edges: cuda.function(c"cuGraphGetEdges_v2")?,
            kernel_name: cuda.function(c"cuKernelGetName")?,
            function_name: cuda.function(c"cuFuncGetName")?,
            kernel_count: cuda.function(c"cuLibraryGetKernelCount")?,
            function_count: cuda.function(c"cuModuleGetFunctionCount")?,
            function_module: cuda.function(c"cuFuncGetModule")?,
            kernel_parameter: cuda.function(c"cuKernelGetParamInfo")?,
            function_parameter: cuda.function(c"cuFuncGetParamInfo")?,
            node_type: cuda.function(c"cuGraphNodeGetType")?,
            kernel_node: cuda.function(c"cuGraphKernelNodeGetParams_v2")?,
            copy_node: cuda.function(c"cuGraphMemcpyNodeGetParams")?,
            fill_node: cuda.function(c"cuGraphMemsetNodeGetParams")?,
            child_graph: cuda.function(c"cuGraphChildGraphNodeGetGraph")?,
            record_node: cuda.function(c"cuGraphEventRecordNodeGetEvent")?,
            wait_node: cuda.function(c"cuGraphEventWaitNodeGetEvent")?,
        }
    };
    DRIVER.get_or_init(|| driver);
    Ok(())
}

pub fn get() -> &'static Driver {
    DRIVER.get().expect("no callback is enabled before `load`")
}

/// What a getter says of a live handle. The largest answer, a 3D copy, takes 25 words.
pub fn describe(getter: Getter, handle: u64) -> Option<[u64; 32]> {
    let mut answer = [0; 32];
    // SAFETY: there is room for any getter's answer.
    (unsafe { getter(handle, answer.as_mut_ptr()) } == 0).then_some(answer)
}

impl Driver {
    /// The device's number, and its architecture.
    pub fn device_of(&self, context: u64) -> (u32, u32) {
        const CAPABILITY: [u32; 2] = [75, 76];
        let mut device = 0;
        (self.context_device)(context, &mut device);
        let [major, minor] = CAPABILITY.map(|attribute| {
            let mut value = 0;
            (self.device_attribute)(&mut value, attribute, device);
            value
        });
        (device, 10 * major + minor)
    }

    pub fn reads_pageable_memory(&self, device: u32) -> bool {
        const PAGEABLE_MEMORY_ACCESS: u32 = 88;
        let mut value = 0;
        (self.device_attribute)(&mut value, PAGEABLE_MEMORY_ACCESS, device);
        value != 0
    }

    pub fn memory_at(&self, address: u64) -> Memory {
        const TYPE_AND_IS_MANAGED: [u32; 2] = [2, 8];
        let (mut kind, mut is_managed) = (0, 0);
        let mut answers = [&mut kind, &mut is_managed];
        let result = (self.pointer_attributes)(2, &TYPE_AND_IS_MANAGED, &mut answers, address);
        match (result, is_managed, kind) {
            (0, 0, 0) => Memory::Pageable,
            (0, 0, 1) => Memory::Pinned,
            (0, 0, _) => Memory::Device,
            _ => Memory::Managed,
        }
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        describe(self.is_capturing, stream).is_some_and(|status| status[0] != 0)
    }

    /// The name of a `CUkernel`, or else of a `CUfunction`.
    pub fn name_of(&self, handle: u64, is_kernel: bool) -> String {
        let mut name = 0;
        let getter = if is_kernel {
            self.kernel_name
        } else {
            self.function_name
        };
        getter(&mut name, handle);
        // SAFETY: the driver left it null, or pointed it at a C string.
        unsafe { raw::text(name) }
    }

    /// How many kernels a library has, or else how many functions a module has.
    pub fn function_count(&self, handle: u64, is_library: bool) -> u32 {
        let mut count = 0;
        let getter = if is_library {
            self.kernel_count
        } else {
            self.function_count
        };
        getter(&mut count, handle);
        count
    }

    /// Where each parameter lies, of a `CUkernel` or else of a `CUfunction`.
    pub fn parameters_of(&self, handle: u64, is_kernel: bool) -> Vec<Range<usize>> {
        let getter = match is_kernel {
            true => self.kernel_parameter,
            false => self.function_parameter,
        };
        let parameter = |index| {
            let (mut offset, mut size) = (0, 0);
            (getter(handle, index, &mut offset, &mut size) == 0).then(|| offset..offset + size)
        };
        (0..).map_while(parameter).collect()
    }

    pub fn module_of(&self, function: u64) -> u64 {
        let mut module = 0;
        (self.function_module)(&mut module, function);
        module
    }

    pub fn nodes_of(&self, graph: u64) -> Option<Vec<u64>> {
        let mut count = 0;
        // SAFETY: with no array, it only counts.
        (unsafe { (self.graph_nodes)(graph, null_mut(), &mut count) } == 0).then_some(())?;
        let mut nodes = vec![0; count];
        // SAFETY: the array holds `count` handles.
        (count == 0 || unsafe { (self.graph_nodes)(graph, nodes.as_mut_ptr(), &mut count) } == 0)
            .then_some(nodes)
    }

    /// Each edge's first and second node.
    pub fn edges_of(&self, graph: u64) -> Option<Vec<(u64, u64)>> {
        let (mut count, none) = (0, null_mut());
        // SAFETY: with no arrays, it only counts.
        (unsafe { (self.graph_edges)(graph, none, none, none, &mut count) } == 0).then_some(())?;
        let mut arrays = [(); 3].map(|()| vec![0; count]);
        let [from, to, data] = arrays.each_mut().map(|array| array.as_mut_ptr());
        // SAFETY: each array holds `count` words, and an edge's data is one word.
        let is_read =
            count == 0 || unsafe { (self.graph_edges)(graph, from, to, data, &mut count) } == 0;
        let [from, to, _] = arrays;
        is_read.then(|| from.into_iter().zip(to).collect())
    }
}
