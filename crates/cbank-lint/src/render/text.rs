//! The report for people, in the style of rustc.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use cbank_text::{count, plain, plain_in_place};

use crate::finding::Label;
use crate::{Finding, Report, Severity};

/// The lines of each source file that a label names, or none if it cannot be read.
type Sources<'r> = BTreeMap<&'r str, Vec<String>>;

impl Report {
    /// The report for people. `read_source` gives a file's text, and is asked once for each file.
    pub fn to_text(
        &self,
        colour: bool,
        mut read_source: impl FnMut(&str) -> Option<String>,
    ) -> String {
        let mut sources = Sources::new();
        let labels = self.findings().iter().flat_map(|finding| &finding.labels);
        for position in labels
            .map(|label| &label.position)
            .filter(|it| it.ptx.is_none())
        {
            sources.entry(&position.file).or_insert_with(|| {
                let text = read_source(&position.file).unwrap_or_default();
                text.trim_start_matches('\u{feff}')
                    .lines()
                    .map(String::from)
                    .collect()
            });
        }
        let findings = self
            .findings()
            .iter()
            .map(|finding| diagnostic(finding, &sources));
        let gaps = self.unchecked.iter().filter_map(|it| {
            let title = Level::ERROR
                .with_name("unchecked")
                .primary_title(safe(&it.reason));
            Some(
                title
                    .element(Origin::path(safe(&it.input)))
                    .element(Level::HELP.message(it.fix?)),
            )
        });
        let renderer = if colour {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        let blocks = findings
            .chain(gaps)
            .map(|group| renderer.render(&[group]) + "\n\n");
        blocks.chain([summary(self)]).collect()
    }
}

fn safe(text: &str) -> String {
    plain(text).into_owned()
}

fn diagnostic(finding: &Finding, sources: &Sources) -> Group<'static> {
    let level = match finding.severity {
        Severity::Note => Level::NOTE,
        Severity::Warning => Level::WARNING,
        Severity::Error => Level::ERROR,
    };
    let mut files: Vec<&str> = Vec::new();
    for label in &finding.labels {
        if !files.contains(&label.position.file.as_str()) {
            files.push(&label.position.file);
        }
    }
    let title = level
        .primary_title(safe(&finding.message))
        .id(finding.rule.name());
    Group::with_title(title)
        .elements(files.is_empty().then(|| Origin::path(safe(&finding.input))))
        .elements(
            files
                .iter()
                .flat_map(|file| excerpts(finding, file, sources)),
        )
        .elements(
            finding
                .notes
                .iter()
                .map(|note| Level::NOTE.message(safe(note))),
        )
        .elements(
            finding
                .fixes
                .iter()
                .map(|fix| Level::HELP.message(safe(fix))),
        )
}

/// Quotes a finding's lines in one file. A line that cannot be read is only named.
fn excerpts(finding: &Finding, file: &str, sources: &Sources) -> Vec<Element<'static>> {
    let mut lines: BTreeMap<usize, (&str, Vec<_>)> = BTreeMap::new();
    let mut unquoted: Vec<Element> = Vec::new();
    for (index, label) in finding
        .labels
        .iter()
        .enumerate()
        .filter(|(_, it)| it.position.file == file)
    {
        let number = label.position.line as usize;
        let in_source = || sources.get(file)?.get(number.checked_sub(1)?);
        let kind = if index == 0 {
            AnnotationKind::Primary
        } else {
            AnnotationKind::Context
        };
        match label.position.ptx.as_ref().or_else(in_source) {
            Some(text) => lines
                .entry(number)
                .or_insert((text, Vec::new()))
                .1
                .push((kind, label)),
            None => unquoted.extend([
                Origin::path(safe(file)).line(number).into(),
                Level::NOTE.no_name().message(safe(&label.text)).into(),
            ]),
        }
    }
    let Some(&first) = lines.keys().next() else {
        return unquoted;
    };
    // The renderer folds the lines between labels, but shows a single one, so that has to be real.
    let (mut text, mut annotations, mut previous) = (String::new(), Vec::new(), first);
    for (number, (line, labels)) in lines {
        match sources
            .get(file)
            .and_then(|lines| lines.get(previous))
            .filter(|_| number == previous + 2)
        {
            Some(between) => text += &format!("\n{}\n", plain_in_place(between)),
            None => text += &"\n".repeat(number - previous),
        }
        let line = plain_in_place(line);
        for (kind, label) in labels {
            let Range { start, end } = underline(&line, label);
            annotations.push(
                kind.span(text.len() + start..text.len() + end)
                    .label(safe(&label.text)),
            );
        }
        text += &line;
        previous = number;
    }
    let snippet = Snippet::source(text)
        .path(safe(file))
        .line_start(first)
        .annotations(annotations);
    [snippet.into()].into_iter().chain(unquoted).collect()
}

/// The label's word with its subscripts, or else the statement at its column, or else the whole line.
fn underline(line: &str, label: &Label) -> Range<usize> {
    let code = line.split("//").next().unwrap_or(line).trim_end();
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let word = label
        .word
        .as_deref()
        .filter(|word| !word.is_empty() && label.position.ptx.is_none());
    let mut matches = word
        .into_iter()
        .flat_map(|word| code.match_indices(word))
        .map(|(start, word)| start..start + word.len())
        .filter(|found| {
            !code[..found.start].ends_with(is_name) && !code[found.end..].starts_with(is_name)
        });
    if let (Some(Range { start, end }), None) = (matches.next(), matches.next()) {
        let mut depth = 0;
        let length = code[end..].find(|c| {
            let is_inside = depth > 0 || c == '[' || c == '.' || is_name(c);
            depth += i32::from(c == '[') - i32::from(c == ']');
            !is_inside
        });
        return start..length.map_or(code.len(), |length| end + length);
    }
    let indent = code.len() - code.trim_start().len();
    let column = code
        .char_indices()
        .nth((label.position.column as usize).saturating_sub(1));
    // nvcc counts columns after it expands macros, `__global__` among them, so one can be anywhere.
    let starts_statement =
        |&start: &usize| code[..start].trim_end().ends_with([';', '{', '}', ')']);
    let Some(start) = column
        .map(|(start, _)| start)
        .filter(starts_statement)
        .filter(|_| !code.contains("__"))
    else {
        return indent
            ..code
                .trim_end_matches([';', '{'])
                .trim_end()
                .len()
                .max(indent);
    };
    start
        ..code[start..]
            .find(';')
            .map_or(code.len(), |length| start + length)
}

fn summary(report: &Report) -> String {
    let findings = report.findings();
    let severities = [
        (Severity::Error, "error"),
        (Severity::Warning, "warning"),
        (Severity::Note, "note"),
    ];
    let counts = severities.map(|(severity, noun)| {
        (
            findings.iter().filter(|it| it.severity == severity).count(),
            noun,
        )
    });
    let mut parts: Vec<String> = counts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|&(number, noun)| count(number, noun))
        .collect();
    if parts.is_empty() && report.is_complete() {
        parts.push(
            if report.baselined > 0 {
                "no new findings"
            } else {
                "no findings"
            }
            .to_owned(),
        );
    }
    if report.baselined > 0 {
        parts.push(format!("{} in the baseline", report.baselined));
    }
    if !report.is_complete() {
        let inputs: BTreeSet<_> = report.unchecked.iter().map(|it| &it.input).collect();
        parts.push(format!("{} not fully checked", count(inputs.len(), "file")));
    }
    let mut text = parts.join(", ") + "\n";
    if report.unmatched > 0 {
        let findings = count(report.unmatched, "finding");
        text += &format!(
            "The baseline has {findings} that this run does not. `--write-baseline` brings it up to date.\n"
        );
    }
    if findings
        .iter()
        .flat_map(|it| &it.labels)
        .any(|label| label.position.ptx.is_some())
    {
        text += "To see CUDA source lines in place of PTX, build with `-lineinfo`.\n";
    }
    if let Some(first) = findings.first() {
        text += &format!(
            "For more on a rule, run `cbank explain {}`.\n",
            first.rule.name()
        );
    }
    text
}
