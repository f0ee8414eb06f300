//! What can be proved of an address. Rewrites rest on this, so nothing here guesses.

mod condition;
mod extent;
mod field;
mod fixpoint;
mod induction;
mod interval;
mod lookup;
mod low_bits;
mod origin;
mod range;

pub(crate) use extent::Extent;
pub(crate) use field::Field;
pub(crate) use induction::{Affine, Atom, Counter, Inductions, Recurrence};
pub(crate) use lookup::Lookup;
pub(crate) use low_bits::LowBits;
pub(crate) use origin::{Origin, Origins, Root, converts_to_bank};
pub(crate) use range::Ranges;
