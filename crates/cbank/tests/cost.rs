//! `cbank cost`, and the profiles that it shares with the other verbs.

use std::fs;
use std::process::Command;

use cbank_model::Profile;
use cbank_testkit::{repository_path, stdout_of};
use serde_json::Value;

fn cbank(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
    command.env_clear().args(arguments);
    command
}

fn cost(arguments: &[&str]) -> Value {
    serde_json::from_str(&stdout_of(
        cbank(&["cost", "--format", "json"]).args(arguments),
    ))
    .unwrap()
}

/// One whole number from each warp, by its JSON pointer.
fn each(answer: &Value, pointer: &str) -> Vec<u64> {
    let warps = answer["warps"].as_array().unwrap().iter();
    warps
        .map(|warp| warp.pointer(pointer).unwrap().as_u64().unwrap())
        .collect()
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

const TWO_BLOCKS: [&str; 5] = [
    "32@0xFF20",
    "24@0xFF20,8@0xFF21",
    "/",
    "32@0xFF22",
    "26@0xFF22,6@0xFF23",
];

#[test]
fn a_pass_serves_one_address() {
    let warps = [
        "24@0xFF20,8@0xFF24",
        "12 @ 0, 4 @ 4",
        "tid % 4",
        "tid >> 5",
        "lane * 2 + 1 & 6",
        "0 4 4 8",
        "0x40",
    ];
    assert_eq!(each(&cost(&warps), "/passes"), [2, 2, 4, 1, 4, 3, 1]);
    assert_eq!(each(&cost(&warps), "/lanes"), [32, 16, 32, 32, 32, 4, 32]);
    assert_eq!(each(&cost(&["tid % 4", "--width", "16"]), "/passes"), [8]);
    assert_eq!(each(&cost(&["tid", "tid * 16"]), "/lines"), [2, 32]);
    assert!(each(&cost(&["random"]), "/passes")[0] > 24);
}

#[test]
fn shared_memory_conflicts_by_bank_and_a_banked_copy_does_not() {
    let answer = cost(&["tid", "lane * 2", "lane % 4 * 32", "8"]);
    assert_eq!(each(&answer, "/placements/shared/passes"), [1, 2, 4, 1]);
    assert_eq!(each(&answer, "/placements/banked/passes"), [1, 1, 1, 1]);
}

#[test]
fn the_first_warp_on_each_sm_pays_for_the_miss() {
    let apart = cost(&TWO_BLOCKS);
    assert_eq!(
        (each(&apart, "/block"), each(&apart, "/passes")),
        (vec![0, 0, 1, 1], vec![1, 2, 1, 2])
    );
    assert_eq!(each(&apart, "/placements/constant/new_lines"), [1, 0, 1, 0]);
    assert_eq!(apart["width"], 1);
    let together = cost(&[&TWO_BLOCKS[..], &["--one-sm"]].concat());
    assert_eq!(
        each(&together, "/placements/constant/new_lines"),
        [1, 0, 0, 0]
    );

    let profile = Profile::hopper();
    let second = &apart["warps"][1]["placements"]["constant"];
    assert_eq!(
        second["cold_cycles"],
        profile.constant_latency_cycles + profile.constant_pass_latency_cycles
    );
}

#[test]
fn a_copy_is_best_only_when_enough_reads_repay_it() {
    for (arguments, best) in [
        (&["32@0"][..], "constant"),
        (&["random"], "global"),
        (&["random", "--reads", "10000"], "banked"),
        (
            &["random", "--reads", "10000", "--table", "16384"],
            "shared",
        ),
        (
            &["random", "--reads", "10000", "--table", "65536"],
            "global",
        ),
    ] {
        assert_eq!(cost(arguments)["best"], best, "{arguments:?}");
    }
}

#[test]
fn a_file_gives_the_same_answer_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("two blocks.txt");
    for text in [
        "32@0xFF20\n24@0xFF20,8@0xFF21\n\n32@0xFF22\n26@0xFF22,6@0xFF23\n",
        "32@0xFF20\r24@0xFF20,8@0xFF21\r\r32@0xFF22\r26@0xFF22,6@0xFF23\r",
        "\u{feff}# caf\u{e9}\r\nBlock A:\r\n32@0xff20 # all\r\n# more\r\n24@65312; 8@65313,\r\n,,\r\nblock 2\r\n\t0xFF22\r\n26@0XFF22\t6@0xFF23",
    ] {
        fs::write(&path, text).unwrap();
        let path = path.to_str().unwrap();
        assert_eq!(cost(&[path]), cost(&TWO_BLOCKS));
        assert_eq!(cost(&["--file", path]), cost(&TWO_BLOCKS));
    }
    fs::write(&path, "32@0\n40@0\n").unwrap();
    assert!(
        refusal(cbank(&["cost"]).arg(&path))
            .contains("two blocks.txt:2: a warp has from 1 to 32 lanes")
    );
}

#[test]
fn bad_input_gets_its_cause() {
    let deep = "(".repeat(100);
    for (arguments, cause) in [
        (&["24@0,9@4"][..], "32 lanes"),
        (&["4@x"], "LANES@ADDRESS"),
        (&["0,#DIV/0!,8"], "`#DIV/0!`"),
        (&["1@0x10000"], "outside the 64 KB"),
        (&["2@1", "--width", "4"], "not aligned"),
        (&["tid", "--table", "64"], "cover 128 bytes"),
        (&["tid % 0"], "no value"),
        (&["tid - 1"], "index -1"),
        (&["thread"], "`thread`"),
        (&["tid 4"], "operator"),
        (&[&deep], "nest"),
        (&["/"], "no warp"),
    ] {
        let message = refusal(cbank(&["cost"]).args(arguments));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn another_architectures_figures_are_marked_as_estimates() {
    assert_eq!(cost(&["tid"])["estimate"], false);
    assert!(stdout_of(&mut cbank(&["cost", "tid", "--arch", "sm_80"])).contains("ESTIMATES"));
}

#[test]
fn every_verb_follows_the_profile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile.json");
    let mut free_passes = Profile::hopper().clone();
    free_passes.constant_pass_cycles = 0.001;
    fs::write(&path, free_passes.to_json()).unwrap();
    let example = repository_path("examples/substitute.ptx");
    let example = example.to_str().unwrap();
    let with_profile = |arguments: &[&str]| stdout_of(cbank(arguments).env("CBANK_PROFILE", &path));
    assert!(with_profile(&["cost", "tid"]).ends_with("best: constant\n"));
    assert!(with_profile(&["optimize", example]).contains("4 constant"));
    assert!(with_profile(&["check", example]).starts_with("note"));

    let mut nvcc = cbank(&[
        "nvcc",
        "--profile",
        path.to_str().unwrap(),
        "-ptx",
        "-o",
        "-",
    ]);
    nvcc.env("PATH", cbank_testkit::path_with_toolkit())
        .arg(repository_path("examples/substitute.cu"));
    assert!(!stdout_of(&mut nvcc).contains("cvta.const"));

    fs::write(&path, "{}").unwrap();
    for arguments in [
        &["cost", "tid"][..],
        &["optimize", example],
        &["check", example],
        &["nvcc", "--version"],
    ] {
        assert!(
            refusal(cbank(arguments).env("CBANK_PROFILE", &path))
                .contains("profile.json as a profile")
        );
    }
}

#[test]
fn the_docs_show_what_the_commands_print() {
    let page = fs::read_to_string(repository_path("docs/cost.md")).unwrap();
    let examples: Vec<&str> = page.split("```console\n$ cbank ").skip(1).collect();
    assert_eq!(examples.len(), 2);
    for example in examples {
        let (command, rest) = example.split_once('\n').unwrap();
        let printed = stdout_of(&mut cbank(&command.split(' ').collect::<Vec<_>>()));
        assert_eq!(rest.split_once("```").unwrap().0, printed);
    }
}
