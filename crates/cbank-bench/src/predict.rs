//! What the cost model expects of a chase from one of the optimizer's placements.

use cbank_model::{Access, Placement, Profile, WARP_SIZE};

use crate::kernels::Chase;

/// The SM cycles of one warp's reads and its share of the staging. Like the optimizer, the model
/// chooses the placement for which they are least.
pub(crate) fn memory_cycles(profile: &Profile, chase: Chase) -> f64 {
    let placement = chase
        .source
        .placement()
        .expect("only placements are predicted");
    // A loaded index is in a lane's own register, however few addresses there are.
    let read = profile.lane_indexed_cycles(placement, chase.access());
    let staging = match chase.source.staged_bytes(chase.bytes) {
        0 => 0.0,
        bytes => profile.staging_cycles(bytes),
    };
    f64::from(chase.reads) * read + staging / f64::from(chase.warps())
}

/// The one other read of a chase: each lane's first index and expected result.
const INPUT: Access = Access {
    addresses: WARP_SIZE,
    width: 8,
    footprint: 8 * WARP_SIZE as u64,
};

/// The SM cycles that each warp takes.
pub(crate) fn cycles(profile: &Profile, chase: Chase) -> f64 {
    let memory = memory_cycles(profile, chase) + profile.read_cycles(Placement::Global, INPUT);
    profile.warp_cycles(memory, chase.instructions(), chase.warps())
}
