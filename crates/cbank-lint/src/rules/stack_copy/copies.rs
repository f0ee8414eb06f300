//! Finds the parts of a function's stack that are filled with data that is the same for all threads.

use std::collections::BTreeMap;

use cbank_analysis::Object;
use cbank_analysis::proof::{Effect, Ranges, Root, Stores, View};
use cbank_opt::Plan;
use cbank_ptx::{Function, Operand, Space, Term, Value};
use rustc_hash::FxHashSet;

use crate::subject::{Site, Subject};

/// A smaller copy takes one store.
const SMALLEST_COPY_BYTES: u64 = 17;
/// How many moves and conversions may lie between a copy's load and its store.
const MOST_REPACKING_STEPS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Param(u32),
    Variable(u32),
    Literals,
}

pub(super) struct Copy<'s, 'a> {
    pub source: Source,
    pub bytes: u64,
    /// What is done with it besides the copying.
    pub usage: Effect,
    /// Its first store.
    pub site: Site<'s, 'a>,
}

/// Where a stored value came from.
#[derive(Clone, Copy)]
struct Provenance {
    source: Source,
    /// Its lowest offset in the source, if that is fixed.
    offset: Option<i64>,
}

/// A store that may be a part of a copy.
struct Fill<'s, 'a> {
    site: Site<'s, 'a>,
    origin: Provenance,
    /// Its offset in the slot, unless it is in a loop that walks both.
    offset: Option<i64>,
}

struct Slot<'s, 'a> {
    bytes: u64,
    fills: Vec<Fill<'s, 'a>>,
    usage: Effect,
}

pub(super) struct Finder<'s, 'a> {
    subject: &'s Subject<'a>,
    stores: Stores<'s, 'a>,
    /// The lines of the loads whose lanes differ. To store what those read is to gather, not to copy.
    divergent: FxHashSet<u32>,
}

impl<'s, 'a> Finder<'s, 'a> {
    pub fn new(subject: &'s Subject<'a>, plan: &Plan) -> Self {
        let divergent = plan.reads.iter().filter(|read| read.addresses.worst > 1);
        Self {
            subject,
            stores: Stores::new(&subject.program),
            divergent: divergent.map(|read| read.line).collect(),
        }
    }

    pub fn copies_in(&mut self, id: usize) -> Vec<Copy<'s, 'a>> {
        let view = View::of_memory(&self.subject.program, id);
        let (function, body) = (&self.subject.module.functions[id], view.body);
        let ranges = &mut Ranges::new(view);
        let mut starts = Vec::new();
        for (at, instruction) in body.code.instructions.iter().enumerate() {
            for register in instruction.written() {
                if let &[Root::Slot(frame, start)] =
                    ranges.origins.of(Value::Assigned(at, register)).roots()
                {
                    starts.push((frame, start));
                }
            }
        }
        starts.sort_unstable();
        starts.dedup();
        let mut slots = BTreeMap::new();
        for (index, &(frame, start)) in starts.iter().enumerate() {
            let next = starts.get(index + 1).filter(|next| next.0 == frame);
            let end = next.map_or(view.program.declaration(frame).size.unwrap_or(0), |next| {
                next.1 as u64
            });
            slots.insert(
                (frame, start),
                Slot {
                    bytes: end.saturating_sub(start as u64),
                    fills: Vec::new(),
                    usage: Effect::Read,
                },
            );
        }

        let instructions = body.code.instructions.iter().enumerate();
        for (id, source) in
            instructions.flat_map(|(id, it)| it.sources().iter().map(move |it| (id, it)))
        {
            let origin = ranges.origins.of_operand(id, source);
            if origin.roots().is_empty() {
                continue;
            }
            let usage = self.stores.effect(view, id, source);
            for &root in origin.roots().iter().filter(|_| usage != Effect::Read) {
                let in_frame = ranges.constant(id, source).map(i64::from);
                let (frame, within) = match (root, in_frame) {
                    (Root::Slot(frame, start), _) => (frame, start..=start),
                    (Root::Object(frame), Some(offset)) => {
                        let holder = slots.range((frame, i64::MIN)..=(frame, offset)).next_back();
                        let start = holder.map_or(0, |(&(_, start), _)| start);
                        (frame, start..=start)
                    }
                    (Root::Object(frame), None) => (frame, i64::MIN..=i64::MAX),
                    _ => continue,
                };
                let offset = in_frame.map(|it| it - within.start());
                for (_, slot) in slots.range_mut((frame, *within.start())..=(frame, *within.end()))
                {
                    let fill = self.fill(function, Site { body, id }, offset, ranges);
                    match fill.filter(|_| usage == Effect::Written) {
                        Some(fill) => slot.fills.push(fill),
                        None => slot.usage = slot.usage.max(usage),
                    }
                }
            }
        }
        slots
            .values()
            .filter_map(|slot| self.copy(function, slot))
            .collect()
    }

    fn fill(
        &self,
        function: &Function,
        site: Site<'s, 'a>,
        offset: Option<i64>,
        ranges: &mut Ranges,
    ) -> Option<Fill<'s, 'a>> {
        let instruction = site.instruction();
        if instruction.opcode.name() != "st" || instruction.opcode.space() == Some(Space::Param) {
            return None;
        }
        let origin = self.origin(
            function,
            site,
            instruction.operands.get(1..2)?,
            ranges,
            MOST_REPACKING_STEPS,
        )?;
        let is_copying = match (origin.source, origin.offset, offset) {
            (Source::Literals, _, offset) => offset.is_some(),
            (_, Some(_), Some(_)) => true,
            (_, None, None) => site.loops().next().is_some(),
            _ => false,
        };
        is_copying.then_some(Fill {
            site,
            origin,
            offset,
        })
    }

    /// The one source of all these operands. Literals beside it, such as a `prmt`'s selector, do not count.
    fn origin(
        &self,
        function: &Function,
        user: Site,
        operands: &[Operand],
        ranges: &mut Ranges,
        steps: u32,
    ) -> Option<Provenance> {
        let mut found = Provenance {
            source: Source::Literals,
            offset: None,
        };
        for term in operands.iter().flat_map(Operand::terms) {
            let origin = match term {
                Term::Integer(_) | Term::Float => continue,
                Term::Register(register) => match user.writer_of(register)? {
                    writer if writer.is_repacking() && steps > 0 => {
                        let operands = writer.instruction().sources();
                        self.origin(function, writer, operands, ranges, steps - 1)?
                    }
                    writer => self.loaded(function, writer, ranges)?,
                },
                _ => return None,
            };
            match (found.source, origin.source) {
                (Source::Literals, _) => found = origin,
                (_, Source::Literals) if user.is_repacking() => {}
                (known, other) if known == other => found.offset = found.offset.min(origin.offset),
                _ => return None,
            }
        }
        Some(found)
    }

    fn loaded(&self, function: &Function, site: Site, ranges: &mut Ranges) -> Option<Provenance> {
        let load = site.instruction();
        if load.opcode.name() != "ld" || self.divergent.contains(&load.line) {
            return None;
        }
        let address = load.sources().first()?;
        let offset = ranges.constant(site.id, address).map(i64::from);
        let source = match ranges.origins.of_operand(site.id, address).sole_object()? {
            Object::Param(_, position) if function.is_kernel => Source::Param(position),
            Object::Variable(id) => {
                let variable = &self.subject.module.variables[id as usize];
                // The compiler keeps a long initialiser in a variable of its own.
                let is_read_only = variable.space == Space::Const
                    || variable.name.starts_with("__const")
                    || (load.opcode.has("nc") && !variable.all_zero);
                is_read_only.then_some(Source::Variable(id))?
            }
            _ => return None,
        };
        Some(Provenance { source, offset })
    }

    fn copy(&self, function: &Function, slot: &Slot<'s, 'a>) -> Option<Copy<'s, 'a>> {
        let first = slot.fills.iter().min_by_key(|fill| fill.origin.source)?;
        let source = first.origin.source;
        let mut usage = slot.usage;
        let (mut stored, mut offsets, mut loops) = (0, FxHashSet::default(), FxHashSet::default());
        for fill in &slot.fills {
            let width = fill.site.instruction().opcode.access_bytes().unwrap_or(0);
            // A parameter's copy has the parameter's own layout, and any other store changes it.
            let in_place = !matches!(source, Source::Param(_)) || fill.offset == fill.origin.offset;
            let is_new = fill.offset.is_none_or(|offset| offsets.insert(offset));
            match (
                fill.origin.source == source && in_place && is_new,
                fill.offset,
            ) {
                (true, Some(_)) => stored += u64::from(width),
                (true, None) => _ = loops.insert(fill.site.loops().next()),
                (false, _) => usage = Effect::Written,
            }
        }
        let whole = match source {
            Source::Param(position) => function.params[position as usize].size?,
            Source::Variable(id) => self.subject.module.variables[id as usize]
                .size?
                .min(slot.bytes),
            Source::Literals => slot.bytes,
        };
        let bytes = if loops.is_empty() {
            stored
        } else {
            whole.min(slot.bytes)
        };
        // Padding is not copied. Much less than the whole is a few fields, as `printf` takes them.
        let is_whole = bytes >= whole - whole / 4;
        (is_whole && bytes >= SMALLEST_COPY_BYTES).then_some(Copy {
            source,
            bytes,
            usage,
            site: first.site,
        })
    }
}
