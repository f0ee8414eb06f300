//! `cbank inspect`, as a user runs it.

mod workshop;

use std::fs;
use std::process::{Command, Output, Stdio};

use cbank_testkit::{run, stdout_of};
use serde_json::{Value, json};
use workshop::{Workshop, assert_has};

const PTX_HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

impl Workshop {
    fn inspect(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_cbank"), &format!("inspect {arguments}"))
    }

    /// The report, with each run of spaces as one.
    fn text(&self, arguments: &str) -> String {
        let report = stdout_of(&mut self.inspect(arguments));
        report
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn json(&self, arguments: &str) -> Value {
        let report = stdout_of(&mut self.inspect(&format!("--format json {arguments}")));
        serde_json::from_str(&report).unwrap()
    }

    /// What a run that has to fail prints on its standard output and error.
    fn failure(&self, arguments: &str) -> [String; 2] {
        let Output {
            status,
            stdout,
            stderr,
        } = self.inspect(arguments).output().unwrap();
        assert_eq!(status.code(), Some(2), "{arguments}");
        [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    }
}

fn field<'a>(list: &'a Value, name: &str) -> Vec<&'a Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| &item[name])
        .collect()
}

fn many_kernels() -> String {
    let kernels = (0..500).map(|index| format!(".entry step{index}(.param .u32 n) {{ ret; }}\n"));
    format!(
        "{PTX_HEADER}.const .b8 shared_table[100];\n{}",
        kernels.collect::<String>()
    )
}

#[test]
fn a_file_that_overflows_has_its_symbols_ranked() {
    let workshop = Workshop::with_case("bank-overflow");
    workshop.nvcc("-ptx case.cu");
    for input in ["case.ptx", "case.cu -- -arch=sm_90"] {
        let total = "80,064 of 65,536 bytes used, 14,528 over";
        assert_has(
            &workshop.text(input),
            &[total, "40,000 rates", "40,000 links", "64 knobs"],
        );
    }
    assert_eq!(workshop.json("case.ptx")["modules"][0]["over"], 14_528);
}

#[test]
fn objects_that_overflow_together_have_their_symbols_ranked_with_their_files() {
    let workshop = Workshop::with_case("bank-overflow");
    workshop.compile_units("-dc");
    let total = "80,064 of 65,536 bytes used, 14,528 over";
    let ranking = [
        total,
        "40,000 rates 1.o",
        "40,000 links 2.o",
        "64 knobs 1.o",
    ];
    assert_has(&workshop.text("1.o 2.o"), &ranking);

    run(&mut workshop.command("ar", "rc both.a 1.o 2.o"));
    run(&mut workshop.command("ar", "rcT thin.a 1.o 2.o"));
    assert_has(
        &workshop.text("both.a"),
        &[total, "rates both.a(1.o)", "links both.a(2.o)"],
    );
    assert_has(&workshop.text("thin.a"), &ranking);
    let link = &workshop.json("1.o 2.o")["links"][0];
    assert_eq!(
        (&link["used"], &link["over"]),
        (&json!(80_064), &json!(14_528))
    );
}

#[test]
fn objects_that_are_not_relocatable_have_a_bank_each() {
    let workshop = Workshop::with_case("bank-overflow");
    workshop.compile_units("-c");
    assert_eq!(workshop.json("1.o 2.o")["links"], json!([]));
}

#[test]
fn a_constant_from_a_header_is_shown_in_each_module() {
    let workshop = Workshop::with_case("copy-per-file");
    for mode in ["-c", "-dc"] {
        workshop.compile_units(mode);
        workshop.nvcc("1.o 2.o -o program");
        for input in ["program", "1.o 2.o"] {
            let finding = "step_size has 2 separate copies, all zero in each";
            assert_has(
                &workshop.text(input),
                &["4 step_size all zero advance(float*)", finding],
            );
            let copies = &workshop.json(input)["copies"];
            assert_eq!(field(copies, "name"), ["step_size"]);
            assert_eq!(field(&copies[0]["symbols"], "all_zero"), [true, true]);
        }
    }
}

#[test]
fn two_programs_are_not_copies_of_each_other() {
    let workshop = Workshop::with_case("shared-symbol");
    workshop.nvcc("case.cu -o program");
    workshop.nvcc("-shared -Xcompiler=-fPIC case.cu -o library.so");
    assert_has(
        &workshop.text("program library.so"),
        &["program", "taps", "library.so", "taps"],
    );
    assert_eq!(workshop.json("program library.so")["copies"], json!([]));
}

#[test]
fn a_full_bank_has_no_headroom() {
    let report = Workshop::with_case("full-bank").text("case.cu -- -arch=sm_90");
    assert_has(
        &report,
        &[
            "sm_90 cubin, not rewritten by cbank",
            "[################] 65,536 of 65,536 bytes used, no headroom",
            "0x0 65,536 roots all zero stages(double*)",
            "c[0x0][0x210] parameter 0, 8 bytes",
            "Bank 3: __constant__ symbols, 64 KB for each module",
        ],
    );
}

#[test]
fn json_counts_parameters_from_their_base() {
    let workshop = Workshop::with_case("param-on-stack");
    let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_120,code=sm_120";
    run(&mut workshop.command("nvcc", &format!("-fatbin {targets} case.cu -o named.txt")));
    assert_eq!(
        field(&workshop.json("named.txt")["modules"], "arch"),
        ["sm_80", "sm_120"]
    );

    let modules = &workshop.json("named.txt --arch sm_120 --kernel direct")["modules"];
    assert_eq!(field(modules, "arch"), ["sm_120"]);
    let kernels = &modules[0]["kernels"];
    assert_eq!(field(kernels, "name"), ["direct"]);
    assert_eq!(kernels[0]["param_base"], 0x380);
    assert_eq!(field(&kernels[0]["params"], "offset"), [0, 1024, 1032]);
    assert_eq!(field(&kernels[0]["params"], "size"), [1024, 8, 8]);

    assert_has(
        &workshop.failure("named.txt --arch sm_90")[1],
        &["has sm_80, sm_120"],
    );
    assert_has(
        &workshop.failure("named.txt --kernel absent")[1],
        &["no kernel", "absent"],
    );
}

#[test]
fn a_table_from_another_object_is_named() {
    let workshop = Workshop::with_case("extern-table-unknown-size");
    let report = workshop.text("case.cu --sass -- -arch=sm_90 -rdc=true -DUNIT=1");
    assert_has(
        &report,
        &[
            "salts<4> data walk",
            "table is defined in another",
            "offset of table",
        ],
    );
}

#[test]
fn sass_is_explained() {
    let workshop = Workshop::with_case("full-bank");
    workshop.nvcc("-cubin case.cu");
    let report = workshop.text("case.cubin --sass");
    assert_has(
        &report,
        &[
            "SASS of stages(double*)",
            "// fixed load: initial stack pointer",
        ],
    );
    for note in [
        "c[0x0][0x210] ; // fixed load: parameter 0",
        "// indexed load: roots",
        "// immediate",
    ] {
        assert_has(&report, &[note]);
    }
    let lines = &workshop.json("case.cubin --sass")["modules"][0]["sass"][0]["lines"];
    assert_eq!(
        field(&lines[0]["constants"], "meaning"),
        ["initial stack pointer"]
    );
}

#[test]
fn a_cubin_without_ptx_admits_to_unknown_readers() {
    let workshop = Workshop::with_case("bank-overflow");
    workshop.nvcc("-cubin -DUNIT=1 case.cu");
    assert_has(
        &workshop.text("case.cubin"),
        &["rates all zero unknown", "knobs all zero react"],
    );
}

#[test]
fn many_kernels_are_summarised_unless_asked_for() {
    let workshop = Workshop::new();
    workshop.write("many.ptx", many_kernels());
    let summary = workshop.text("many.ptx");
    assert_has(
        &summary,
        &["1 module, 500 kernels", "100 shared_table", "--kernel"],
    );
    assert!(summary.lines().count() < 20, "{summary}");
    assert_eq!(
        workshop
            .text("many.ptx --all")
            .matches("Kernel step")
            .count(),
        500
    );
    assert_eq!(
        workshop
            .text("many.ptx --kernel step49")
            .matches("Kernel step")
            .count(),
        11
    );
    assert_eq!(
        field(&workshop.json("many.ptx")["modules"][0]["kernels"], "name").len(),
        500
    );
}

#[test]
fn a_rewritten_module_says_so() {
    let workshop = Workshop::new();
    workshop.write(
        "marked.ptx",
        format!("{PTX_HEADER}.global .u8 __cbank_rewritten;"),
    );
    assert_has(&workshop.text("marked.ptx"), &["PTX, rewritten by cbank"]);
}

#[test]
fn a_bad_file_is_named_with_its_cause() {
    let workshop = Workshop::new();
    workshop.write("notes.txt", "some words");
    workshop.write("cut.ptx", format!("{PTX_HEADER}.entry open() {{ ret;"));
    workshop.write("broken.cu", "__global__ void broken( {");
    workshop.write("$HOME.cu", "");
    workshop.write("empty/notes.txt", "");
    for (name, cause) in [
        ("notes.txt", "no CUDA device code"),
        ("cut.ptx", "truncated or corrupt PTX"),
        ("broken.cu", "nvcc could not compile it"),
        ("$HOME.cu", "through a shell"),
        ("empty", "no file with CUDA device code"),
        ("absent.o", "No such file"),
    ] {
        assert_has(
            &workshop.failure(name)[1],
            &[&format!("error: {name}: "), cause],
        );
    }
}

#[test]
fn the_other_files_of_a_folder_are_still_reported() {
    let workshop = Workshop::new();
    workshop.write("build/Makefile", "all:");
    workshop.write(
        "build/deep/good.ptx",
        format!("{PTX_HEADER}.const .f32 taps[3];"),
    );
    std::os::unix::fs::symlink("deep/good.ptx", workshop.0.path().join("build/link")).unwrap();
    std::os::unix::fs::symlink("..", workshop.0.path().join("build/up")).unwrap();
    assert_eq!(
        field(&workshop.json("build")["modules"], "file"),
        ["build/deep/good.ptx"]
    );

    workshop.write("build/cut.o", b"\x7fELF\x02\x01\x01");
    workshop.write("build/junk.cubin", "junk");
    let [report, errors] = workshop.failure("build");
    assert_has(&report, &["build/deep/good.ptx", "taps"]);
    assert_has(
        &errors,
        &[
            "cut.o: truncated or corrupt",
            "junk.cubin: no CUDA",
            "skipped 1 file",
        ],
    );
}

#[test]
fn names_cannot_control_the_terminal() {
    let workshop = Workshop::with_case("shared-symbol");
    workshop.nvcc("-cubin case.cu");
    let mut cubin = fs::read(workshop.0.path().join("case.cubin")).unwrap();
    while let Some(at) = cubin
        .windows(4)
        .position(|bytes| bytes == b"taps" || bytes == b"filt")
    {
        cubin[at..at + 4].copy_from_slice(b"\x1b[2J");
    }
    workshop.write("in/\x07good\r.cubin", cubin);
    workshop.write("in/\x07bad\r.cubin", "junk");
    let [report, errors] = workshop.failure("in");
    assert_has(&report, &[r"\u{7}good\r", r"\u{1b}[2J"]);
    assert_has(&errors, &[r"\u{7}bad\r"]);
    assert!(!(report + &errors).contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let workshop = Workshop::new();
    workshop.write("many.ptx", many_kernels());
    for arguments in ["many.ptx --all", "many.ptx --format json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = run(workshop.inspect(arguments).stdout(Stdio::from(writer)));
        assert!(output.stderr.is_empty());
    }
}

#[test]
fn binaries_need_no_toolkit() {
    let workshop = Workshop::with_case("shared-symbol");
    workshop.nvcc("-c case.cu");
    assert_has(
        &stdout_of(workshop.inspect("case.o").env_clear()),
        &["taps"],
    );
}

#[test]
fn help_has_examples() {
    assert_has(
        &Workshop::new().text("--help"),
        &["Examples:", "cbank inspect a.o b.o"],
    );
}
