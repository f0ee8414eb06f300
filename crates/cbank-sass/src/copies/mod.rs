//! The constant data that a function copies to its stack frame.

mod stores;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::body::Body;
use crate::decode::Operation;
use crate::flow::{Flow, Loops};
use crate::tables::Table;
use crate::value::{Fact, Graph, STACK_POINTER, Shape, solve};
use stores::{Origin, Stored};

/// The compiler keeps anything smaller in registers, or stores it with one instruction.
pub(crate) const LEAST_BYTES: u64 = 17;

/// Data that every thread stores to its own stack.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StackCopy<'a> {
    /// The first of its stores, counted from the start of the section.
    pub at: usize,
    /// What is copied. It is absent for an array of literals.
    pub source: Option<Table<'a>>,
    /// How much.
    pub bytes: u64,
    /// Whether another store can change the copy.
    pub may_be_written: bool,
}

/// A copy, and the bytes of the frame that it fills.
type Placed<'a> = (StackCopy<'a>, Range<i64>);

pub(crate) fn find<'a>(body: &Body<'a>, flow: &Flow) -> Vec<StackCopy<'a>> {
    let mut graph = Graph::new(body, flow);
    let stored = stores::all(&mut graph);
    let mut copies = word_by_word(body, &stored);
    copies.extend(literals(body, &stored));
    copies.retain(|it| it.0.bytes >= LEAST_BYTES);
    let is_looped = |it: &Stored| it.place.is_none() && matches!(it.origin, Origin::Indexed(..));
    if copies.is_empty() && !stored.iter().any(is_looped) {
        return Vec::new();
    }

    let indexed = stored.iter().filter(|it| it.place.is_none());
    let indexed = Vec::from_iter(indexed.filter_map(|it| {
        Some((
            it,
            graph.read(it.at, body.at(it.at).sources()[0].register()?),
        ))
    }));
    graph.complete();
    let (facts, loops) = (solve(&graph, Shape::Wide), Loops::of(body, flow));
    // The stack pointer is its first value less the frame's size, so an address's addend tells which array it starts in.
    let frame = 0..i64::from(body.code.function.stack_bytes);
    let (mut changes, mut looped) = (BTreeSet::new(), BTreeSet::new());
    for (word, address) in indexed {
        let start = i64::from(facts[address].map_or(0, |it| it.addend))
            + i64::from(body.at(word.at).stack_offset())
            + frame.end;
        match copied_by_loop(body, word, &facts).filter(|_| loops.depth(flow.block_of(word.at)) > 0)
        {
            Some((copy, is_first_word)) if is_first_word && looped.insert(copy.source) => {
                let end = start + copy.bytes as i64;
                copies.push((copy, start..end));
            }
            Some(_) => {}
            None => drop(changes.insert(Some(start).filter(|it| frame.contains(it)))),
        }
    }
    let settle = |(mut copy, range): Placed<'a>| {
        copy.may_be_written |= changes.contains(&None)
            || changes
                .range(Some(range.start)..Some(range.end))
                .next()
                .is_some();
        copy
    };
    copies
        .into_iter()
        .map(settle)
        .filter(|it| it.bytes >= LEAST_BYTES)
        .collect()
}

/// The first store to each place of the frame, and whether all the others store the same.
fn by_place(stored: &[Stored]) -> BTreeMap<i64, (&Stored, bool)> {
    let mut places = BTreeMap::new();
    for (word, place) in stored.iter().filter_map(|it| Some((it, it.place?))) {
        let (first, is_steady) = places.entry(place).or_insert((word, true));
        *is_steady &= first.origin == word.origin;
    }
    places
}

/// Words in the order of their places. There is at least one.
fn placed<'a>(
    source: Option<Table<'a>>,
    words: &[(i64, &Stored)],
    may_be_written: bool,
) -> Placed<'a> {
    let (at, bytes) = (
        words.iter().map(|it| it.1.at).min().unwrap_or(0),
        words.iter().map(|it| it.1.bytes).sum(),
    );
    (
        StackCopy {
            at,
            source,
            bytes,
            may_be_written,
        },
        words[0].0..words[words.len() - 1].0 + 1,
    )
}

/// A copy keeps its layout, so each of its words lies the same distance from its source.
fn word_by_word<'a>(body: &Body<'a>, stored: &[Stored]) -> Vec<Placed<'a>> {
    let mut groups: BTreeMap<_, BTreeMap<i64, &Stored>> = BTreeMap::new();
    for word in stored {
        if let (Origin::Bank(bank, offset), Some(place)) = (word.origin, word.place)
            && let Some(extent) = body.tables.containing(bank, offset)
        {
            groups
                .entry((extent.table, place - offset))
                .or_default()
                .entry(place)
                .or_insert(word);
        }
    }
    let places = by_place(stored);
    let copy = |((table, _), words): ((Table<'a>, i64), BTreeMap<i64, &Stored>)| {
        let is_steady = words.keys().all(|place| places[place].1);
        placed(Some(table), &Vec::from_iter(words), !is_steady)
    };
    groups.into_iter().map(copy).collect()
}

/// Runs of numbers that no fixed store replaces, in a function that indexes its frame.
fn literals<'a>(body: &Body, stored: &[Stored]) -> Vec<Placed<'a>> {
    let number = |word: &Stored| match word.origin {
        Origin::Literal(number) => Some(number),
        _ => None,
    };
    let steady = by_place(stored)
        .into_iter()
        .filter(|(_, (word, is_steady))| *is_steady && number(word).is_some());
    let words = Vec::from_iter(steady.map(|(place, (word, _))| (place, word)));
    let runs = words.chunk_by(|a, b| a.0 + a.1.bytes as i64 == b.0);
    // An array that is filled with one or two values is working memory, not a table.
    let tables =
        runs.filter(|run| BTreeSet::from_iter(run.iter().map(|it| number(it.1))).len() > 2);
    let tables = Vec::from_iter(tables.map(|run| placed(None, run, false)));
    let is_lookup = |at| {
        body.at(at).operation() == Operation::LoadLocal && body.at(at).sources()[0] != STACK_POINTER
    };
    match !tables.is_empty() && (0..body.len()).any(is_lookup) {
        true => tables,
        false => Vec::new(),
    }
}

/// A large table is copied by a loop. This gives the copy that a word belongs to, and whether it is the table's first.
fn copied_by_loop<'a>(
    body: &Body<'a>,
    word: &Stored,
    facts: &[Option<Fact>],
) -> Option<(StackCopy<'a>, bool)> {
    let Origin::Indexed(bank, index, offset) = word.origin else {
        return None;
    };
    let start = i64::from(facts[index].filter(|it| it.is_uniform())?.addend) + offset;
    let extent = body.tables.containing(bank, start)?;
    let copy = StackCopy {
        at: word.at,
        source: Some(extent.table),
        bytes: extent.bytes,
        may_be_written: false,
    };
    Some((copy, start == extent.start))
}
