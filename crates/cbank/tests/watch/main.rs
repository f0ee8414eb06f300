//! `cbank watch`, as a user runs it.

mod cases;
mod gpu;
mod machine_code;
mod process;
mod recorder;
mod replay;
mod variants;
#[path = "../workshop/mod.rs"]
mod workshop;

use std::process::{Command, Output};

use serde_json::Value;
use workshop::Workshop;

impl Workshop {
    fn watch(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_cbank"), &format!("watch {arguments}"))
    }
}

/// The exit status, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [out, errors] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    (status.code().unwrap(), out, errors)
}

/// Each finding of a JSON report as its severity, rule, symbol and kernel, and then
/// `unchecked` for each gap.
#[track_caller]
fn brief(json: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(json).unwrap_or_else(|_| panic!("{json}"));
    let list = |field: &str| report[field].as_array().unwrap().iter();
    let line = |finding: &Value| {
        let fields = ["severity", "rule", "table", "kernel"];
        fields
            .map(|field| finding[field].as_str().unwrap_or("-"))
            .join(" ")
    };
    let gaps = list("unchecked").map(|_| "unchecked".to_owned());
    list("findings").map(line).chain(gaps).collect()
}
