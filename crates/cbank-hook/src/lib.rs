//! The library that `cbank run` names in `LD_AUDIT`. It shows cbank each module that the program compiles
//! or loads, and loads what cbank answers. It decides nothing.
//! It is a part of cbank, and not an interface for other programs.
//!
//! Every process of the command gets it, so it uses no C library, heap, lock, thread or thread-local
//! storage. That keeps it safe across `fork`, and leaves `errno` alone.

#![no_std]
// A panic here would end the user's program.
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::panic)]
// `cbank-run` sets `standalone` when it builds the shared library.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(standalone), allow(dead_code))]

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod audit;
pub mod protocol;

/// Where this file is, so that a build script can build the crate as a shared library.
pub const SOURCE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs");
