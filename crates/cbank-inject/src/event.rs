//! What a trace holds.
//!
//! Traces of every version are read with these types, so a number or a field here never changes. A new
//! variant needs a new format version.

use crate::wire::{Wire, on_the_wire};

/// The handle of a context's legacy default stream, as in CUDA.
pub const LEGACY_STREAM: u64 = 1;
/// The handle of the calling thread's own default stream, as in CUDA.
pub const PER_THREAD_STREAM: u64 = 2;

on_the_wire! {
    /// One thing that a program did, recorded when the call returned with success.
    ///
    /// Contexts, modules, functions, streams, events and graphs go by the driver's handles, which
    /// it gives out again once they are destroyed.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Event {
        /// The events up to the next `Process` are those of one run of `program`, a file's name.
        0 = Process { id: u32, program: String },
        /// The recorder could not attach to this process.
        1 = Refused { cause: String },
        /// The program did something that the recorder cannot follow.
        2 = Unseen { what: Blind },
        /// A context is first used. `arch` is 90 on an sm_90 device.
        3 = Context { context: u64, device: u32, arch: u32 },
        /// A context is destroyed or reset, and its copy of every module with it.
        4 = ContextEnd { context: u64 },
        /// A library or module is first used. `image` is its fatbin, cubin or PTX.
        5 = Module { module: u64, image: Vec<u8> },
        /// It is unloaded.
        6 = ModuleEnd { module: u64 },
        /// A kernel is first used. `name` is mangled, and `module` is 0 if it is not known.
        7 = Function { function: u64, module: u64, name: String },
        /// The program or its runtime asked where a module's variable is in one context.
        8 = Variable { context: u64, module: u64, name: String, address: u64 },
        /// The program itself got a variable's address, and so could pass it to a kernel.
        9 = AddressTaken { address: u64 },
        /// A stream is created. A blocking one takes turns with the legacy default stream.
        10 = Stream { context: u64, stream: u64, is_blocking: bool },
        /// It is destroyed. Its work goes on.
        11 = StreamEnd { stream: u64 },
        /// A thread puts work in a stream that is not being captured. `context` is its current one.
        12 = Enqueue { thread: u32, context: u64, stream: u64, work: Work, wait: Wait },
        /// The host learns that an event is complete.
        13 = EventDone { event: u64 },
        /// An event is destroyed.
        14 = EventEnd { event: u64 },
        /// The host learns that all of a context's work is complete.
        15 = ContextDone { context: u64 },
        /// An event takes in all of a context's work.
        16 = ContextRecord { context: u64, event: u64 },
        /// All of a context's later work waits for an event.
        17 = ContextAwait { context: u64, event: u64 },
        /// An executable graph is made, with each node behind those that it depends on.
        18 = Graph { graph: u64, nodes: Vec<Node> },
        /// One of its nodes gets other work.
        19 = NodeUpdate { graph: u64, node: u64, work: Work },
        /// One of its nodes is switched on or off.
        20 = NodeSwitch { graph: u64, node: u64, is_on: bool },
        /// It is destroyed.
        21 = GraphEnd { graph: u64 },
        /// A kernel ran. Only tuning records these.
        22 = Ran { run: KernelRun },
        /// The process's later events are missing: the disk was full, or kernel times were not flushed.
        23 = Lost,
        /// Nothing follows. A trace without this was cut short.
        24 = End,
        /// Every node of an executable graph takes the work of the node at its place in `nodes`.
        25 = GraphUpdate { graph: u64, nodes: Vec<Node> },
        /// A kernel ran in clusters of this many blocks. This and the rest came with version 2.
        /// Only tuning records it and the next four.
        26 = RanInClusters { run: KernelRun, cluster: [u32; 3] },
        /// A kernel was launched, by itself or in a graph.
        27 = Launched { context: u64, function: u64, arguments: Arguments },
        /// A small variable was written. `bytes` is known if they came from the host.
        28 = Uploaded { address: u64, size: u64, bytes: Option<Vec<u8>> },
        /// A copy of this many bytes to the host is complete, and `digest` is their hash.
        29 = Downloaded { size: u64, digest: u64 },
        /// The kernels are timed, but the calls cannot be followed.
        30 = CallsUnseen { cause: String },
        /// CUPTI is of an older CUDA release than the driver. 12040 stands for 12.4.
        31 = OldCupti { cupti: u32, driver: u32 },
        /// The program made a call that may copy or order, and that the recorder does not know.
        32 = UnknownCall { name: String },
        /// A call that may wait for a context's work, and does not promise to, has returned.
        33 = MayHaveWaited { context: u64 },
        /// A context's device can read pageable host memory.
        34 = PageableAccess { context: u64 },
        /// A static variable of the host code that a module was built with. `name` is mangled.
        35 = HostVariable { module: u64, name: String, address: u64, size: u64 },
        /// The host has changed such a variable, whose bytes now have this hash.
        36 = HostValue { address: u64, digest: u64 },
        /// The runtime took the address `host` to mean the variable at `address`.
        37 = Placeholder { host: u64, address: u64, is_read_only: bool },
        /// An upload returned an error.
        38 = Failed { call: FailedCall },
        /// A thread starts to capture a stream.
        39 = CaptureBegin { thread: u32 },
        /// It captures an upload, whose source now holds bytes of this hash.
        40 = CapturedUpload { thread: u32, address: u64, source: u64, digest: u64 },
        /// It ends the capture, and gets a graph that can be instantiated.
        41 = CaptureEnd { thread: u32, template: u64 },
        /// An executable graph has just taken its nodes from such a graph.
        42 = GraphOf { graph: u64, template: u64 },
        /// What an upload's source holds as its graph is launched, unless it cannot be read.
        43 = GraphSource { graph: u64, source: u64, size: u64, bytes: Option<HostBytes> },
        /// The pinned source of an asynchronous upload no longer holds the bytes of this hash.
        44 = SourceChanged { source: u64, digest: u64 },
        /// Some more of a kernel's runs, all in blocks of one shape, took this long together.
        45 = KernelTime { name: String, block: [u32; 3], launches: u64, nanoseconds: u64 },
        /// The device too may write the pinned source of an upload to this address, so its changes tell nothing.
        46 = SourceUnwatched { address: u64 },
        /// An upload is added to a graph by hand, and its source now holds bytes of this hash.
        47 = AddedUpload { template: u64, address: u64, source: u64, digest: u64 },
    }
}

on_the_wire! {
    /// What a stream or a graph's node does.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Work {
        /// Something that matters only for its place in the order.
        0 = Other,
        /// Runs a kernel.
        1 = Launch { function: u64 },
        /// Copies to or fills device memory. `contents` is known for host bytes that go to a variable.
        2 = Write { address: u64, size: u64, contents: Option<Contents> },
        /// Records an event.
        3 = Record { event: u64 },
        /// Waits for an event's latest record.
        4 = Await { event: u64 },
        /// Tells someone that the stream got here, by a means that the recorder cannot follow: a
        /// host function, a flag in memory or an external semaphore.
        5 = Signal,
        /// Runs an executable graph.
        6 = Graph { graph: u64 },
        /// Runs a kernel with these values. Only tuning records it.
        7 = LaunchWith { function: u64, arguments: Arguments },
        /// A graph's copy to a variable, of what `source` holds at each launch.
        8 = Upload { address: u64, size: u64, source: u64 },
        /// Copies from a device to the host. Only tuning tells it apart.
        9 = Download { target: Rows },
        /// Copies host bytes to a variable. `pinned` is their address, if the copy reads them after
        /// its call has returned.
        10 = Copy { address: u64, size: u64, bytes: HostBytes, pinned: Option<u64> },
        /// Runs a kernel, and hands it these addresses of variables.
        11 = Run { function: u64, block: [u32; 3], given: Vec<Given> },
    }
}

on_the_wire! {
    /// What the source of an upload holds.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct HostBytes {
        /// Its hash and its start.
        pub contents: Contents,
        /// The offsets of the first words that point into pageable host memory.
        pub host_pointers: Vec<u32>,
        /// Whether some word points into memory that the driver knows.
        pub has_device_pointers: bool,
    }
}

on_the_wire! {
    /// An address in a kernel's parameters that lies in a variable, of the device or of the host.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Given {
        /// The parameter's position, from 0.
        pub parameter: u32,
        /// Where the address lies in the parameter.
        pub offset: u32,
        /// The address.
        pub address: u64,
    }
}

on_the_wire! {
    /// A call that was to write a variable, and returned an error.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct FailedCall {
        /// The function of the runtime or the driver.
        pub name: String,
        /// Its `cudaError_t` or `CUresult`.
        pub error: u32,
        /// The thread that called it.
        pub thread: u32,
        /// What it was given as the symbol or the destination.
        pub target: Target,
        /// What the word at that address points to in turn, if that is a variable or a name.
        pub behind: Option<Target>,
        /// The offset that it was given.
        pub offset: u64,
        /// The number of bytes.
        pub size: u64,
    }
}

on_the_wire! {
    /// What is known of an address that was meant to name a variable.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Target {
        /// The address.
        pub address: u64,
        /// The mangled name of the host's static variable there.
        pub variable: Option<String>,
        /// The C string there, if it could be a variable's name.
        pub text: Option<String>,
    }
}

on_the_wire! {
    /// What a launch puts in the constant bank.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Arguments {
        /// Blocks in the grid.
        pub grid: [u32; 3],
        /// Threads in a block.
        pub block: [u32; 3],
        /// The bytes of each parameter.
        pub parameters: Vec<Vec<u8>>,
    }
}

on_the_wire! {
    /// The memory that a copy fills: `depth` slices, each of `height` rows of `width` bytes.
    #[derive(Debug, Clone, PartialEq, Eq)]
    #[allow(missing_docs, reason = "the type's comment covers the rest")]
    pub struct Rows {
        pub address: u64,
        pub width: u64,
        pub height: u64,
        pub depth: u64,
        /// Bytes from one row to the next.
        pub pitch: u64,
        /// Rows from one slice to the next.
        pub slice_height: u64,
    }
}

impl Rows {
    pub(crate) fn one(address: u64, width: u64) -> Self {
        Self {
            address,
            width,
            height: 1,
            depth: 1,
            pitch: width,
            slice_height: 1,
        }
    }

    /// From the first byte to the last.
    pub(crate) fn span(&self) -> u64 {
        let span = |width: u64, count: u64, step: u64| match (width, count) {
            (0, _) | (_, 0) => 0,
            _ => (count - 1).saturating_mul(step).saturating_add(width),
        };
        let rows = span(self.height, self.depth, self.slice_height);
        span(self.width, rows, self.pitch)
    }

    /// Where each row starts.
    pub(crate) fn starts(&self) -> impl Iterator<Item = u64> {
        let slices = (0..self.depth).map(|slice| slice * self.slice_height);
        let rows = slices.flat_map(|first| first..first + self.height);
        rows.map(|row| self.address + row * self.pitch)
    }
}

on_the_wire! {
    /// What the call that enqueues some work waits for.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Wait {
        /// Nothing.
        0 = No,
        /// The stream's earlier work, but not this: a synchronous copy from pageable memory returns
        /// once the bytes are staged.
        1 = ForEarlier,
        /// This work too.
        2 = ForThis,
    }
}

on_the_wire! {
    /// Something that the recorder cannot follow.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Blind {
        /// A conditional node's body, a graph that the driver would not describe, or a node's
        /// update of a rare kind.
        0 = GraphPart,
        /// A green context, which shares its modules with another context.
        1 = GreenContext,
        /// One launch on several devices. In version 1, also a batch of 3D copies.
        2 = Batch,
        /// A wait for a value in memory or an external semaphore, which later work may end.
        3 = MemoryWait,
    }
}

on_the_wire! {
    /// One node of a graph. A child graph's nodes come just before the node for it.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Node {
        /// Its handle.
        pub node: u64,
        /// The context that it runs in.
        pub context: u64,
        /// The places in the list of the nodes that it depends on.
        pub after: Vec<u32>,
        /// What it does.
        pub work: Work,
    }
}

on_the_wire! {
    /// Enough of an upload's bytes to tell it from another.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Contents {
        /// A hash of them all.
        pub digest: u64,
        /// Up to the first 64, to compare uploads of different lengths.
        pub start: Vec<u8>,
    }
}

impl Contents {
    /// Sums up these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self {
            digest: Self::digest_of(bytes),
            start: bytes[..bytes.len().min(64)].to_vec(),
        }
    }

    /// Their hash alone.
    pub fn digest_of(bytes: &[u8]) -> u64 {
        // Each step is one to one, so a change in a single word always changes the digest.
        let mix = |digest: u64, word: u64| {
            (digest ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().copied().map(u64::from_le_bytes);
        (words.chain(rest.iter().map(|&it| it.into()))).fold(0x243f_6a88_85a3_08d3, mix)
    }

    /// Keeps every byte, as tuning needs.
    pub(crate) fn whole(bytes: &[u8]) -> Self {
        Self {
            digest: 0,
            start: bytes.to_vec(),
        }
    }
}

on_the_wire! {
    /// One execution of a kernel.
    #[derive(Debug, Clone, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct KernelRun {
        /// The mangled name.
        pub name: String,
        /// How long it ran on the GPU.
        pub nanoseconds: u64,
        /// Blocks in the grid.
        pub grid: [u32; 3],
        /// Threads in a block.
        pub block: [u32; 3],
        /// The dynamic shared memory that the launch asked for.
        pub dynamic_shared_bytes: u32,
        /// Whether the launch was cooperative. CUPTI says so of every kernel of a graph that has
        /// a cooperative one.
        pub is_cooperative: bool,
    }
}
