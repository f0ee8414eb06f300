//! Staging: what the placements that read a copy in shared memory have in common.

pub(crate) mod alias_test;
pub(crate) mod copy_in;
pub(crate) mod layout;
pub(crate) mod legality;
pub(crate) mod quartet;
pub(crate) mod redirect;
