//! `cbank run`, as a user runs it. With no GPU, `driver.c` stands in for the driver and keeps what it is given.

mod compilers;
mod failures;
mod gate;
mod gpu;
mod hooks;
mod process;
mod scene;
mod tune;
#[allow(dead_code)]
#[path = "../workshop/mod.rs"]
mod workshop;
