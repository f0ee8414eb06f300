//! The report as SARIF 2.1.0.

use cbank_text::plain;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{Finding, Report, Rule};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

impl Report {
    /// The report as SARIF 2.1.0, for code-scanning services and editors.
    pub fn to_sarif(&self) -> String {
        let rules = Rule::ALL.iter().map(|rule| {
            json!({
                "id": rule.name(),
                "shortDescription": {"text": rule.summary()},
                "help": {"text": rule.page(), "markdown": rule.page()},
            })
        });
        let notifications = self.unchecked.iter().map(|it| {
            let lines = [format!("not checked: {}", it.reason)].into_iter().chain(it.fix.map(|fix| format!("help: {fix}")));
            json!({"level": "error", "message": message(lines), "locations": [location(&it.input, None)]})
        });
        let mut log = json!({
            "$schema": SCHEMA,
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {
                    "name": "cbank",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": Value::from_iter(rules),
                }},
                "invocations": [{
                    "executionSuccessful": self.is_complete(),
                    "toolExecutionNotifications": Value::from_iter(notifications),
                }],
                "results": Value::from_iter(self.findings().iter().map(result)),
            }],
        });
        if let Some(run) = self.run() {
            log["runs"][0]["properties"] = json!(run);
        }
        super::pretty(&log)
    }
}

fn result(finding: &Finding) -> Value {
    let (file, line) = finding.location();
    let mut place = location(file, line);
    if let Some(kernel) = &finding.kernel {
        place["logicalLocations"] = json!([{"fullyQualifiedName": kernel, "kind": "function"}]);
    }
    let others = finding
        .labels
        .iter()
        .skip(1)
        .filter(|label| finding.can_open(&label.position));
    let related = others.enumerate().map(|(id, label)| {
        let mut place = location(&label.position.file, Some(label.position.line));
        place["id"] = id.into();
        place["message"] = message([label.text.clone()]);
        place
    });
    let lines = [finding.message.clone()]
        .into_iter()
        .chain(finding.labels.first().map(|label| label.text.clone()))
        .chain(finding.notes.iter().map(|note| format!("note: {note}")))
        .chain(finding.fixes.iter().map(|fix| format!("help: {fix}")));
    json!({
        "ruleId": finding.rule.name(),
        "ruleIndex": Rule::ALL.iter().position(|&rule| rule == finding.rule),
        "level": finding.severity,
        "message": message(lines),
        "locations": [place],
        "relatedLocations": Value::from_iter(related),
    })
}

/// In a SARIF message, square brackets make a link and braces a placeholder.
fn message(lines: impl IntoIterator<Item = String>) -> Value {
    let escape = |line: String| {
        let replacements = [
            ("\\", "\\\\"),
            ("[", "\\["),
            ("]", "\\]"),
            ("{", "{{"),
            ("}", "}}"),
        ];
        replacements
            .iter()
            .fold(plain(&line).into_owned(), |text, (from, to)| {
                text.replace(from, to)
            })
    };
    json!({"text": lines.into_iter().map(escape).collect::<Vec<_>>().join("\n")})
}

fn location(file: &str, line: Option<u32>) -> Value {
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(file, ESCAPED_IN_PATH));
    let mut physical = json!({"artifactLocation": {"uri": uri}});
    if let Some(line) = line {
        physical["region"] = json!({"startLine": line});
    }
    json!({"physicalLocation": physical})
}
