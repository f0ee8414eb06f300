//! `banked`: a copy in each bank of shared memory, so that no two lanes of a warp collide.

use cbank_model::Placement;

use crate::place::method::{Method, Source};
use crate::place::staging::layout::{Rows, WORD_BYTES};
use crate::place::staging::legality::can_stage;

pub(super) const BANKED: Method = Method {
    placement: Placement::Banked,
    check: can_stage,
    source: Source::Copy(layouts),
};

/// Each element has a row to itself. Bytes and half-words can also share one, a word at a time.
fn layouts(widest_read: u64) -> Vec<Option<Rows>> {
    let packed = (widest_read < WORD_BYTES).then_some(WORD_BYTES);
    let granules = packed.into_iter().chain([widest_read]);
    let rows = granules.flat_map(|granule| Rows::WIDTHS.map(|width| Rows::new(granule, width)));
    rows.map(Some).collect()
}
