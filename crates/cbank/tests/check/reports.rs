//! What a report says first, and what it may say at all.

use std::process::Command;

use cbank_testkit::stdout_of;
use serde_json::Value;

use crate::workshop::assert_has;
use crate::{LOOKUP, SOURCE, Workshop};

#[test]
fn what_is_said_of_the_optimizer_is_true() {
    let workshop = Workshop::with_case("check/says-it-stays");
    workshop.nvcc("-c case.cu");
    let moves = workshop
        .cbank("nvcc -arch=sm_90 -c case.cu -o moved.o")
        .errors
        .contains("moved 1 read");
    assert!(
        !workshop
            .cbank("check case.o")
            .out
            .contains("leaves it in the bank")
    );
    let of_source = workshop.cbank(&format!("check {SOURCE}")).out;
    assert_eq!(
        [
            of_source.contains("which serves it"),
            of_source.contains("leaves it")
        ],
        [moves, !moves]
    );
}

#[test]
fn an_indexed_parameter_is_data_and_has_its_name() {
    let workshop = Workshop::with_case("check/blames-a-call");
    let report = workshop.cbank(&format!("check {SOURCE}")).out;
    assert!(
        !report.contains("from a call") && report.contains("parameter 0 (`p`)"),
        "{report}"
    );
    let mut found = workshop.brief(SOURCE, "table parameter");
    found.sort();
    assert_eq!(found, ["parameter 0 p", "radius null"]);
}

#[test]
fn a_templates_instances_are_one_finding_and_each_is_in_the_baseline() {
    let long = "a".repeat(300);
    let source = |instances: usize| {
        let launches = String::from_iter(
            (0..instances).map(|it| format!("lookup<{long}, {it}><<<1, 1>>>(0);")),
        );
        let template = LOOKUP.replace("__global__", "template <class, int> __global__");
        format!("struct {long}; {template} void launch() {{ {launches} }}")
    };
    let workshop = Workshop::with_source(&source(3));
    workshop.nvcc("-c case.cu");
    let text = workshop.cbank("check case.o").out;
    assert_has(
        &text,
        &[
            "in `lookup<...>` (3 instances)",
            "1 warning",
            "3 kernels checked",
        ],
    );
    assert!(!text.contains(&long));
    let findings = workshop.findings("case.o");
    assert_eq!(
        (
            findings.len(),
            findings[0]["instances"].as_array().unwrap().len()
        ),
        (1, 3)
    );
    assert!(findings[0]["kernel"].as_str().unwrap().contains(&long));

    assert_eq!(
        workshop
            .cbank("check case.o --baseline b.json --write-baseline")
            .status,
        0
    );
    workshop.write("case.cu", source(4));
    workshop.nvcc("-c case.cu");
    assert_eq!(
        workshop.brief("case.o --baseline b.json", "instances"),
        [format!("[void lookup<{long}, 3>(int*)]")]
    );
}

#[test]
fn a_long_report_opens_with_counts_and_the_ten_costliest() {
    let kernel = |it| {
        format!(
            "__constant__ int t{it}[{it} * 64 + 600]; __global__ void k{it}(int *x) {{ *x = t{it}[x[threadIdx.x]]; }}\n"
        )
    };
    let workshop = Workshop::with_source(&String::from_iter((0..12).map(kernel)));
    workshop.nvcc("-c case.cu");
    let (short, whole) = (
        workshop.cbank("check case.o").out,
        workshop.cbank("check case.o --all").out,
    );
    assert!(
        short.starts_with("12 findings:\n")
            && short.ends_with("12 kernels checked, 0 not checked.\n")
    );
    assert_has(
        &short,
        &[
            "12  divergent-read",
            "The 10 costliest",
            "`k11`",
            "`k2`",
            "`--all` shows the other 2",
        ],
    );
    assert_eq!(
        [&short, &whole].map(|it| it.matches("warning[").count()),
        [10, 12]
    );
    assert_eq!(workshop.findings("case.o").len(), 12);
}

/// The schema of SARIF 2.1.0, from a crate that ships it.
fn sarif_schema() -> Value {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata: Value =
        serde_json::from_str(&stdout_of(cargo.args(["metadata", "--format-version=1"]))).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "serde-sarif");
    let manifest = std::path::Path::new(package.unwrap()["manifest_path"].as_str().unwrap());
    serde_json::from_slice(&std::fs::read(manifest.with_file_name("src/schema.json")).unwrap())
        .unwrap()
}

#[test]
fn sarif_follows_its_schema_and_has_what_code_scanning_needs() {
    let workshop = Workshop::with_source(LOOKUP);
    workshop.nvcc("-cubin case.cu");
    workshop.nvcc("-G -c case.cu");
    let mut log = workshop
        .cbank(&format!("check --format sarif case.cubin case.o {SOURCE}"))
        .json();
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    compiler.add_resource("sarif.json", sarif_schema()).unwrap();
    let schema = compiler.compile("sarif.json", &mut schemas).unwrap();
    schemas
        .validate(&log, schema)
        .unwrap_or_else(|error| panic!("{error:#}"));

    let run = &log["runs"][0];
    for rule in run["tool"]["driver"]["rules"].as_array().unwrap() {
        assert!(
            (100..=1024).contains(&rule["fullDescription"]["text"].as_str().unwrap().len()),
            "{rule}"
        );
    }
    assert_eq!(run["results"].as_array().unwrap().len(), 3);
    for result in run["results"].as_array().unwrap() {
        let region = &result["locations"][0]["physicalLocation"]["region"];
        assert!(
            ["startLine", "startColumn", "endLine", "endColumn"]
                .iter()
                .all(|it| region[it].is_u64())
        );
    }
    log["runs"][0]["results"][0]["level"] = "grave".into();
    assert!(schemas.validate(&log, schema).is_err());
}
