//! Finds code that ptxas 13.0 may compile wrongly, depending on what is around it.
//!
//! A rewrite could bring such a fault or take it away, and either changes a result. So the function is left alone.

pub(crate) mod high_products;
mod origin;
mod packing;
pub(crate) mod shorts;

use cbank_analysis::Body;

use crate::plan::reason::{Fault, Harm};

/// A place at which nvcc's build may have one of the faults, or a rewrite's.
pub(crate) fn possible_fault(body: &Body) -> Option<Harm> {
    let split = || Some(shorts::find(body, shorts::Known::Literals).first()?.at);
    let (fault, at) = (split().map(|at| (Fault::UpperHalf, at)))
        .or_else(|| Some((Fault::Packing, packing::reads_selected_operand(body)?)))
        .or_else(|| Some((Fault::HighProduct, high_products::summed_twice(body)?)))?;
    let line = body.code.instructions[at].line;
    Some(Harm::Miscompiles { fault, line })
}
