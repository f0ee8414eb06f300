//! CUDA constant memory that is allocated, updated and freed at run time.
//!
//! A module sets part of its constant bank aside with `CBANK_ARENA`, from [`HEADER`]. A [`Table`] is an ordinary
//! value on the host. [`Arena::bind`] brings the tables of one launch into the bank, in stream order, and gives a
//! [`View`] of each to pass to the kernel.
//!
//! ```no_run
//! use cbank_arena::{Arena, Table};
//! use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
//!
//! const KERNEL: &str = r#"
//!     CBANK_ARENA(tables, 4096);
//!     extern "C" __global__ void show(cbank::view<float, tables> taps) { printf("%f\n", taps[0]); }"#;
//!
//! let context = CudaContext::new(0)?;
//! let module = context.load_module(cudarc::nvrtc::compile_ptx([cbank_arena::HEADER, KERNEL].concat())?)?;
//! let (stream, show) = (context.new_stream()?, module.load_function("show")?);
//! let arena = Arena::new(&context, &module, "tables")?;
//!
//! let taps = Table::new(&[0.25f32, 0.5, 0.25]);
//! let bound = arena.bind(&stream, &[&taps])?;
//! let view = bound.view(&taps)?;
//! unsafe { stream.launch_builder(&show).arg(&view).launch(LaunchConfig::for_num_elems(1)) }?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Invariants
//!
//! - A launch reads the values that its tables held when it was enqueued.
//! - An upload runs after every earlier launch and upload of its arena, and before every later launch. Stream
//!   events give that order, so the host does not wait for it. Launches are not ordered among themselves.
//! - The bytes of a pinned table neither move nor change.

mod arena;
mod driver;
mod engine;
mod error;
mod graph;
pub mod raw;
mod table;
mod view;

pub use arena::{Arena, Binding, Snapshot};
pub use error::{Error, Result};
pub use graph::Graph;
pub use table::{AnyTable, Table};
pub use view::View;

/// The text of `cbank/view.cuh`, which declares `CBANK_ARENA` and `cbank::view`.
///
/// For NVRTC, put it before the kernel's source. For nvcc, have a build script write it to a file.
pub const HEADER: &str = include_str!("../include/cbank/view.cuh");
