//! What every verb owes a shell and a terminal.

use std::io;

use serde_json::Value;

use crate::workshop::{Workshop, assert_has};

/// From `--help`, so that a new verb is tested too.
fn verbs(workshop: &Workshop) -> Vec<String> {
    let help = workshop.says("cbank --help", 0);
    let lines = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    let verbs = Vec::from_iter(names.filter(|&name| name != "help").map(String::from));
    assert!(verbs.len() >= 9, "{help}");
    verbs
}

#[test]
fn every_verb_has_an_example() {
    let workshop = Workshop::new();
    for verb in verbs(&workshop) {
        let help = workshop.says(&format!("cbank {verb} --help"), 0);
        assert_has(&help, &["\nExample", &format!("cbank {verb}")]);
    }
}

#[test]
fn completions_know_every_verb() {
    let workshop = Workshop::new();
    let complete = |words: &str| {
        let line = format!(
            "source <(cbank completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _cbank cbank \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; printf '%s\\n' \"${{COMPREPLY[@]}}\""
        );
        workshop.says(&line, 0)
    };
    assert_eq!(complete("cbank check --write"), "--write-baseline\n");
    let offered = complete("cbank ''");
    let scripts = ["zsh", "fish"].map(|it| workshop.says(&format!("cbank completions {it}"), 0));
    for verb in verbs(&workshop) {
        assert!(offered.lines().any(|line| line == verb), "{offered}");
        assert!(scripts.iter().all(|script| script.contains(&verb)));
    }
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let workshop = Workshop::with_example();
    let jobs = [
        ("optimize substitute.ptx -o -", 0),
        ("optimize gone.ptx", 2),
        ("check substitute.ptx", 1),
        ("check substitute.ptx --format sarif", 1),
        ("inspect substitute.ptx", 0),
        ("inspect substitute.ptx --format json", 0),
        ("nvcc --log debug -ptx substitute.cu -o k.ptx", 0),
        ("cost random", 0),
        ("explain divergent-read", 0),
        ("tune --build false --run true", 2),
        ("completions bash", 0),
    ];
    let helps = verbs(&workshop)
        .into_iter()
        .map(|verb| (verb + " --help", 0));
    for (arguments, status) in helps.chain(jobs.map(|(job, status)| (job.into(), status))) {
        let (_, closed) = io::pipe().unwrap();
        let mut command = workshop.shell(&format!("cbank {arguments}"));
        command.stderr(closed.try_clone().unwrap()).stdout(closed);
        assert_eq!(
            command.status().unwrap().code(),
            Some(status),
            "{arguments}"
        );
    }
    assert!(workshop.temporary_files().is_empty());
}

#[test]
fn names_from_an_input_stay_plain_text() {
    const NAME: &str = "a\u{1b}[31m\u{9b}\u{202e}\n<b>{0}";
    let workshop = Workshop::with_example();
    let path = format!("in/{NAME}.ptx");
    workshop.write(&path, workshop.read("substitute.ptx"));
    workshop.write(&format!("broken/{NAME}.ptx"), NAME);
    workshop.write(
        &format!("source/{NAME}.cu").replace('\n', ""),
        workshop.read("substitute.cu"),
    );
    workshop.copy("crates/cbank-model/profiles/sm_90.json", "profile.json");
    let mut profile: Value = serde_json::from_str(&workshop.read("profile.json")).unwrap();
    profile["device"] = NAME.into();
    workshop.write("profile.json", profile.to_string());

    for (arguments, status) in [
        ("check in", 1),
        ("check source", 1),
        ("check broken", 2),
        ("inspect in", 0),
        ("optimize broken/*", 2),
        ("nvcc -ptx source/* -o k.ptx", 0),
        ("cost --file broken/*", 2),
        ("cost tid --profile profile.json", 0),
    ] {
        let text = workshop.says(&format!("cbank {arguments}"), status);
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
        assert_has(&text, &["[31m", "<b>{0}"]);
    }
    let json = |arguments, status| -> Value {
        serde_json::from_str(&workshop.says(&format!("cbank {arguments}"), status)).unwrap()
    };
    assert_eq!(
        json("cost tid --profile profile.json --format json", 0)["device"],
        NAME
    );
    for (arguments, status) in [
        ("check in --format json", 1),
        ("inspect in --format json", 0),
    ] {
        assert_has(
            &json(arguments, status).to_string(),
            &[&Value::from(&*path).to_string()],
        );
    }
    let sarif = json("check in --format sarif", 1);
    let place = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        place["artifactLocation"]["uri"],
        "in/a%1B%5B31m%C2%9B%E2%80%AE%0A%3Cb%3E%7B0%7D.ptx"
    );
}

#[test]
fn a_source_whose_name_a_shell_would_expand_never_reaches_nvcc() {
    let workshop = Workshop::with_example();
    workshop.write("$(touch ran).cu", workshop.read("substitute.cu"));
    for verb in ["optimize", "check", "inspect"] {
        assert_has(
            &workshop.says(&format!("cbank {verb} *ran*.cu"), 2),
            &["through a shell"],
        );
    }
    assert!(!workshop.path("ran").exists());
}
