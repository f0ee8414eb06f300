//! Divides a function's frames into slots, and finds what each holds.

use std::ops::Range;

use cbank_ptx::{InstructionId, Space};

use super::contents::{Contents, Fill, Write, main_fill, resolve};
use super::trace::{Hindrance, Trace, trace};
use crate::program::Object;
use crate::proof::origin::Root;
use crate::proof::range::{Iterations, Ranges};
use crate::proof::stores::Stores;

/// No thread has a larger stack.
const LARGEST_FRAME: u64 = 512 << 10;

/// One array or struct on the stack, or several that take turns there.
pub struct Slot {
    pub frame: Object,
    /// Its offsets in the frame.
    pub bytes: Range<i64>,
    pub trace: Trace,
    pub loads: Vec<SlotLoad>,
    pub fill: Option<Fill>,
    /// The stores of values that are computed at run time, or stored at a run-time index.
    pub computed_stores: Vec<InstructionId>,
    pub contents: Result<Contents, Hindrance>,
}

#[derive(Debug, Clone, Copy)]
pub struct SlotLoad {
    pub at: InstructionId,
    /// Its offset in the frame, if that is always the same.
    pub offset: Option<i64>,
    /// Whether it is proved to stay within the slot.
    pub is_inside: bool,
    /// Which of the [literal images](Contents::Literals) it finds.
    pub image: usize,
}

/// The slots of a function, and the arguments that it passes by value. `ranges` must have a view of all memory.
pub fn slots(ranges: &mut Ranges, stores: &mut Stores) -> Vec<Slot> {
    let view = ranges.view;
    let size = |frame: Object| {
        view.program
            .declaration(frame)
            .size
            .filter(|&it| it <= LARGEST_FRAME)
    };
    let is_frame = |root: Root| match root.object() {
        Some(frame @ Object::Local(..)) => match view.program.declaration(frame).space {
            Space::Local => size(frame).is_some(),
            space => space == Space::Param && size(frame) > Some(16),
        },
        _ => false,
    };
    let mut traces = trace(&mut ranges.origins, view, stores, is_frame);
    let mut frames = Vec::from_iter(traces.keys().filter_map(|root| root.object()));
    frames.sort_unstable();
    frames.dedup();

    let mut found = Vec::new();
    for frame in frames {
        let (whole, end) = (
            traces.remove(&Root::Object(frame)).unwrap_or_default(),
            size(frame).unwrap_or(0) as i64,
        );
        let starts = traces.range_mut(Root::Slot(frame, i64::MIN)..=Root::Slot(frame, i64::MAX));
        let parts = starts.filter_map(|(root, trace)| match root {
            Root::Slot(_, start) => Some((*start.clamp(&0, &end)..end, std::mem::take(trace))),
            _ => None,
        });
        let mut parts: Vec<(Range<i64>, Trace)> = parts.collect();
        for index in 1..parts.len() {
            parts[index - 1].0.end = parts[index].0.start;
        }
        match parts.is_empty() {
            true => parts.push((0..end, whole)),
            false => share_out(ranges, whole, &mut parts),
        }
        hinder_trespassers(ranges, &mut parts);
        found.extend(
            parts
                .into_iter()
                .map(|(bytes, trace)| Slot::new(ranges, frame, bytes, trace)),
        );
    }
    found
}

/// The bytes of its frame that a load or a store accesses, if they are always the same.
fn fixed_bytes(ranges: &mut Ranges, at: InstructionId) -> Option<Range<i64>> {
    let instruction = &ranges.view.body.code.instructions[at];
    let address = &instruction.operands[usize::from(instruction.opcode.name() == "ld")];
    let start = i64::from(ranges.constant(at, address)?);
    Some(start..start + i64::from(instruction.opcode.access_bytes()?))
}

/// Gives each slot the accesses that reach it from the frame's own address.
fn share_out(ranges: &mut Ranges, whole: Trace, parts: &mut [(Range<i64>, Trace)]) {
    let mut hindrance = whole
        .hindrance
        .max(whole.passes.first().map(|_| Hindrance::Irregular));
    for (at, is_store) in
        (whole.loads.iter().map(|&it| (it, false))).chain(whole.stores.iter().map(|&it| (it, true)))
    {
        let Some(bytes) = fixed_bytes(ranges, at) else {
            hindrance = hindrance.max(Some(if is_store {
                Hindrance::Written
            } else {
                Hindrance::Irregular
            }));
            continue;
        };
        let first = parts.partition_point(|part| part.0.end <= bytes.start);
        if let Some((_, trace)) = parts.get_mut(first).filter(|part| part.0.start < bytes.end) {
            if is_store {
                trace.stores.push(at)
            } else {
                trace.loads.push(at)
            }
        }
    }
    for (_, trace) in parts {
        trace.stores.sort_unstable();
        trace.hindrance = trace.hindrance.max(hindrance);
    }
}

/// An access at a fixed offset beyond its slot shows that the slots are not what they seem.
fn hinder_trespassers(ranges: &mut Ranges, parts: &mut [(Range<i64>, Trace)]) {
    let has_trespasser = parts.iter().any(|(slot, trace)| {
        let accesses = trace.loads.iter().chain(&trace.stores);
        accesses
            .filter_map(|&at| fixed_bytes(ranges, at))
            .any(|it| it.start < slot.start || it.end > slot.end)
    });
    for (_, trace) in parts.iter_mut().filter(|_| has_trespasser) {
        trace.hinder(Hindrance::Irregular);
    }
}

impl Slot {
    fn new(ranges: &mut Ranges, frame: Object, bytes: Range<i64>, mut trace: Trace) -> Self {
        let (view, size) = (ranges.view, (bytes.end - bytes.start) as usize);
        let (mut writes, mut computed_stores) = (Vec::new(), Vec::new());
        for &at in &trace.stores {
            let write = Write::of(ranges, at, &bytes);
            computed_stores.extend(write.as_ref().is_none_or(Write::is_computed).then_some(at));
            writes.extend(write);
        }
        if !computed_stores.is_empty() {
            trace.hinder(Hindrance::Written);
        }
        let (mut loads, mut reads) = (Vec::new(), Vec::new());
        for &at in &trace.loads {
            let instruction = &view.body.code.instructions[at];
            let offsets = ranges.offsets(at, &instruction.operands[1], Iterations::All);
            let width = i128::from(instruction.opcode.access_bytes().unwrap_or(u32::MAX));
            let (low, high) = (
                offsets.low - i128::from(bytes.start),
                offsets.high + width - i128::from(bytes.start),
            );
            let is_inside = low >= 0 && high <= size as i128;
            reads.push((
                at,
                if is_inside {
                    low as usize..high as usize
                } else {
                    0..size
                },
            ));
            let offset = fixed_bytes(ranges, at).map(|it| it.start);
            loads.push(SlotLoad {
                at,
                offset,
                is_inside,
                image: 0,
            });
        }
        // A callee reads at the call, which follows the arguments.
        let calls = &view.body.calls;
        let call_of = |store| calls[calls.partition_point(|&(at, _)| at < store)].0;
        reads.extend(
            trace
                .passes
                .iter()
                .map(|&(store, ..)| (call_of(store), 0..size)),
        );

        let frame_bytes = view.program.declaration(frame).size.unwrap_or(0) as usize;
        let contents = match trace.hindrance {
            _ if view.program.declaration(frame).space == Space::Param => {
                Err(Hindrance::PassedByValue)
            }
            Some(hindrance) => Err(hindrance),
            None => resolve((view.body, frame_bytes), (&writes, size), &reads).and_then(
                |(contents, images)| {
                    loads
                        .iter_mut()
                        .zip(&images)
                        .for_each(|(load, &image)| load.image = image);
                    // A callee is given the slot's address, and with that the first image.
                    let is_reachable = images[loads.len()..].iter().all(|&it| it == 0);
                    is_reachable.then_some(contents).ok_or(Hindrance::Written)
                },
            ),
        };
        Self {
            frame,
            fill: main_fill(&writes, size),
            bytes,
            trace,
            loads,
            computed_stores,
            contents,
        }
    }
}
