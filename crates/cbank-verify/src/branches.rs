//! Finds in a rewrite the tests that choose between two versions of some code.

use std::collections::BTreeMap;

use anyhow::Result;
use cbank_ptx::{Code, Instruction, Module};

/// What a test looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Test {
    FoldedValues,
    RowWidth,
    TinyBlock,
    SweepAtLaunch,
    RepaidCopies,
    /// Any test of the launch that is inside another's second version.
    ThirdVersion,
    VoteAtLoop,
    VoteAtRun,
    SweepAtLoop,
    MaskedRow,
}

impl Test {
    /// Those that decide whether a move pays, and the guard that came with them.
    pub const OF_MOVES: [Self; 9] = [
        Self::RowWidth,
        Self::TinyBlock,
        Self::SweepAtLaunch,
        Self::RepaidCopies,
        Self::ThirdVersion,
        Self::VoteAtLoop,
        Self::VoteAtRun,
        Self::SweepAtLoop,
        Self::MaskedRow,
    ];
}

/// An instruction that acts on the outcome of a test.
pub(crate) struct Branch {
    pub test: Test,
    pub function: String,
    /// Where it starts in the text.
    pub position: u32,
    pub predicate: String,
}

pub(crate) fn find(ptx: &str) -> Result<Vec<Branch>> {
    let (module, mut found) = (Module::parse(ptx)?, Vec::new());
    for function in module.functions.iter().filter(|it| it.body.is_some()) {
        let (code, mut launch_tests) = (Code::new(&module, function)?, 0);
        for (at, instruction) in code.instructions.iter().enumerate() {
            let (name, before) = (instruction.opcode.name(), &code.instructions[..at]);
            let (predicate, target) = match (name, instruction.guard) {
                ("bra", Some(guard)) => (
                    code.register_name(guard.predicate),
                    code.operand_text(instruction, 0),
                ),
                ("vote", None) => (code.operand_text(instruction, 1), ""),
                _ => continue,
            };
            let mut tests = Vec::new();
            if name == "vote" {
                // Only the guard of a masked row makes the lanes agree on its outcome.
                tests.extend(
                    predicate
                        .starts_with("%cbank_in")
                        .then_some(Test::MaskedRow),
                );
            } else if target.starts_with("$cbank_unlike") {
                tests.push(Test::FoldedValues);
            } else if target == "$cbank_launch_original" {
                launch_tests += 1;
                tests = of_launch(ptx, before);
                tests.extend((launch_tests > 1).then_some(Test::ThirdVersion));
            } else if let Some(region) = target.strip_suffix("_tested") {
                tests.extend(of_bypass(
                    before,
                    &ptx[instruction.span.end as usize..],
                    region,
                ));
            }
            found.extend(tests.into_iter().map(|test| Branch {
                test,
                function: function.name.to_owned(),
                position: instruction.span.start,
                predicate: predicate.to_owned(),
            }));
        }
    }
    Ok(found)
}

fn of_launch(ptx: &str, before: &[Instruction]) -> Vec<Test> {
    let texts = before.iter().rev().map(|it| it.span.of(ptx));
    let texts = Vec::from_iter(texts.take_while(|it| !it.starts_with("mov.pred %cbank_pays")));
    let has = |parts: [&str; 2]| {
        texts
            .iter()
            .any(|it| parts.iter().all(|part| it.contains(part)))
    };
    let counts_threads = has(["mul.lo.s32 %cbank_early", "%cbank_x"]);
    let tests = [
        (Test::RowWidth, has(["or.pred", "%cbank_rows"])),
        (Test::TinyBlock, has(["setp.gt", "%cbank_pays"])),
        (
            Test::SweepAtLaunch,
            has(["setp.ge.or", "%cbank_pays"]) && !counts_threads,
        ),
        (Test::RepaidCopies, counts_threads),
    ];
    tests.into_iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn of_bypass(before: &[Instruction], after: &str, region: &str) -> Option<Test> {
    let first_version = &after[..after.find(&format!("{region}_original:"))?];
    let is_loop = first_version.contains(&format!("{region}_top;"));
    Some(match before.last()?.opcode.name() {
        "setp" => Test::SweepAtLoop,
        _ if is_loop => Test::VoteAtLoop,
        _ => Test::VoteAtRun,
    })
}

/// How many tests of each kind a rewrite has.
pub(crate) fn count(ptx: &str) -> Result<BTreeMap<Test, usize>> {
    let mut counts = BTreeMap::new();
    for branch in find(ptx)? {
        *counts.entry(branch.test).or_default() += 1;
    }
    Ok(counts)
}
