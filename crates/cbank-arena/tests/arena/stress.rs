//! Many threads and streams that launch and update one set of tables, far larger than the bank.

use std::sync::RwLock;

use cbank_arena::Table;
use cbank_testkit::arena::sanitized;

use crate::rig::{Rig, digest, random_words};

const THREADS: usize = 8;
const TABLES: usize = 1024;
/// Three tables of the greatest length just fit together.
const MOST_WORDS: usize = 5456;

fn stress(launches: usize) {
    let rig = Rig::new();
    let streams: Vec<_> = (0..THREADS).map(|_| rig.stream()).collect();
    // Each with its digest. The lengths are spread evenly, and in no order.
    let table = |index: usize| {
        let words = random_words(1 + index * 389 % TABLES * MOST_WORDS / TABLES);
        RwLock::new((Table::new(&words), digest(&words)))
    };
    let tables: Vec<_> = (0..TABLES).map(table).collect();
    assert!(
        tables
            .iter()
            .map(|it| 4 * it.read().unwrap().0.len())
            .sum::<usize>()
            > 10 << 20
    );

    // A few tables are popular, so that launches also find theirs resident, or stale by a few edits.
    let pick = || fastrand::usize(..if fastrand::u8(..4) > 0 { 6 } else { TABLES });
    let step = || {
        if fastrand::u8(..4) == 0 {
            let (table, own_digest) = &mut *tables[pick()].write().unwrap();
            let start = fastrand::usize(..table.len());
            table
                .update(
                    start,
                    &random_words(fastrand::usize(..=table.len() - start)),
                )
                .unwrap();
            *own_digest = digest(table);
        }
        let mut picked = vec![pick(), pick(), pick()];
        picked.sort_unstable();
        picked.dedup();
        let held: Vec<_> = picked
            .iter()
            .map(|&index| tables[index].read().unwrap())
            .collect();
        let [a, b, c] = [0, 1, 2].map(|at| &*held[at % held.len()]);
        let stream = &streams[fastrand::usize(..THREADS)];
        let bound = rig.arena.bind(stream, &[&a.0, &b.0, &c.0]).unwrap();
        let views = [a, b, c].map(|(table, _)| bound.view(table).unwrap());
        rig.verify_views(stream, views, a.1.wrapping_add(b.1).wrapping_add(c.1));
    };
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| (0..launches / THREADS).for_each(|_| step()));
        }
    });
    rig.assert_all_right(launches);
}

#[test]
#[ignore = "needs a GPU"]
fn long_run() {
    stress(100_000);
}

#[test]
#[ignore = "needs a GPU"]
fn short_run() {
    stress(2000);
}

#[test]
#[ignore = "needs a GPU"]
fn the_short_run_is_clean_under_the_sanitizer() {
    let tests = std::env::current_exe().unwrap();
    let output = sanitized(
        "memcheck",
        &tests,
        &["--ignored", "--exact", "stress::short_run"],
    );
    assert!(
        output.contains("1 passed") && output.contains("ERROR SUMMARY: 0 errors"),
        "{output}"
    );
}
