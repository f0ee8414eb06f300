//! `--baseline` and `--write-baseline`.

use std::fs;

use crate::workshop::assert_has;
use crate::{LOOKUP, Workshop};

const CHECK: &str = "check case.ptx --baseline known.json";

/// A folder with `LOOKUP`'s baseline, and the baseline's text.
fn accepted(flags: &str) -> (Workshop, String) {
    let workshop = Workshop::with_source(LOOKUP);
    workshop.nvcc(flags);
    assert_eq!(
        workshop.cbank(&format!("{CHECK} --write-baseline")).status,
        0
    );
    let text = fs::read_to_string(workshop.0.path().join("known.json")).unwrap();
    (workshop, text)
}

#[test]
fn only_new_reads_fail() {
    for flags in ["-ptx case.cu", "-ptx -lineinfo case.cu"] {
        let (workshop, text) = accepted(flags);
        insta::allow_duplicates!(insta::assert_snapshot!(text));
        for (source, status, says) in [
            (
                format!("\n\n__global__ void other() {{}}\n{LOOKUP}"),
                0,
                "no new findings, 1 in the baseline",
            ),
            (
                LOOKUP.replace("]];", "]];\n  x[99] = table[threadIdx.x];"),
                1,
                "accepts 1 of these",
            ),
            (
                LOOKUP.replace("]];", "]] + table[threadIdx.x];"),
                1,
                "there are now 2",
            ),
            (LOOKUP.replace("table", "levels"), 1, "`levels`"),
        ] {
            workshop.write("case.cu", source);
            workshop.nvcc(flags);
            let run = workshop.cbank(CHECK);
            assert_eq!(run.status, status, "{}", run.out);
            assert_has(&run.out, &[says]);
        }
    }
}

#[test]
fn a_saved_file_reads_the_same_or_names_its_fault() {
    let (workshop, text) = accepted("-ptx case.cu");
    workshop.write(
        "known.json",
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    );
    assert_eq!(workshop.cbank(CHECK).status, 0);
    assert_eq!(
        workshop
            .cbank(&format!("{CHECK} --allow divergent-read"))
            .out,
        "no findings\n1 kernel checked, 0 not checked.\n"
    );
    workshop.write("known.json", text.replace("lookup", "lokup"));
    assert_has(
        &workshop.cbank(CHECK).out,
        &[
            "1 warning",
            "The baseline has 1 finding that this run does not",
        ],
    );
    workshop.write("known.json", text.replace("warning", "note"));
    assert_eq!(
        workshop.cbank(CHECK).status,
        1,
        "a note that became a warning is new"
    );

    let utf16 = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (contents, cause) in [
        (br#"{"version": 2}"#.to_vec(), "format version 2"),
        (
            text.replace("count", "cuont").into_bytes(),
            "missing field `count`",
        ),
        (text.as_bytes()[..40].to_vec(), "EOF while parsing"),
        (utf16, "UTF-8"),
    ] {
        workshop.write("known.json", contents);
        let run = workshop.cbank(CHECK);
        assert_eq!(run.status, 2);
        assert_has(&run.errors, &["known.json", cause]);
    }
}

#[test]
fn a_failed_run_leaves_the_baseline_as_it_was() {
    let (workshop, text) = accepted("-ptx case.cu");
    assert_eq!(
        workshop
            .cbank("check lost.ptx --baseline known.json --write-baseline")
            .status,
        2
    );
    assert_eq!(
        fs::read_to_string(workshop.0.path().join("known.json")).unwrap(),
        text
    );
}
