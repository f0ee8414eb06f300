//! Checks a rewrite against each promise of `docs/safety.md`, and finds the constraints that keep them.

pub(crate) mod compare;
pub(crate) mod faults;
pub(crate) mod literal;
pub(crate) mod pairs;
pub(crate) mod pins;
pub(crate) mod rounding;
pub(crate) mod unassembled;
pub(crate) mod validator;
pub(crate) mod violation;
