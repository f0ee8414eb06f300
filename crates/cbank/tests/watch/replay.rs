//! Traces that were recorded on an H100 or an H200 from `tests/cases`, judged with no GPU.

use std::fs;

use cbank_binary::{EntryKind, Fatbin};
use cbank_testkit::{repository_path, run};
use cbank_trace::{Event, Reader};
use serde_json::{Value, json};

use crate::cases::{NO_SPEED_NOTES, expected};
use crate::workshop::{Workshop, assert_has};
use crate::{brief, outcome};

const TRACES: &str = "crates/cbank/tests/watch/traces";

fn trace(name: &str) -> Vec<u8> {
    fs::read(repository_path(&format!("{TRACES}/{name}.trace"))).unwrap()
}

fn replay(trace: &[u8], flags: &str) -> (i32, String, String) {
    let workshop = Workshop::new();
    workshop.write("run.trace", trace);
    outcome(&mut workshop.watch(format!("--replay run.trace {flags}").trim()))
}

#[test]
fn each_recorded_case_is_reported_under_its_rule() {
    let files = Vec::from_iter(fs::read_dir(repository_path(TRACES)).unwrap());
    assert!(files.len() > 40);
    for file in files {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let flags = if name.starts_with("slow-kernels") {
            ""
        } else {
            NO_SPEED_NOTES
        };
        let (status, json, _) = replay(&trace(name), &format!("--format json{flags}"));
        assert_eq!(brief(&json), expected(name), "{name}");
        assert_eq!(status, i32::from(json.contains("\"warning\"")), "{name}");
    }
}

#[test]
fn a_report_tells_who_did_what_in_what_order() {
    for name in [
        "copy-per-file",
        "shared-symbol",
        "shared-symbol-fixed",
        "two-threads-one-stream",
        "racing-other-launches",
    ] {
        insta::assert_snapshot!(name, replay(&trace(name), "").1);
    }
}

#[test]
fn a_kernel_that_python_compiled_is_told_of_cbank_run() {
    let advice = |program: &str, is_fatbin: bool| {
        let recorded = trace("slow-kernels");
        let events = Reader::new(&recorded[..]).unwrap().map(|event| {
            Ok(match event? {
                Event::Process { id, .. } => Event::Process {
                    id,
                    program: program.into(),
                },
                Event::Module { module, image } if !is_fatbin => {
                    let cubin = cbank_trace::Image::new(&image, 90).unwrap().running;
                    Event::Module {
                        module,
                        image: cubin.bytes().unwrap().into(),
                    }
                }
                other => other,
            })
        });
        cbank_lint::check_trace("trace", events)
            .unwrap()
            .to_text(false, |_| None)
    };
    let text = advice("python3.12", false);
    assert_has(&text, &["as an array argument", "`cbank run`"]);
    assert!(
        !text.contains("cbank nvcc") && !text.contains("__device__"),
        "{text}"
    );
    for text in [advice("python3.12", true), advice("app", false)] {
        assert_has(&text, &["`__device__`", "`cbank nvcc`"]);
    }
}

#[test]
fn a_read_that_cbank_run_has_moved_gets_no_note() {
    let (workshop, recorded) = (Workshop::new(), trace("slow-kernels"));
    let as_run_loads = |image: &[u8]| {
        workshop.write(
            "in.ptx",
            cbank_trace::Image::new(image, 90).unwrap().ptx().unwrap(),
        );
        run(&mut workshop.command(env!("CARGO_BIN_EXE_cbank"), "optimize in.ptx -o out.ptx"));
        workshop.nvcc("-cubin out.ptx");
        let fatbin = Fatbin::parse(image).unwrap().unwrap();
        let entry = fatbin
            .entries()
            .iter()
            .position(|it| it.kind() == EntryKind::Cubin);
        fatbin.with(&[(
            entry.unwrap(),
            fs::read(workshop.0.path().join("out.cubin")).unwrap(),
        )])
    };
    let events = Reader::new(&recorded[..]).unwrap().map(|event| {
        Ok(match event? {
            Event::Module { module, image } => Event::Module {
                module,
                image: as_run_loads(&image),
            },
            other => other,
        })
    });
    let report = cbank_lint::check_trace("trace", events).unwrap();
    assert_has(&report.to_text(false, |_| None), &["no findings"]);
}

#[test]
fn json_and_sarif_hold_the_summary() {
    let parse =
        |flags| serde_json::from_str::<Value>(&replay(&trace("shared-symbol"), flags).1).unwrap();
    let run = json!({"processes": 1, "launches": 2, "is_whole": true, "symbols": [{
        "program": "app", "name": "taps", "module": 1, "device": 0, "bytes": 12, "uploads": 2,
        "launches": 2, "threads": 1, "streams": 2, "verdict": "unsafe", "rule": "clobbered-upload",
    }]});
    assert_eq!(parse("--format json")["run"], run);
    let sarif = &parse("--format sarif")["runs"][0];
    assert_eq!(sarif["properties"], run);
    assert_eq!(sarif["results"][0]["ruleId"], "clobbered-upload");
}

#[test]
fn an_allowed_rule_does_not_fail_and_the_report_can_go_to_a_file() {
    let workshop = Workshop::new();
    workshop.write("run.trace", trace("shared-symbol"));
    let mut command = workshop.watch("--replay run.trace --allow clobbered-upload -o report");
    assert_eq!(outcome(&mut command), (0, String::new(), String::new()));
    let report = fs::read_to_string(workshop.0.path().join("report")).unwrap();
    assert_has(&report, &["no findings", "NOT SAFE"]);
}

#[test]
fn a_cut_trace_is_judged_up_to_the_cut_and_is_never_clean() {
    for (name, status, finding) in [
        ("shared-symbol", 1, "clobbered-upload"),
        ("shared-symbol-fixed", 2, ""),
    ] {
        let whole = trace(name);
        let (found, report, _) = replay(&whole[..whole.len() - 7], "");
        assert_eq!(found, status);
        assert_has(
            &report,
            &[finding, "cut short at byte", "not fully checked"],
        );
    }
}

#[test]
fn no_cut_or_damaged_byte_causes_a_panic() {
    let judge = |bytes: &[u8]| cbank_lint::check_trace("trace", Reader::new(bytes)?);
    let whole = trace("graph-events");
    for at in 0..whole.len() {
        assert!(judge(&whole[..at]).map_or(true, |it| !it.run().unwrap().is_whole));
        for flip in [0x01, 0x80, 0xff] {
            let mut damaged = whole.clone();
            damaged[at] ^= flip;
            let _ = judge(&damaged).map(|it| it.to_text(false, |_| None));
        }
    }
}

#[test]
fn no_damage_to_a_new_trace_passes_for_a_whole_one() {
    let (old, mut whole) = (trace("graph-events"), Vec::new());
    let events = Reader::new(&old[..]).unwrap().map(Result::unwrap);
    cbank_trace::write(&mut whole, events).unwrap();
    let is_whole = |bytes: &[u8]| Reader::new(bytes).is_ok_and(|mut it| it.all(|it| it.is_ok()));
    assert!(is_whole(&whole));
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        assert!(!is_whole(&damaged) && !is_whole(&whole[..at]), "{at}");
    }
    *whole.last_mut().unwrap() ^= 1;
    let (status, _, errors) = replay(&whole, "");
    assert_eq!(status, 2);
    assert_has(&errors, &["does not match its checksum"]);
}

#[test]
fn a_file_that_is_no_usable_trace_gets_its_cause() {
    let mut newer = trace("shared-symbol");
    newer[12] = 3;
    let mut empty = Vec::new();
    cbank_trace::write(&mut empty, Vec::<Event>::new()).unwrap();
    for (bytes, cause) in [
        (&b""[..], "it is not a trace"),
        (b"#include <cstdio>\nint main() {}", "it is not a trace"),
        (
            &newer,
            "it has format version 3, and this cbank reads versions up to 2",
        ),
        (&empty, "never attached"),
    ] {
        let (status, out, errors) = replay(bytes, "");
        assert_eq!((status, &*out), (2, ""));
        assert_has(&errors, &["cannot replay run.trace", cause]);
    }
}
