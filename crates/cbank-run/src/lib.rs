//! Rewrites the modules of a running program as it loads them.
//! It is a part of cbank, and not an interface for other programs.
//!
//! Three processes take part. The hook in the program shows each module to a [`Session`] in cbank, which
//! answers from the cache or starts a worker. Only the worker reads the module, so no fault in reading
//! or rewriting one can reach the program. Messages for the user go to the `log` crate.

mod assemblers;
mod frameworks;
mod job;
mod launch;
mod ownership;
mod server;
mod session;
mod summary;
mod verdict;
mod wire;
mod worker;

pub use session::{Prepared, Session};
pub use worker::play_role;
