//! Each kernel's accesses to constant data, and what may legally be done with them.

pub(crate) mod collect;
pub(crate) mod kernel;
pub(crate) mod legality;
pub(crate) mod window;
