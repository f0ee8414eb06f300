//! Exact bin packing, for when the tables of a launch have to be laid out afresh.

use std::collections::HashSet;
use std::ops::Range;

/// The problem is NP-hard and the arena is locked meanwhile, so the search stops backtracking after this many steps.
const MOST_LOOKS_AT_GAPS: usize = 1 << 22;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    NoLayout,
    GaveUp,
}

/// An offset for each of `sizes`, which are positive and largest first, such that all lie apart within `gaps`.
pub fn pack(sizes: &[usize], gaps: &[Range<usize>]) -> Result<Vec<usize>, Refusal> {
    let Some(&smallest) = sizes.last() else {
        return Ok(Vec::new());
    };
    let mut gaps = gaps.to_vec();
    let mut left: usize = sizes.iter().sum();
    // The search backtracks in a loop, because an arena can hold thousands of tables.
    let mut chosen: Vec<(usize, usize)> = Vec::new();
    let mut first_to_try = 0;
    // Many orders of choices leave the same gaps for the same tables, so a failed state is not tried again.
    let mut dead_ends = HashSet::new();
    let mut looks = 0;
    while let Some(&size) = sizes.get(chosen.len()) {
        looks += gaps.len();
        let mut room: Vec<usize> = gaps
            .iter()
            .map(Range::len)
            .filter(|&it| it >= smallest)
            .collect();
        room.sort_unstable();
        let has_room = room.iter().sum::<usize>() >= left;
        let state = (chosen.len(), room);
        let is_open = has_room && !dead_ends.contains(&state);
        if let Some(gap) =
            (first_to_try..gaps.len()).find(|&gap| is_open && gaps[gap].len() >= size)
        {
            chosen.push((gap, gaps[gap].start));
            gaps[gap].start += size;
            left -= size;
            first_to_try = 0;
        } else {
            if looks > MOST_LOOKS_AT_GAPS {
                return Err(Refusal::GaveUp);
            }
            dead_ends.insert(state);
            let (gap, offset) = chosen.pop().ok_or(Refusal::NoLayout)?;
            gaps[gap].start = offset;
            left += sizes[chosen.len()];
            first_to_try = gap + 1;
        }
    }
    Ok(chosen.into_iter().map(|(_, offset)| offset).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_layout_that_first_fit_misses() {
        assert_eq!(pack(&[4, 3, 3], &[0..6, 10..14]), Ok(vec![10, 0, 3]));
    }

    #[test]
    fn many_tables_that_cannot_fit_are_refused_without_trying_every_order() {
        // The sizes are even and fill the gaps to the byte, but the gaps are odd.
        let sizes: Vec<usize> = (1..=60).rev().map(|it| 2 * it).collect();
        assert_eq!(pack(&sizes, &[0..1831, 2000..3829]), Err(Refusal::NoLayout));
    }

    #[test]
    fn a_search_that_would_take_for_ever_is_given_up() {
        // The same, over twelve gaps that all differ.
        let sizes: Vec<usize> = (1..=60).rev().map(|it| 2 * it).collect();
        let gaps = Vec::from_iter((0..12).map(|it| 1000 * it..1000 * it + 283 + 4 * it));
        assert_eq!(pack(&sizes, &gaps), Err(Refusal::GaveUp));

        // Few dead ends, each of which is reached very often.
        let gaps = Vec::from_iter((0..1000).map(|it| 64 * it..64 * it + 48));
        assert_eq!(pack(&[32; 1001], &gaps), Err(Refusal::GaveUp));
    }
}
