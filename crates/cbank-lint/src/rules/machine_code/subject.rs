//! One function's machine code as the rules see it.

use cbank_binary::{Function, Layout, SourceLines, demangle};
use cbank_model::Profile;
use cbank_sass::{INSTRUCTION_BYTES, Table};

use crate::finding::{Label, Position};
use crate::{Finding, Rule, Severity};

pub(super) struct Subject<'a> {
    pub input: &'a str,
    pub layout: &'a Layout,
    pub function: &'a Function,
    pub profile: &'a Profile,
    pub lines: &'a SourceLines,
}

impl Subject<'_> {
    pub fn position(&self, at: usize) -> Option<Position> {
        let (file, line) = self.lines.at(self.function, at * INSTRUCTION_BYTES)?;
        Some(Position::of_line(file, line))
    }

    /// Points at an instruction: by its source line, or else by its address as nvdisasm prints it.
    pub fn remark(&self, finding: &mut Finding, at: usize, text: String, word: &str) {
        match self.position(at) {
            Some(position) => finding.labels.push(Label::new(position, text).on(word)),
            None => finding.notes.push(format!(
                "at {:#06x} in the {} code: {text}",
                at * INSTRUCTION_BYTES,
                self.layout.arch
            )),
        }
    }

    pub fn finding(
        &self,
        (rule, severity): (Rule, Severity),
        table: Option<Table>,
        message: String,
        (at, label): (usize, String),
    ) -> Finding {
        let mut finding = Finding::new(rule, severity, self.input, message);
        finding.kernel = Some(demangle(&self.function.name).into_owned());
        finding.table = table.and_then(table_name);
        finding.header = self.position(0).map(|it| (it.file, it.line));
        finding.is_from_machine_code = true;
        let word = finding
            .table
            .as_ref()
            .and_then(|it| it.rsplit("::").next())
            .map(String::from);
        self.remark(&mut finding, at, label, &word.unwrap_or_default());
        finding
    }
}

fn table_name(table: Table) -> Option<String> {
    match table {
        Table::Symbol(name) => Some(demangle(name).into_owned()),
        Table::Parameter(position) => Some(format!("parameter {position}")),
        Table::UnknownSymbol | Table::UnknownParameter => None,
    }
}

/// The table as a sentence names it.
pub(super) fn table_phrase(table: Table) -> String {
    match table {
        Table::Symbol(name) => format!("`{}`", demangle(name)),
        Table::Parameter(position) => format!("parameter {position}"),
        Table::UnknownSymbol => "constant memory".to_owned(),
        Table::UnknownParameter => "a parameter".to_owned(),
    }
}
