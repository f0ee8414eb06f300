//! Each promise, on a GPU.

use cbank_arena::{Arena, Error, Snapshot, Table};
use cudarc::driver::CudaContext;

use crate::compile::{BY_NVCC, BY_NVRTC};
use crate::rig::{Rig, digest, random_words};

const BANK_WORDS: usize = 16 << 10;

#[test]
#[ignore = "needs a GPU"]
fn a_bank_of_floats_takes_the_place_of_a_bank_of_integers() {
    let rig = Rig::load(|| CudaContext::new(0).unwrap(), &BY_NVRTC);
    rig.verify(&rig.stream(), &Table::new(&random_words(BANK_WORDS)));

    let (stream, bits) = (rig.stream(), random_words(BANK_WORDS));
    let floats = Table::new(&bits.iter().copied().map(f32::from_bits).collect::<Vec<_>>());
    let bound = rig.arena.bind(&stream, &[&floats]).unwrap();
    rig.verify_views(
        &stream,
        [bound.view(&floats).unwrap(); 3],
        digest(&bits).wrapping_mul(3),
    );
    drop(bound);
    rig.assert_all_right(2);
}

#[test]
#[ignore = "needs a GPU"]
fn each_module_and_context_has_its_own_copy_of_a_table() {
    let first = Rig::new();
    let rigs = [
        Rig::load(|| first.context.clone(), &BY_NVCC),
        first,
        Rig::new(),
    ];
    let mut table = Table::new(&random_words(BANK_WORDS));
    for iteration in 0..9 {
        table.update(100 * iteration, &random_words(50)).unwrap();
        let rig = &rigs[iteration % 3];
        rig.verify(&rig.stream(), &table);
    }
    rigs.iter().for_each(|rig| rig.assert_all_right(3));
    let foreign = rigs[2].context.default_stream();
    assert!(matches!(
        rigs[0].arena.bind(&foreign, &[&table]),
        Err(Error::WrongContext)
    ));
}

#[test]
#[ignore = "needs a GPU"]
fn the_host_runs_ahead_of_a_stalled_stream() {
    let rig = Rig::new();
    let (stalled, other, free) = (rig.stream(), rig.stream(), rig.stream());
    rig.close_gate(&stalled);
    // Far more bytes than the driver would queue from pageable memory.
    for iteration in 0..200 {
        let mut table = Table::new(&random_words([BANK_WORDS, 100][iteration % 4 / 3]));
        rig.verify([&stalled, &other][iteration % 2], &table);
        table.update(0, &[0; 100]).unwrap();
    }
    rig.open_gate(&free);
    rig.assert_all_right(200);
}

#[test]
#[ignore = "needs a GPU"]
fn launches_overlap() {
    let rig = Rig::new();
    let (first, second, table) = (rig.stream(), rig.stream(), Table::new(&[1u32]));
    let bound = rig.arena.bind(&first, &[&table]).unwrap();
    rig.close_gate(&first);
    drop(bound);
    let bound = rig.arena.bind(&second, &[&table]).unwrap();
    rig.open_gate(&second);
    drop(bound);
    rig.assert_all_right(0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_keeps_its_snapshot_until_its_last_replay_has_run() {
    let rig = Rig::new();
    let (stream, stalled) = (rig.stream(), rig.stream());
    let mut table = Table::new(&random_words(1000));
    let record = |pinned: &Snapshot| {
        assert!(matches!(
            rig.arena.bind(&stream, &[&table]),
            Err(Error::Capturing)
        ));
        rig.verify_views(
            &stream,
            [pinned.view(&table)?; 3],
            digest(&table).wrapping_mul(3),
        );
        Ok::<_, Error>(())
    };
    // SAFETY: the rig outlives the graph, and its kernel changes memory only by atomics.
    let graph = unsafe { rig.arena.capture(&stream, &[&table], record) }.unwrap();
    table.update(0, &random_words(1000)).unwrap();
    rig.verify(&stream, &table);
    drop(table);
    rig.verify(&stream, &Table::new(&random_words(BANK_WORDS - 1000)));
    graph.launch(&stream).unwrap();

    let whole = Table::new(&random_words(BANK_WORDS));
    let refusal = rig.arena.bind(&stream, &[&whole]).err();
    assert!(matches!(refusal, Some(Error::DoesNotFit { gaps, .. }) if gaps == [61536]));
    rig.close_gate(&stalled);
    graph.launch(&stalled).unwrap();
    drop(graph);
    rig.verify(&stream, &whole);
    rig.open_gate(&rig.stream());
    rig.assert_all_right(5);
}

#[test]
#[ignore = "needs a GPU"]
fn misuse_is_an_error_that_leaves_the_arena_usable() {
    let rig = Rig::new();
    let (stream, table) = (rig.stream(), Table::new(&random_words(BANK_WORDS)));
    assert!(matches!(
        Arena::new(&rig.context, &rig.module, "absent"),
        Err(Error::NoSuchArena(_))
    ));
    let record = |pinned: &Snapshot| pinned.view(&table.clone()).map(drop);
    // SAFETY: nothing is captured.
    let failed = unsafe { rig.arena.capture(&stream, &[&table], record) };
    assert!(matches!(failed, Err(Error::NotBound)));

    let twin = Arena::new(&rig.context, &rig.module, "tables").unwrap();
    let bound = twin.bind(&stream, &[&table]).unwrap();
    assert!(matches!(
        rig.arena.bind(&stream, &[&table]),
        Err(Error::AlreadyBound)
    ));
    drop(bound);
    rig.verify(&stream, &Table::new(&random_words(BANK_WORDS)));
    rig.assert_all_right(1);
}
