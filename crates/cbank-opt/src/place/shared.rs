//! `shared`: a plain copy in shared memory, which each block makes as it starts.

use cbank_model::Placement;

use crate::place::method::{Method, Source};
use crate::place::staging::legality::can_stage;

pub(super) const SHARED: Method = Method {
    placement: Placement::Shared,
    check: can_stage,
    source: Source::Copy(|_| vec![None]),
};
