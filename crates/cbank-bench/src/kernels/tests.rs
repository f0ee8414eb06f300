//! What ptxas makes of the kernels.

use std::collections::BTreeSet;
use std::process::Command;

use cbank_testkit::{run, stdout_of, tool};

use super::*;
use crate::plan;

fn assemble(ptx: &str, arch: u32) -> tempfile::NamedTempFile {
    let [source, cubin] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&source, ptx).unwrap();
    let mut ptxas = Command::new(tool("ptxas"));
    run(ptxas
        .arg(format!("-arch=sm_{arch}"))
        .arg(source.path())
        .arg("-o")
        .arg(cubin.path()));
    cubin
}

/// How many of a program's sm_90 instructions hold all of these texts.
fn count(program: &Program, texts: &[&str]) -> usize {
    let cubin = assemble(&program.ptx, 90);
    let listing = stdout_of(Command::new(tool("nvdisasm")).arg("-c").arg(cubin.path()));
    let matches = |line: &&str| texts.iter().all(|text| line.contains(text));
    listing.lines().filter(matches).count()
}

#[test]
fn chases_use_the_load_of_their_source() {
    for (source, load) in [
        (Source::Constant, [" LDC ", "c[0x3][R"]),
        (Source::Global, [" LD.E ", "[R"]),
        (Source::Shared, [" LDS ", "[R"]),
        (Source::Banked, [" LDS ", "[R"]),
        (Source::Texture, [" TLD", "1D"]),
        (Source::Parameter, [" LDC ", "c[0x0][R"]),
    ] {
        let chase = Chase {
            source,
            ..plan::CHASE
        };
        let loads = count(&chase.program().unwrap().0, &load);
        assert!(
            loads >= Chase::UNROLL as usize,
            "{source:?} has {loads} of {load:?}"
        );
    }
}

#[test]
fn sweeps_use_the_load_of_their_form() {
    for work in [1, 16] {
        let program = |form| {
            Sweep {
                form,
                bytes: 1024,
                work,
            }
            .program()
            .unwrap()
            .0
        };
        assert_eq!(count(&program(Form::Immediate), &["c[0x3]"]), 0);
        for (form, load) in [
            (Form::Operand, ["c[0x3][0x", ""]),
            (Form::UniformIndexed, [" ULDC", "c[0x3][UR"]),
            (Form::LaneIndexed, [" LDC", "c[0x3][R"]),
            (Form::Global, [" LD.E", ""]),
        ] {
            let loads = count(&program(form), &load);
            assert!(loads >= 8, "{form:?} with {work} has {loads} of {load:?}");
        }
    }
}

#[test]
fn every_kernel_assembles_for_old_and_new_gpus() {
    let chases = plan::chases().into_iter().map(|it| it.program().unwrap().0);
    let sweeps = plan::sweeps().into_iter().map(|it| it.program().unwrap().0);
    let probes = plan::latencies()
        .into_iter()
        .map(|it| it.probe(1).program().unwrap());
    let updates = plan::updates().into_iter().map(|it| it.program().unwrap());
    let programs = chases.chain(sweeps).chain(probes).chain(updates);
    for ptx in BTreeSet::from_iter(programs.map(|program| program.ptx)) {
        for arch in [75, 90, 120] {
            assert!(assemble(&ptx, arch).path().metadata().unwrap().len() > 0);
        }
    }
}

#[test]
fn squaring_agrees_with_hopping() {
    let table = [3, 0, 0, 4, 1];
    for hops in 0..20 {
        let end = |start| (0..hops).fold(start, |index, _| table[index as usize]);
        assert_eq!(chase::repeated(&table, hops), [0, 1, 2, 3, 4].map(end));
    }
}

#[test]
fn a_probe_that_did_not_run_is_an_error() {
    let untouched = vec![0; Probe::CLOCK.output_words()];
    assert!(Probe::CLOCK.visits(&untouched).is_err());
}
