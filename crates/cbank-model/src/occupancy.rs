//! How registers limit the warps that an SM holds.

use crate::WARP_SIZE;

const REGISTERS_PER_SM: u32 = 64 << 10;
const MOST_REGISTERS_PER_THREAD: u32 = 255;
/// A thread's registers are handed out in groups of this many.
const GRANULE: u32 = 8;

/// The most registers that a thread can use without costing a resident warp, compared with `registers`.
///
/// The same number of warps means the same number of blocks at every block size, and the same
/// largest block.
pub fn register_ceiling(arch: u32, registers: u32) -> u32 {
    let partitions = if arch == 60 { 2 } else { 4 };
    let warp_slots = match arch {
        75 => 32,
        86..=89 | 110 | 120 | 121 => 48,
        // The most that any GPU has, which gives the strictest answer.
        _ => 64,
    };
    let per_lane = REGISTERS_PER_SM / partitions / WARP_SIZE;
    let registers = registers.clamp(1, MOST_REGISTERS_PER_THREAD);
    let warps = (per_lane / registers.next_multiple_of(GRANULE)).min(warp_slots / partitions);
    (per_lane / warps / GRANULE * GRANULE).min(MOST_REGISTERS_PER_THREAD)
}

/// The fewest registers that a thread can use without gaining a resident warp, compared with `registers`.
pub fn register_floor(arch: u32, registers: u32) -> u32 {
    let ceiling = register_ceiling(arch, registers);
    let below = (1..ceiling)
        .rev()
        .find(|&it| register_ceiling(arch, it) < ceiling);
    below.map_or(0, |it| it + 1)
}

#[cfg(test)]
mod tests {
    use super::{register_ceiling, register_floor};

    #[test]
    fn the_ceiling_is_the_edge_of_the_occupancy_step() {
        let hopper = [8, 32, 33, 41, 64, 65, 81, 97, 129, 169, 255];
        let ceilings = [32, 32, 40, 48, 64, 72, 96, 128, 168, 255, 255];
        assert_eq!(hopper.map(|used| register_ceiling(90, used)), ceilings);
        let floors = [0, 0, 33, 41, 57, 65, 81, 97, 129, 169, 169];
        assert_eq!(hopper.map(|used| register_floor(90, used)), floors);
        assert_eq!(register_ceiling(75, 20), 64);
        assert_eq!(register_ceiling(120, 20), 40);
    }
}
