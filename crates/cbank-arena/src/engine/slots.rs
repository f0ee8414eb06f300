//! Which table is where in the bank, and what has to give way.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::history::{Identity, Source};
use super::packing::{Refusal, pack};
use crate::error::{Error, Result};

/// A table starts at a multiple of this many bytes, and takes up a multiple of it.
pub const GRANULE: usize = 16;

/// A line of the constant caches.
pub const LINE_BYTES: usize = 64;

pub type Offsets = SmallVec<[usize; 4]>;

/// Keeps a slot as it is. Dropping one takes no lock and no driver call.
pub type Pin = Arc<()>;

/// A copy of one version of a table.
struct Slot {
    place: Range<usize>,
    table: Identity,
    version: u64,
    last_used: u64,
    /// It has other owners for as long as the slot is pinned.
    pin: Pin,
}

impl Slot {
    fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.pin) > 1
    }
}

/// Some bytes of a table that have to be copied to the bank.
pub struct Upload {
    /// An index into the tables that were placed.
    pub table: usize,
    pub bytes: Range<usize>,
}

pub type Uploads = SmallVec<[Upload; 4]>;

/// What tables are placed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Launch,
    /// They go as low as they can, so that they do not split the room that is left.
    Pinning,
}

pub struct Slots {
    capacity: usize,
    /// By offset. None is empty, and none overlaps another.
    slots: Vec<Slot>,
    clock: u64,
}

fn room_for(table: &Source<'_>) -> usize {
    table.bytes.len().next_multiple_of(GRANULE)
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            slots: Vec::new(),
            clock: 0,
        }
    }

    /// Gives each table a slot, and assumes that the uploads will be made. A refusal changes nothing.
    pub fn place(&mut self, tables: &[Source<'_>], purpose: Purpose) -> Result<(Offsets, Uploads)> {
        // A table may be named twice. Its first mention stands for all.
        let first = |index: usize| (0..index).find(|&it| tables[it].is_same_table(&tables[index]));
        let mut offsets: Offsets = smallvec![0; tables.len()];
        let mut distinct: Offsets = (0..tables.len())
            .filter(|&index| !tables[index].bytes.is_empty() && first(index).is_none())
            .collect();
        distinct.sort_by_key(|&index| Reverse(room_for(&tables[index])));

        if purpose == Purpose::Pinning
            || !self.place_around_residents(tables, &distinct, &mut offsets)
        {
            self.place_afresh(tables, &distinct, &mut offsets)?;
        }
        self.clock += 1;
        let upload = |&table: &usize| {
            let bytes = self.occupy(&tables[table], offsets[table])?;
            Some(Upload { table, bytes })
        };
        let uploads = distinct.iter().filter_map(upload).collect();
        for index in 0..tables.len() {
            offsets[index] = offsets[first(index).unwrap_or(index)];
        }
        Ok((offsets, uploads))
    }

    /// Pins the slots that `place` has just given out.
    pub fn pin_latest(&self) -> Vec<Pin> {
        let latest = self
            .slots
            .iter()
            .filter(|slot| slot.last_used == self.clock);
        latest.map(|slot| slot.pin.clone()).collect()
    }

    /// Forgets what the unpinned slots hold, after an upload failed. Uploads never go to a pinned slot.
    pub fn forget_unpinned(&mut self) {
        self.slots.retain(Slot::is_pinned);
    }

    /// Leaves resident tables where they are, and evicts for the others. Returns whether that made room for all.
    fn place_around_residents(
        &self,
        tables: &[Source<'_>],
        distinct: &[usize],
        offsets: &mut [usize],
    ) -> bool {
        let mut taken = SmallVec::<[Range<usize>; 4]>::new();
        let mut absent = Offsets::new();
        for &index in distinct {
            let table = &tables[index];
            let copies = self.slots.iter().filter(|slot| table.is(&slot.table));
            let usable = copies.filter(|slot| slot.version == table.version() || !slot.is_pinned());
            match usable.max_by_key(|slot| slot.version) {
                Some(slot) => {
                    offsets[index] = slot.place.start;
                    taken.push(slot.place.clone());
                }
                None => absent.push(index),
            }
        }
        for index in absent {
            let Some(place) = self.cheapest_place(room_for(&tables[index]), &taken) else {
                return false;
            };
            offsets[index] = place.start;
            taken.push(place);
        }
        true
    }

    /// The lowest free place, or else the one whose tables have all gone unused for longest.
    fn cheapest_place(&self, bytes: usize, taken: &[Range<usize>]) -> Option<Range<usize>> {
        let cost = |place: &Range<usize>| {
            let first = self
                .slots
                .partition_point(|slot| slot.place.end <= place.start);
            let mut evicted = self.slots[first..]
                .iter()
                .take_while(|slot| slot.place.start < place.end);
            evicted.try_fold(0, |latest, slot| match slot.table.strong_count() {
                _ if slot.is_pinned() => None,
                0 => Some(latest),
                _ => Some(slot.last_used.max(latest)),
            })
        };
        let ends = self
            .slots
            .iter()
            .map(|slot| &slot.place)
            .chain(taken)
            .map(|place| place.end);
        // Among equals, a place that spans no more cache lines than it has to is faster to sweep.
        let lines = |place: &Range<usize>| (place.start % LINE_BYTES + bytes).div_ceil(LINE_BYTES);
        let (_, _, start) = std::iter::once(0)
            .chain(ends.flat_map(|end| [end, end.next_multiple_of(LINE_BYTES)]))
            .map(|start| start..start + bytes)
            .filter(|place| {
                place.end <= self.capacity && !taken.iter().any(|it| overlap(it, place))
            })
            .filter_map(|place| Some((cost(&place)?, lines(&place), place.start)))
            .min()?;
        Some(start..start + bytes)
    }

    /// Lays the tables out between the pinned slots, with no regard for any other.
    fn place_afresh(
        &self,
        tables: &[Source<'_>],
        distinct: &[usize],
        offsets: &mut [usize],
    ) -> Result<()> {
        let pinned: Vec<&Slot> = self.slots.iter().filter(|slot| slot.is_pinned()).collect();
        let starts = std::iter::once(0).chain(pinned.iter().map(|slot| slot.place.end));
        let ends = pinned
            .iter()
            .map(|slot| slot.place.start)
            .chain([self.capacity]);
        let gaps: Vec<_> = starts
            .zip(ends)
            .map(|(start, end)| start..end)
            .filter(|it| !it.is_empty())
            .collect();

        let mut loose = Vec::new();
        for &index in distinct {
            let table = &tables[index];
            match pinned
                .iter()
                .find(|slot| table.is(&slot.table) && slot.version == table.version())
            {
                Some(slot) => offsets[index] = slot.place.start,
                None => loose.push(index),
            }
        }
        let sizes: Vec<usize> = loose
            .iter()
            .map(|&index| room_for(&tables[index]))
            .collect();
        let packed = pack(&sizes, &gaps).map_err(|refusal| Error::DoesNotFit {
            tables: loose
                .iter()
                .map(|&index| tables[index].bytes.len())
                .collect(),
            capacity: self.capacity,
            gaps: gaps.iter().map(Range::len).collect(),
            gave_up: refusal == Refusal::GaveUp,
        })?;
        for (index, offset) in loose.into_iter().zip(packed) {
            offsets[index] = offset;
        }
        Ok(())
    }

    /// Puts the table at `offset`, over whatever is there, and returns the bytes of it that the bank lacks.
    fn occupy(&mut self, table: &Source<'_>, offset: usize) -> Option<Range<usize>> {
        let place = offset..offset + room_for(table);
        let first = self.slots.partition_point(|slot| slot.place.end <= offset);
        let same = self
            .slots
            .get_mut(first)
            .filter(|slot| slot.place == place && table.is(&slot.table));
        if let Some(slot) = same {
            slot.last_used = self.clock;
            return table.changed_since(std::mem::replace(&mut slot.version, table.version()));
        }
        let end = self
            .slots
            .partition_point(|slot| slot.place.start < place.end);
        let slot = Slot {
            place,
            table: table.identity(),
            version: table.version(),
            last_used: self.clock,
            pin: Pin::default(),
        };
        self.slots.splice(first..end, [slot]);
        // Dropped tables go, and so do this table's other copies, which would only crowd out live ones.
        self.slots.retain(|slot| {
            let is_spare = table.is(&slot.table) && slot.place.start != offset;
            slot.is_pinned() || (slot.table.strong_count() > 0 && !is_spare)
        });
        Some(0..table.bytes.len())
    }

    /// Each slot's place, and whether it is pinned.
    #[cfg(test)]
    pub fn places(&self) -> Vec<(Range<usize>, bool)> {
        self.slots
            .iter()
            .map(|slot| (slot.place.clone(), slot.is_pinned()))
            .collect()
    }
}
