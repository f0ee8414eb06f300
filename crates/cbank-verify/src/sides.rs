//! Shows on the GPU that the launches and the data reach both sides of the optimizer's tests.

use std::collections::BTreeSet;

use anyhow::Result;
use cbank_ptx::{Edits, Module};

use crate::batch::Batch;
use crate::branches::{self, Branch, Test};
use crate::generate::Family;
use crate::gpu::Gpu;
use crate::{Campaign, Finding, Report};

/// For each test, a word that is set where its predicate is false, and one where it is true.
const MARKS: &str = "cbank_verify_marks";

/// Passes if each kind of test that the family is made for goes both ways in some kernel.
pub fn run(campaign: &Campaign, gpu: &Gpu) -> Report {
    let (mut report, tests) = campaign.run_on(gpu, |batch, findings| {
        let in_modes = batch.in_each_mode(findings, |mode, findings| {
            measure(batch, &batch.optimize(&batch.ptx, mode)?.ptx, gpu, findings)
        });
        Ok(in_modes.into_iter().flat_map(|it| it.1).collect())
    });
    let wanted: &[Test] = match campaign.family {
        Family::Tables => &[],
        Family::Settings => &[Test::FoldedValues],
        Family::Versions => &Test::OF_MOVES,
    };
    report
        .summary
        .push("test           emitted    ran  went both ways".to_owned());
    for test in BTreeSet::from_iter(tests.iter().map(|it| it.0).chain(wanted.iter().copied())) {
        let with = |sides| {
            tests
                .iter()
                .filter(|it| it.0 == test && it.1 >= sides)
                .count()
        };
        let (name, [emitted, ran, both]) = (format!("{test:?}"), [0, 1, 2].map(with));
        report
            .summary
            .push(format!("{name:<13}  {emitted:>7}  {ran:>5}  {both:>14}"));
        if both == 0 && wanted.contains(&test) {
            report
                .shortfalls
                .push(format!("no test of {name} went both ways"));
        }
    }
    report
}

fn instrument(ptx: &str, branches: &[Branch]) -> Result<String> {
    let mut edits = Edits::default();
    let declaration = format!(
        "\n.visible .global .align 4 .b32 {MARKS}[{}];\n",
        2 * branches.len()
    );
    edits.insert(Module::parse(ptx)?.header_end, declaration);
    for (
        number,
        Branch {
            position,
            predicate,
            ..
        },
    ) in branches.iter().enumerate()
    {
        for (side, negation) in ["!", ""].into_iter().enumerate() {
            let offset = 8 * number + 4 * side;
            edits.insert(
                *position,
                format!("@{negation}{predicate} st.global.u32 [{MARKS}+{offset}], 1; "),
            );
        }
    }
    Ok(edits.apply(ptx).text)
}

/// Each test in a rewrite, with how many of its sides ran.
fn measure(
    batch: &Batch,
    ptx: &str,
    gpu: &Gpu,
    findings: &mut Vec<Finding>,
) -> Result<Vec<(Test, u32)>> {
    let (branches, mut measured) = (branches::find(ptx)?, Vec::new());
    if branches.is_empty() {
        return Ok(measured);
    }
    let cubin = batch.ptxas.cubin(&instrument(ptx, &branches)?)?;
    let outputs = gpu.run(&cubin, batch.kernels, |_| true, Some(MARKS))?;
    for (kernel, output) in batch.kernels.iter().zip(outputs.into_iter().flatten()) {
        match output {
            Ok(output) => {
                let marked = branches.iter().zip(output.counters.chunks(2));
                let own = marked.filter(|it| kernel.defines(&it.0.function));
                measured
                    .extend(own.map(|(branch, marks)| (branch.test, marks.iter().sum::<u32>())));
            }
            Err(problem) => findings.push(Finding::about(kernel, "sides", problem)),
        }
    }
    Ok(measured)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Mode, Toolchain};

    #[test]
    fn the_marks_assemble() {
        let toolchain = Toolchain::for_tests();
        let kernels = &crate::batch::pack(Family::Versions, 0..8)[0];
        let batch = Batch::compile(kernels, &toolchain).unwrap();
        let ptx = batch.optimize(&batch.ptx, Mode::Fold).unwrap().ptx;
        let branches = branches::find(&ptx).unwrap();
        assert!(branches.iter().any(|it| it.test == Test::FoldedValues));
        let marked = instrument(&ptx, &branches).unwrap();
        assert_ne!(
            batch.ptxas.cubin(&marked).unwrap(),
            batch.ptxas.cubin(&ptx).unwrap()
        );
    }
}
