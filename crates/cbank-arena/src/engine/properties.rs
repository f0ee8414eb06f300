//! Random histories of an arena on the simulator, against a model in which a table is just its values.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::simulator::{Reads, Simulator};
use super::{Engine, GRANULE, Pin, Stream};
use crate::table::AsSource;
use crate::{Error, Table};

const CAPACITY: usize = 512;
const STREAMS: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    Create(usize),
    Update(Index, Index, Index),
    Drop(Index),
    Launch(usize, Vec<Index>),
    Capture(usize, Vec<Index>),
    Replay(usize, Index),
    DropGraph(Index),
    Complete(usize, usize),
    FailCopy(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (stream, index) = (|| 0..STREAMS, any::<Index>);
    let step = prop_oneof![
        4 => prop_oneof![3 => 0..40usize, 2 => 40..140usize, 1 => 250..260usize].prop_map(Step::Create),
        5 => (index(), index(), index()).prop_map(|(table, start, count)| Step::Update(table, start, count)),
        1 => index().prop_map(Step::Drop),
        9 => (stream(), vec(index(), 0..6)).prop_map(|(stream, tables)| Step::Launch(stream, tables)),
        2 => (stream(), vec(index(), 1..3)).prop_map(|(stream, tables)| Step::Capture(stream, tables)),
        2 => (stream(), index()).prop_map(|(stream, graph)| Step::Replay(stream, graph)),
        2 => index().prop_map(Step::DropGraph),
        5 => (stream(), 1..8usize).prop_map(|(stream, count)| Step::Complete(stream, count)),
        1 => (0..8usize).prop_map(Step::FailCopy),
    ];
    vec(step, 1..200)
}

struct Graph {
    reads: Reads,
    /// The name of each table, as it was.
    names: Vec<u16>,
    _pins: Vec<Pin>,
}

struct World {
    gpu: Simulator,
    engine: Engine<Simulator>,
    /// Each with a name that changes whenever its values do.
    tables: Vec<(u16, Table<u16>)>,
    graphs: Vec<Graph>,
    counter: u16,
}

fn stream(handle: usize) -> Stream<Simulator> {
    Stream {
        handle,
        id: handle as u64,
    }
}

/// Tries every way to share the sizes out among the gaps.
fn fits(sizes: &[usize], gaps: &mut [usize]) -> bool {
    let Some((&size, rest)) = sizes.split_first() else {
        return true;
    };
    (0..gaps.len()).any(|gap| {
        let mut gaps = gaps.to_vec();
        gaps[gap].checked_sub(size).is_some_and(|left| {
            gaps[gap] = left;
            fits(rest, &mut gaps)
        })
    })
}

impl World {
    fn new(streams: usize) -> Self {
        Self {
            gpu: Simulator::new(CAPACITY, streams),
            engine: Engine::new(CAPACITY),
            tables: Vec::new(),
            graphs: Vec::new(),
            counter: 0,
        }
    }

    fn fresh(&mut self) -> u16 {
        self.counter += 1;
        self.counter
    }

    fn create(&mut self, len: usize) {
        let (name, values) = (
            self.fresh(),
            (0..len).map(|_| self.fresh()).collect::<Vec<_>>(),
        );
        self.tables.push((name, Table::new(&values)));
    }

    fn update(&mut self, table: usize, start: usize, count: usize) {
        let values: Vec<u16> = (0..count).map(|_| self.fresh()).collect();
        self.tables[table].1.update(start, &values).unwrap();
        if count > 0 {
            self.tables[table].0 = self.fresh();
        }
    }

    /// Which granules the live graphs hold.
    fn pinned(&self) -> Vec<bool> {
        let mut pinned = vec![false; CAPACITY / GRANULE];
        for (offset, bytes) in self.graphs.iter().flat_map(|graph| &graph.reads) {
            pinned[offset / GRANULE..][..bytes.len().div_ceil(GRANULE)].fill(true);
        }
        pinned
    }

    fn should_fit(&self, chosen: &[usize]) -> bool {
        let is_pinned = |name| self.graphs.iter().any(|graph| graph.names.contains(name));
        let tables = self.tables.iter().enumerate();
        let loose = tables.filter(|(index, (name, table))| {
            chosen.contains(index) && !is_pinned(name) && !table.is_empty()
        });
        let sizes: Vec<usize> = loose
            .map(|(_, (_, table))| (2 * table.len()).div_ceil(GRANULE))
            .collect();
        let mut gaps: Vec<usize> = self.pinned().split(|&it| it).map(<[_]>::len).collect();
        fits(&sizes, &mut gaps)
    }

    /// Launches with the chosen tables, or captures them.
    fn bind(&mut self, on: usize, chosen: &[usize], is_capture: bool) {
        let (should_fit, before) = (self.should_fit(chosen), self.engine.slots.places());
        let may_fail = self.gpu.copies_until_failure.get().is_some();
        let sources: Vec<_> = chosen
            .iter()
            .map(|&index| self.tables[index].1.source())
            .collect();
        let outcome = if is_capture {
            self.engine.pin(&self.gpu, stream(on), &sources)
        } else {
            self.engine
                .bind(&self.gpu, stream(on), &sources)
                .map(|offsets| (offsets, Vec::new()))
        };
        let (offsets, pins) = match outcome {
            Ok(placed) => placed,
            Err(Error::DoesNotFit { .. }) => {
                assert!(!should_fit, "a set that fits was refused");
                return assert_eq!(
                    self.engine.slots.places(),
                    before,
                    "a refusal evicted something"
                );
            }
            Err(_) => return assert!(may_fail),
        };
        assert!(should_fit && offsets.iter().all(|offset| offset % GRANULE == 0));
        let bytes = |&index: &usize| {
            self.tables[index]
                .1
                .iter()
                .flat_map(|it| it.to_ne_bytes())
                .collect()
        };
        let reads = offsets.into_iter().zip(chosen.iter().map(bytes)).collect();
        if is_capture {
            let names = chosen.iter().map(|&index| self.tables[index].0).collect();
            self.graphs.push(Graph {
                reads,
                names,
                _pins: pins,
            });
        } else {
            self.gpu.launch(on, reads);
            self.engine.unbind(&self.gpu, stream(on)).unwrap();
        }
    }

    fn take(&mut self, step: Step) {
        let (tables, graphs) = (self.tables.len(), self.graphs.len());
        let choose = |indices: Vec<Index>| {
            indices
                .iter()
                .map(|it| it.index(tables))
                .collect::<Vec<_>>()
        };
        match step {
            Step::Create(len) => self.create(len),
            Step::Update(table, start, count) if tables > 0 => {
                let len = self.tables[table.index(tables)].1.len();
                let start = start.index(len + 1);
                self.update(table.index(tables), start, count.index(len - start + 1));
            }
            Step::Drop(table) if tables > 0 => drop(self.tables.remove(table.index(tables))),
            Step::Launch(on, chosen) if tables > 0 => self.bind(on, &choose(chosen), false),
            Step::Capture(on, chosen) if tables > 0 => self.bind(on, &choose(chosen), true),
            Step::Replay(on, graph) if graphs > 0 => {
                self.engine.bind(&self.gpu, stream(on), &[]).unwrap();
                self.gpu
                    .launch(on, self.graphs[graph.index(graphs)].reads.clone());
                self.engine.unbind(&self.gpu, stream(on)).unwrap();
            }
            Step::DropGraph(graph) if graphs > 0 => drop(self.graphs.remove(graph.index(graphs))),
            Step::Complete(on, count) => (0..count).for_each(|_| _ = self.gpu.step(on)),
            Step::FailCopy(after) => self.gpu.copies_until_failure.set(Some(after)),
            _ => {}
        }
    }

    fn check_slots(&self) {
        let (mut end, mut pinned) = (0, vec![false; CAPACITY / GRANULE]);
        for (place, is_pinned) in self.engine.slots.places() {
            assert!(
                end <= place.start && place.start < place.end && place.end <= CAPACITY,
                "slots overlap"
            );
            end = place.end;
            pinned[place.start / GRANULE..end / GRANULE].fill(is_pinned);
        }
        assert_eq!(
            pinned,
            self.pinned(),
            "the pins are not those of the live graphs"
        );
    }

    /// Launches, and returns how many bytes that uploaded.
    fn cost_of(&mut self, on: usize, chosen: &[usize]) -> usize {
        self.gpu.bytes_copied.set(0);
        self.bind(on, chosen, false);
        self.gpu.bytes_copied.get()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_history_keeps_every_promise(steps in steps()) {
        let mut world = World::new(STREAMS);
        for step in steps {
            world.take(step);
            world.check_slots();
            assert!(world.gpu.is_all_behind(world.engine.outstanding()));
            assert!(world.gpu.live_events() <= STREAMS + 3 + world.gpu.buffers_made.get());
        }

        // Nothing leaks: once all is dropped, one table takes the whole arena, and no trace of the others is left.
        world.tables.clear();
        world.graphs.clear();
        world.gpu.copies_until_failure.set(None);
        world.create(CAPACITY / 2);
        assert_eq!(world.cost_of(0, &[0]), CAPACITY);
        assert_eq!(world.engine.slots.places(), [(0..CAPACITY, false)]);
        world.gpu.finish();
        drop(world.engine);
        assert_eq!(world.gpu.live_events(), 0);
    }

    #[test]
    fn packing_is_exact(mut sizes in vec(1..12usize, 0..8), mut gaps in vec(1..20usize, 0..5)) {
        sizes.sort_by(|a, b| b.cmp(a));
        let ranges: Vec<_> = gaps.iter().enumerate().map(|(index, len)| 20 * index..20 * index + len).collect();
        let packed = super::packing::pack(&sizes, &ranges);
        assert_eq!(packed.is_ok(), fits(&sizes, &mut gaps));
        let mut free: Vec<usize> = ranges.into_iter().flatten().collect();
        for byte in packed.into_iter().flatten().zip(sizes).flat_map(|(offset, size)| offset..offset + size) {
            free.remove(free.binary_search(&byte).expect("tables overlap, or leave the gaps"));
        }
    }
}

#[test]
fn only_what_the_bank_lacks_is_uploaded() {
    let mut world = World::new(2);
    world.create(100);
    assert_eq!([world.cost_of(0, &[0]), world.cost_of(1, &[0])], [200, 0]);
    world.update(0, 10, 2);
    world.update(0, 14, 1);
    assert_eq!(world.cost_of(0, &[0]), 10);
    (0..40).for_each(|index| world.update(0, index, 1));
    assert_eq!(world.cost_of(0, &[0]), 200);
    world.gpu.finish();
}

#[test]
fn dropped_tables_give_way_first_and_then_those_longest_unused() {
    let mut world = World::new(1);
    (0..6).for_each(|_| world.create(64));
    for table in [0, 1, 2, 3, 0] {
        world.cost_of(0, &[table]);
    }
    world.tables[3].1 = Table::new(&[]);
    assert_eq!([world.cost_of(0, &[4]), world.cost_of(0, &[5])], [128, 128]);
    assert_eq!(world.cost_of(0, &[0, 2, 4, 5]), 0);
}

#[test]
fn a_launch_waits_for_the_upload_and_not_for_other_launches() {
    let mut world = World::new(2);
    world.create(8);
    for on in [0, 1, 0, 1] {
        world.bind(on, &[0], false);
    }
    assert_eq!([world.gpu.awaited(1, 0), world.gpu.awaited(0, 1)], [1, 0]);
}

#[test]
fn the_events_of_short_lived_streams_do_not_pile_up() {
    let mut world = World::new(200);
    world.create(200);
    for on in 0..200 {
        world.bind(on, &[0], false);
        // The first few are left running, so the upload below has to remember them.
        while on % 50 != 1 && world.gpu.step(on) {}
    }
    for _ in 0..100 {
        world.update(0, 0, 200);
        world.bind(0, &[0], false);
        world.gpu.finish();
    }
    assert!(world.gpu.live_events() < 40);
}

#[test]
fn only_a_backlog_takes_buffers_and_the_next_one_reuses_them() {
    let mut world = World::new(1);
    world.create(200);
    for (backlog, buffers) in [(1, 0), (1, 0), (1, 0), (10, 8), (1, 8), (10, 8)] {
        for _ in 0..backlog {
            world.update(0, 0, 200);
            world.bind(0, &[0], false);
        }
        world.gpu.finish();
        assert_eq!(world.gpu.buffers_made.get(), buffers);
    }
}

#[test]
fn a_refusal_gives_the_sizes() {
    let mut world = World::new(1);
    [50, 150, 60].into_iter().for_each(|len| world.create(len));
    world.bind(0, &[0], true);
    let sources = [world.tables[1].1.source(), world.tables[2].1.source()];
    assert_eq!(
        world
            .engine
            .bind(&world.gpu, stream(0), &sources)
            .unwrap_err()
            .to_string(),
        "tables of [300, 120] bytes, each rounded up to 16, do not fit together in an arena of 512 bytes, \
         where 112 pinned bytes leave gaps of [400]"
    );
}

#[test]
fn an_update_past_the_end_changes_nothing() {
    let mut table = Table::new(&[1, 2, 3]);
    for start in [2, 4, usize::MAX] {
        assert!(matches!(
            table.update(start, &[7, 8]),
            Err(Error::OutOfRange { len: 3, .. })
        ));
    }
    assert_eq!(*table, [1, 2, 3]);
}
