//! What a register can hold across a warp. Like the analysis of PTX, it estimates and proves nothing.

mod arithmetic;
mod fact;
mod graph;
mod solve;
mod special;
mod transfer;

pub(crate) use fact::Fact;
pub use fact::{Cause, Culprit};
pub(crate) use graph::{Graph, Node, NodeId, STACK_POINTER};
pub(crate) use solve::solve;
pub(crate) use special::Shape;
