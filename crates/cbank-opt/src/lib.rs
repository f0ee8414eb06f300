//! Rewrites CUDA PTX so that reads of constant memory are faster, with the same results.
//!
//! A `__constant__` table, or a table passed to a kernel by value, is served one address at a time.
//! [`optimize`] finds the reads where a warp's lanes present several, and serves those from elsewhere.
//! The symbols stay, so uploads from the host work as before.
//!
//! ```
//! let ptx = "
//!     .version 8.0
//!     .target sm_90
//!     .address_size 64
//!     .const .align 4 .b8 table[128];
//!     .entry lookup(.param .u64 out) {
//!         .reg .b32 %r<2>; .reg .b64 %rd<3>;
//!         mov.u32 %r0, %laneid;
//!         mov.u64 %rd0, table;
//!         mad.wide.u32 %rd1, %r0, 4, %rd0;
//!         ld.const.u32 %r1, [%rd1];
//!         ld.param.u64 %rd2, [out];
//!         red.add.u32 [%rd2], %r1;
//!     }";
//! let optimized = cbank_opt::optimize(ptx, &cbank_opt::Options::default())?;
//! let read = &optimized.plan.reads[0];
//! assert_eq!((read.addresses.likely, read.placement), (32, cbank_opt::Placement::Global));
//! assert!(optimized.ptx.contains("cvta.const"));
//! # Ok::<(), cbank_opt::Error>(())
//! ```
//!
//! Only a compiler can tell how many registers a kernel needs, and whether a loop is on the sweep cliff.
//! [`optimize`] asks the CUDA driver's, if there is one. [`optimize_with`] takes another, such as [`Ptxas`].

// The flow is `program` -> `survey` -> `choose` -> `rewrite` -> `verify`, and `optimize` runs it.
// Proofs are kept apart from estimates: `address`, `legality` and `verify` decide what may be done and
// never guess, while `lanes`, `choose` and `staging` decide what is worth doing and may be wrong.
mod address;
mod address_uses;
mod assembler;
mod choose;
mod driver;
mod error;
mod evict;
mod guard;
mod lanes;
mod legality;
mod load;
mod merge;
mod optimize;
mod options;
mod overflow;
mod plan;
mod program;
mod reason;
mod recursion;
mod rewrite;
mod settle;
mod staging;
mod strays;
mod survey;
mod sweep;
#[doc(hidden)]
pub mod tuning;
mod verify;

pub use assembler::{Assembler, Assembly, Ptxas};
pub use cbank_model::Placement;
pub use driver::Driver;
pub use error::{Error, ErrorKind};
pub use lanes::Runs;
pub use optimize::{Optimized, optimize, optimize_module, optimize_unvalidated, optimize_with};
pub use options::{Block, Options, Place, Profile};
pub use plan::{Addresses, Culprit, Note, Overrun, Plan, PlannedRead, Spilled, Sweep};
pub use reason::Reason;
