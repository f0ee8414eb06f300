//! The report for programs. `docs/check.md` describes each field, and they are kept stable.

use serde_json::{Value, json};

use crate::{Finding, Report};

impl Report {
    /// The report for programs.
    pub fn to_json(&self) -> String {
        let unchecked = (self.unchecked.iter())
            .map(|it| json!({"input": it.input, "reason": it.reason, "help": it.fix}));
        let mut json = json!({
            "findings": Value::from_iter(self.findings().iter().map(finding)),
            "unchecked": Value::from_iter(unchecked),
            "baselined": self.baselined,
        });
        if let Some(run) = self.run() {
            json["run"] = json!(run);
        }
        if let Some(coverage) = &self.coverage {
            json["kernels"] = coverage.to_json();
        }
        super::pretty(&json)
    }
}

fn finding(finding: &Finding) -> Value {
    let (file, line) = finding.location();
    let labels = finding.labels.iter().map(|label| {
        let position = &label.position;
        json!({"file": position.file, "line": position.line, "ptx": position.ptx, "text": label.text})
    });
    let mut json = json!({
        "rule": finding.rule.name(),
        "severity": finding.severity,
        "kernel": finding.kernel,
        "table": finding.table,
        "parameter": finding.parameter,
        "instances": finding.instances,
        "machine_code": finding.is_from_machine_code,
        "addresses": finding.addresses,
        "file": file,
        "line": line,
        "input": finding.input,
        "message": finding.message,
        "cycles": finding.cycles.map(f64::round),
        "count": finding.count,
        "labels": Value::from_iter(labels),
        "notes": finding.notes,
        "help": finding.fixes,
    });
    if let Some(share) = finding.time_share {
        json["time_share"] = json!(share);
    }
    json
}
