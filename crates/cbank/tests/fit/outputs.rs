//! No output destroys an input, a file of another kind, or what a stream already holds.

use crate::workshop::{Workshop, assert_has};

const PROFILE: &str = "crates/cbank-model/profiles/sm_90.json";
const TRACE: &str = "crates/cbank/tests/watch/traces/shared-symbol-fixed.trace";

fn project() -> Workshop {
    let workshop = Workshop::with_example();
    let source = workshop.read("substitute.cu");
    workshop.write("substitute.cu", format!("#include \"my keys.h\"\n{source}"));
    workshop.write("my keys.h", "// Keys.\n");
    workshop.write("flags", "-arch=sm_90\n");
    workshop.write("warps.csv", "0,4,8\n");
    workshop.write("cupti/libcupti.so.13", "");
    workshop.copy("examples/substitute.toml", "cbank.toml");
    workshop.copy("examples/substitute.ptx", "folder/inner.ptx");
    workshop.copy(PROFILE, "profile.json");
    workshop.copy(TRACE, "run.trace");
    workshop.install("app", "touch ran");
    workshop
}

/// Runs a command in which `OUT` stands for `file`, under each of its spellings.
#[track_caller]
fn assert_refused(workshop: &Workshop, command: &str, file: &str) {
    let contents = || std::fs::read(workshop.path(file)).unwrap();
    let before = contents();
    workshop.says(&format!("ln -f '{file}' hard && ln -sf '{file}' soft"), 0);
    for spelling in [&format!("'bin/../{file}'"), "hard", "soft"] {
        let line = format!(
            "CBANK_CUPTI=cupti cbank {}",
            command.replace("OUT", spelling)
        );
        assert_has(&workshop.says(&format!("! {line}"), 0), &["refusing to"]);
        assert_eq!(contents(), before, "{line}");
    }
    assert!(!workshop.path("ran").exists(), "{command}");
}

#[test]
fn an_output_that_is_an_input_is_refused() {
    let workshop = project();
    for (command, file) in [
        ("optimize substitute.cu -o OUT", "substitute.cu"),
        ("optimize substitute.cu -o OUT", "my keys.h"),
        ("optimize substitute.cu -o OUT -- -optf flags", "flags"),
        ("optimize substitute.ptx -o OUT", "cbank.toml"),
        (
            "optimize substitute.ptx --profile profile.json -o OUT",
            "profile.json",
        ),
        ("optimize substitute.ptx -o - >> OUT", "substitute.ptx"),
        (
            "optimize substitute.ptx -o /dev/fd/7 7>> OUT",
            "substitute.ptx",
        ),
        ("nvcc -ptx substitute.cu -o OUT", "substitute.cu"),
        ("watch --replay run.trace -o OUT", "run.trace"),
        ("watch --replay run.trace >> OUT", "run.trace"),
        ("watch -o OUT -- app", "bin/app"),
        ("watch -o OUT -- app --data=warps.csv", "warps.csv"),
        ("watch -o OUT -- app < warps.csv", "warps.csv"),
        ("watch --save OUT -- app run.trace", "run.trace"),
        ("watch --save OUT -o run.trace -- app", "run.trace"),
        (
            "check substitute.ptx --baseline OUT --write-baseline",
            "substitute.ptx",
        ),
        (
            "check folder --baseline OUT --write-baseline",
            "folder/inner.ptx",
        ),
        ("check substitute.ptx >> OUT", "cbank.toml"),
        ("inspect folder >> OUT", "folder/inner.ptx"),
        ("cost warps.csv >> OUT", "warps.csv"),
    ] {
        assert_refused(&workshop, command, file);
    }
    let text = workshop.says("cbank watch --save new -o ./new -- app", 2);
    assert_has(&text, &["the same file"]);
}

#[test]
fn a_file_of_another_kind_is_never_replaced() {
    let workshop = project();
    for command in [
        "check substitute.ptx --baseline OUT --write-baseline",
        "watch --save OUT -- app",
    ] {
        assert_refused(&workshop, command, "profile.json");
    }
    workshop.says("cbank tune --plan profile.json --build app --run app", 2);
    assert!(!workshop.path("ran").exists());
    for (name, flags) in [
        ("profile.json", ""),
        ("measurements.json", ""),
        ("report.html", ""),
        ("validation.json", "--validate"),
    ] {
        workshop.write(&format!("in-{name}/{name}"), "{\"mine\": 1}");
        let text = workshop.says(&format!("cbank bench -o in-{name} {flags}"), 2);
        assert_has(&text, &["refusing to replace", name]);
    }
}

#[test]
fn a_file_of_the_same_kind_or_an_empty_one_is_replaced() {
    let workshop = project();
    let record = "cbank check folder --baseline folder/accepted --write-baseline";
    workshop.says(&format!("touch folder/accepted && {record} && {record}"), 0);
    workshop.says("cbank optimize substitute.ptx -o substitute.ptx", 0);
    assert_has(&workshop.read("substitute.ptx"), &["__cbank_rewritten"]);

    let measurements = include_str!("../../../cbank-bench/recorded/h200/measurements.json");
    let run: cbank_bench::Measurements = serde_json::from_str(measurements).unwrap();
    workshop.write("measurements.json", measurements);
    workshop.write("report.html", run.report().to_html());
    let text = workshop.says("CUDA_VISIBLE_DEVICES= cbank bench -o .", 2);
    assert_has(&text, &["needs an NVIDIA GPU"]);
}

#[test]
fn a_stream_is_appended_to() {
    let workshop = project();
    let ptx = workshop.says("cbank optimize substitute.ptx -o - 2> /dev/null", 0);
    workshop.says("ln -s /dev/stdout link && mkfifo pipe", 0);
    for line in [
        "echo before > log; WRITE /dev/stdout >> log; echo after >> log",
        "{ echo before; WRITE link; echo after; } > log",
        "{ echo before >&5; WRITE /dev/fd/5; echo after >&5; } 5> log",
        "echo before > log; WRITE /proc/self/fd/5 5<> log; echo after >> log",
        "echo before > log; cat pipe >> log & WRITE pipe; wait; test -p pipe && echo after >> log",
    ] {
        workshop.says(
            &line.replace("WRITE", "cbank optimize substitute.ptx -o"),
            0,
        );
        assert_eq!(
            workshop.read("log"),
            format!("before\n{ptx}after\n"),
            "{line}"
        );
    }
    for command in [
        "watch --replay run.trace -o /dev/stdout",
        "check substitute.ptx --baseline /dev/stdout --write-baseline",
        "nvcc -ptx substitute.cu -o /dev/stdout",
    ] {
        workshop.says(&format!("echo before > log; cbank {command} >> log"), 0);
        let log = workshop.read("log");
        assert!(
            log.starts_with("before\n") && log.len() > 50,
            "{command}: {log}"
        );
    }
    for closed in 3..6 {
        let line = format!("cbank optimize substitute.ptx -o /dev/fd/{closed} {closed}>&-");
        assert_has(&workshop.says(&line, 2), &["cannot write"]);
    }
}

#[test]
fn modes_and_links_are_kept() {
    let workshop = project();
    let line = "umask 027; echo > old; chmod 664 old; ln -s old link; ln -s made dangling
        for out in link dangling new; do cbank optimize substitute.ptx -o $out > /dev/null || exit; done
        cmp old new && cmp made new && stat -c '%n %a' old made new && readlink link dangling";
    assert_eq!(
        workshop.says(line, 0),
        "old 664\nmade 640\nnew 640\nold\nmade\n"
    );
}
