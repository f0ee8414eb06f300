//! A plan, a profile and a baseline as cbank 0.1.0 wrote them. Every later cbank has to open each one whole.

use std::fs;
use std::path::Path;

use cbank_compile::plan_file::{NewEntry, PlanFile, Provenance, updated};
use cbank_compile::toolkit::Backend;
use cbank_compile::{Compiler, Request, Settings};
use cbank_testkit::{repository_path, stdout_of};
use serde_json::Value;
use workshop::{Workshop, assert_has};

#[allow(dead_code)]
#[path = "../workshop/mod.rs"]
mod workshop;

const PLAN: &str = include_str!("cbank.toml");
const PROFILE: &str = include_str!("profile.json");
const BASELINE: &str = include_str!("baseline.json");

/// What the files were made from, with the files beside it.
fn project() -> Workshop {
    let workshop = Workshop::new();
    let ptx = fs::read(repository_path("examples/substitute.ptx")).unwrap();
    workshop.write("substitute.ptx", ptx);
    workshop.write("cbank.toml", PLAN);
    workshop.write("profile.json", PROFILE);
    workshop.write("baseline.json", BASELINE);
    for source in ["substitute.cu", "mix.cu", "tile.cu"] {
        workshop.write(source, "");
    }
    workshop
}

fn cbank(workshop: &Workshop, arguments: &str) -> String {
    stdout_of(&mut workshop.command(env!("CARGO_BIN_EXE_cbank"), arguments))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn every_key_of_the_plan_is_read() {
    let workshop = project();
    let plan = PlanFile::read(&workshop.0.path().join("cbank.toml")).unwrap();
    let compiler = Compiler::with_plan(&Settings::default(), plan).unwrap();
    let entries = ["substitute.cu", "mix.cu", "tile.cu"].map(|source| {
        let path = workshop.0.path().join(source);
        let request = Request {
            ptx: "",
            provenance: Provenance::Source(&path),
            backend: &Backend::default(),
        };
        let (kernel, choice) = compiler.options_for(&request).tuning.pop_first().unwrap();
        assert_eq!(compiler.plan_file.sources_of(&kernel), [Path::new(source)]);
        NewEntry {
            kernel,
            sources: vec![source.to_owned()],
            may_be_absent: false,
            choice,
            measured: None,
        }
    });
    let keys = |text: &str| {
        Vec::from_iter(
            text.lines()
                .filter(|it| !it.starts_with('#'))
                .map(String::from),
        )
    };
    assert_eq!(keys(&updated("", &entries).unwrap()), keys(PLAN));
    assert_has(
        &cbank(&workshop, "optimize substitute.ptx"),
        &["4 shared", "the plan file says so"],
    );
}

#[test]
fn every_number_of_the_profile_is_read() {
    let read = json(&cbank_model::Profile::from_json(PROFILE).unwrap().to_json());
    for (field, value) in json(PROFILE).as_object().unwrap() {
        assert_eq!(&read[field], value, "{field}");
    }
    let plan = cbank(
        &project(),
        "optimize substitute.ptx --plan none --profile profile.json",
    );
    assert_has(&plan, &["4 global"]);
}

#[test]
fn every_entry_of_the_baseline_is_read() {
    let read = cbank_lint::Baseline::from_json(BASELINE).unwrap().to_json();
    assert_eq!(json(&read)["accepted"], json(BASELINE)["accepted"]);
    let report = cbank(&project(), "check substitute.ptx --baseline baseline.json");
    assert_has(&report, &["no new findings, 1 in the baseline"]);
}
