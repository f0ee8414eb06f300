//! Decides what a kernel copies to shared memory, and how.

mod layout;
mod parts;
mod quartet;
mod share_out;

pub(crate) use layout::{COPY_ALIGNMENT, Rows, TableCopy, WORD_BYTES};
pub(crate) use quartet::Quartet;

use cbank_model::Profile;

use crate::Placement;
use crate::legality::Room;
use crate::load::Load;
use crate::program::{Program, Table};
use crate::survey::{Kernel, Read};
use parts::Part;
use share_out::{Offer, share_out};

/// A read from a row that packs several elements has to split its offset.
const SPLIT_INSTRUCTIONS: f64 = 2.0;
/// A quartet's results have to be put back in order.
const REORDER_INSTRUCTIONS: f64 = 2.0;

/// The copies that one kernel makes.
#[derive(Debug, Default)]
pub(crate) struct Staging {
    pub copies: Vec<Staged>,
    pub quartet: Option<Quartet>,
    pub shared_bytes: u64,
    /// The cycles that this saves each warp, compared with `global`.
    pub saving: f64,
}

#[derive(Debug)]
pub(crate) struct Staged {
    pub copy: TableCopy,
    /// Where it starts in the kernel's buffer.
    pub offset: u64,
    pub loads: Vec<Load>,
}

pub(crate) struct Stager<'s, 'a> {
    pub program: &'s Program<'s, 'a>,
    pub profile: &'s Profile,
    pub kernel: &'s Kernel,
    pub room: Room,
}

impl Stager<'_, '_> {
    /// Takes reads that can be staged, each with its table and the placement that was forced on it.
    /// Those that do not fit, or that are not forced and do not repay a copy, are left out.
    pub fn stage(&self, reads: &[(&Read, Table, Option<Placement>)]) -> Staging {
        let mut parts = parts::parts(self.program, reads.iter().copied());
        let apart = self.fill(&parts, Staging::default(), 0.0);
        let module = self.program.module;
        let quartet = (module.has_dot_product()).then(|| quartet::find(self.program, &parts));
        let together = quartet.flatten().and_then(|quartet| {
            let (staging, worth) = self.interleave(&mut parts, quartet)?;
            Some(self.fill(&parts, staging, worth))
        });
        match together {
            Some((staging, worth)) if worth > apart.1 => staging,
            _ => apart.0,
        }
    }

    /// Adds the parts that fit to a staging. Returns it with its [worth](Offer::worth).
    fn fill(&self, parts: &[Part], mut staging: Staging, mut worth: f64) -> (Staging, f64) {
        let offers: Vec<Vec<Offer>> = parts.iter().map(|part| self.offers(part)).collect();
        let taken = share_out(&offers, self.room.free - staging.shared_bytes);
        for (part, offer) in parts.iter().zip(taken) {
            let Some(offer) = offer else { continue };
            let loads = part.reads.iter().map(|read| read.load);
            match staging.copies.last_mut() {
                Some(last) if last.continues_as(&offer.copy) => {
                    last.copy.bytes.end = offer.copy.bytes.end;
                    last.loads.extend(loads);
                }
                _ => staging.copies.push(Staged {
                    copy: offer.copy.clone(),
                    offset: staging.shared_bytes,
                    loads: loads.collect(),
                }),
            }
            staging.shared_bytes += offer.copy.shared_bytes();
            staging.saving += offer.saving;
            worth += offer.worth;
        }
        staging.shared_bytes = staging.shared_bytes.next_multiple_of(self.room.padding);
        (staging, worth)
    }

    /// Takes a quartet's parts out of the list and stages them, if they fit.
    fn interleave(&self, parts: &mut Vec<Part>, mut quartet: Quartet) -> Option<(Staging, f64)> {
        let mut lookups: Vec<_> = quartet
            .lookups
            .iter()
            .flatten()
            .map(|it| it.0.instruction)
            .collect();
        lookups.sort_unstable();
        let reordered = self.profile.shared_cycles + REORDER_INSTRUCTIONS / self.profile.issue_rate;
        let (mut staging, mut worth) = (Staging::default(), 0.0);
        for (index, member) in quartet.members.iter_mut().enumerate() {
            // The members are in rising order, and each removal moves the later ones.
            let part = parts.remove(member.part - index);
            member.part = index;
            let offer = self.offer(&part, Some(quartet::QUARTER), |read| {
                let is_lookup = lookups.binary_search(&read.load.instruction).is_ok();
                is_lookup.then_some(reordered)
            });
            staging.shared_bytes = staging.shared_bytes.max(offer.copy.shared_bytes());
            staging.saving += offer.saving;
            worth += offer.worth;
            staging.copies.push(Staged {
                copy: offer.copy,
                offset: index as u64 * quartet::QUARTER.width,
                loads: part.reads.iter().map(|read| read.load).collect(),
            });
        }
        staging.quartet = Some(quartet);
        (staging.shared_bytes <= self.room.free).then_some((staging, worth))
    }

    /// Every layout that a part can have.
    fn offers(&self, part: &Part) -> Vec<Offer> {
        let widest = part.widest_read();
        let packed = (widest < WORD_BYTES).then_some(WORD_BYTES);
        let granules = packed.into_iter().chain([widest]);
        let rows = granules.flat_map(|granule| Rows::WIDTHS.map(|width| Rows::new(granule, width)));
        let layouts = std::iter::once(None).chain(rows.map(Some));
        let offers = layouts.map(|rows| self.offer(part, rows, |_| None));
        let is_allowed = |offer: &Offer| part.forced.is_none_or(|it| it == offer.copy.placement());
        offers.filter(is_allowed).collect()
    }

    /// `special` gives the cycles of the reads that do not follow from the layout alone.
    fn offer(
        &self,
        part: &Part,
        rows: Option<Rows>,
        special: impl Fn(&Read) -> Option<f64>,
    ) -> Offer {
        let profile = self.profile;
        let cycles = |read: &Read| match rows {
            None => profile.read_cycles(Placement::Shared, read.access),
            Some(rows) => {
                let splits = f64::from(u64::from(read.load.width) < rows.granule.min(WORD_BYTES));
                profile.partly_banked_cycles(read.access, rows.width)
                    + splits * SPLIT_INSTRUCTIONS / profile.issue_rate
            }
        };
        let saved = |read: &&Read| {
            let after = special(read).unwrap_or_else(|| cycles(read));
            read.cycles(profile, Placement::Global) - read.runs.estimate * after
        };
        let saved: f64 = part.reads.iter().map(saved).sum();
        let copy = part.copy(rows);
        let copying = profile.staging_cycles(copy.shared_bytes()) / f64::from(self.kernel.warps);
        Offer::new(copy, saved, copying, part.forced.is_some())
    }
}

impl Staged {
    /// Whether one longer copy can stand for this and the next.
    fn continues_as(&self, next: &TableCopy) -> bool {
        let copy = &self.copy;
        (copy.table, copy.rows, copy.bytes.end) == (next.table, next.rows, next.bytes.start)
    }
}
