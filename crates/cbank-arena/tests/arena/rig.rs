//! A loaded copy of the test kernels, which counts its launches and those that read wrong values.

use std::sync::Arc;

use cbank_arena::{Arena, Table, View};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::compile::BY_NVCC;

const ONE_BLOCK: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (128, 1, 1),
    shared_mem_bytes: 0,
};

pub struct Rig {
    pub arena: Arena,
    pub module: Arc<CudaModule>,
    verify: CudaFunction,
    gate: CudaFunction,
    open_gate: CudaFunction,
    tally: CudaSlice<u32>,
    pub context: Arc<CudaContext>,
    _turn: ReentrantMutexGuard<'static, ()>,
}

/// The tests take turns. Beside another's making or ending of a context, a closed gate can stall the whole process.
static TURN: ReentrantMutex<()> = ReentrantMutex::new(());

pub fn digest(words: &[u32]) -> u32 {
    let weighted = words
        .iter()
        .zip((1..).step_by(2))
        .map(|(word, weight)| word.wrapping_mul(weight));
    weighted.fold(0, u32::wrapping_add)
}

pub fn random_words(count: usize) -> Vec<u32> {
    std::iter::repeat_with(|| fastrand::u32(..))
        .take(count)
        .collect()
}

impl Rig {
    /// In a context of its own.
    pub fn new() -> Self {
        Self::load(|| CudaContext::new_non_primary(0, 0).unwrap(), &BY_NVCC)
    }

    pub fn load(context: impl FnOnce() -> Arc<CudaContext>, ptx: &str) -> Self {
        let (_turn, context) = (TURN.lock(), context());
        // SAFETY: the tally is only changed atomically. cudarc's events would order the launches, and hide a race.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(ptx.into()).unwrap();
        let tally = context.default_stream().alloc_zeros(3).unwrap();
        context.synchronize().unwrap();
        Self {
            arena: Arena::new(&context, &module, "tables").unwrap(),
            verify: module.load_function("verify").unwrap(),
            gate: module.load_function("gate").unwrap(),
            open_gate: module.load_function("open_gate").unwrap(),
            module,
            tally,
            context,
            _turn,
        }
    }

    pub fn stream(&self) -> Arc<CudaStream> {
        self.context.new_stream().unwrap()
    }

    pub fn verify_views<T>(&self, stream: &CudaStream, [a, b, c]: [View<'_, T>; 3], expected: u32) {
        let mut launch = stream.launch_builder(&self.verify);
        // SAFETY: the arguments are those of the kernel, and the tests' elements are all of four bytes.
        unsafe {
            launch
                .arg(&a)
                .arg(&b)
                .arg(&c)
                .arg(&expected)
                .arg(&self.tally)
                .launch(ONE_BLOCK)
        }
        .unwrap();
    }

    /// A launch that checks that it reads the table's present values.
    pub fn verify(&self, stream: &CudaStream, table: &Table<u32>) {
        let bound = self.arena.bind(stream, &[table]).unwrap();
        self.verify_views(
            stream,
            [bound.view(table).unwrap(); 3],
            digest(table).wrapping_mul(3),
        );
    }

    pub fn close_gate(&self, stream: &CudaStream) {
        self.launch_on_tally(stream, &self.gate);
    }

    pub fn open_gate(&self, stream: &CudaStream) {
        self.launch_on_tally(stream, &self.open_gate);
    }

    fn launch_on_tally(&self, stream: &CudaStream, kernel: &CudaFunction) {
        // SAFETY: the argument is that of the kernel.
        unsafe {
            stream
                .launch_builder(kernel)
                .arg(&self.tally)
                .launch(ONE_BLOCK)
        }
        .unwrap();
    }

    #[track_caller]
    pub fn assert_all_right(&self, launches: usize) {
        self.context.synchronize().unwrap();
        let tally = self
            .context
            .default_stream()
            .clone_dtoh(&self.tally)
            .unwrap();
        assert_eq!(tally[..2], [launches as u32, 0], "launches, and wrong ones");
    }
}
