//! What every rule reports, and every renderer reads.

use cbank_model::Profile;
use serde::{Deserialize, Serialize};

use crate::Rule;

/// How much a finding matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It is cheap, may be meant, or rests on an assumption.
    Note,
    /// The program is slow or wrong.
    Warning,
    /// The program cannot be built.
    Error,
}

/// The severity of a finding that costs each warp this many cycles.
pub(crate) fn severity_of(profile: &Profile, cycles: f64) -> Severity {
    match cycles >= profile.caution.warning_cycles {
        true => Severity::Warning,
        false => Severity::Note,
    }
}

/// One thing that is wrong.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that found it.
    pub rule: Rule,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong, in one line.
    pub message: String,
    /// The file that was checked, with the archive member if there is one, or the program that ran.
    pub input: String,
    /// The kernel's demangled name, if it concerns one.
    pub kernel: Option<String>,
    /// The symbol's demangled name, or such as `parameter 2`.
    pub table: Option<String>,
    /// That parameter's name in the source, if it is known.
    pub parameter: Option<String>,
    /// In a condensed report, every kernel that it stands for.
    pub instances: Vec<String>,
    /// Whether it was found in machine code.
    pub is_from_machine_code: bool,
    /// The source file that defines the kernel, and the line or else 0.
    pub(crate) header: Option<(String, u32)>,
    /// The most distinct addresses that a warp can present, if it concerns a read.
    pub addresses: Option<u32>,
    /// The estimated SM cycles that it costs each warp.
    pub cycles: Option<f64>,
    /// In the report of a run, the part of the GPU's time that its kernel took, from 0 to 1.
    pub time_share: Option<f64>,
    /// How many loads it stands for, how often it happened in a run, or 1.
    /// A baseline notices when this grows.
    pub count: usize,
    /// The first is where it is, and the others explain it.
    pub(crate) labels: Vec<Label>,
    pub(crate) notes: Vec<String>,
    pub(crate) fixes: Vec<String>,
}

/// A remark on one line of code.
#[derive(Debug, Clone)]
pub(crate) struct Label {
    pub position: Position,
    pub text: String,
    /// A name to underline if the line has it once. nvcc's columns tell only the statement.
    pub word: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    pub file: String,
    pub line: u32,
    /// Counted from 1, or 0 when unknown.
    pub column: u32,
    /// Where there is no line information: the line itself, of the PTX module that `file` names.
    pub ptx: Option<String>,
}

impl Finding {
    pub(crate) fn new(rule: Rule, severity: Severity, input: &str, message: String) -> Self {
        Self {
            rule,
            severity,
            message,
            input: input.to_owned(),
            kernel: None,
            table: None,
            parameter: None,
            instances: Vec::new(),
            is_from_machine_code: false,
            header: None,
            addresses: None,
            cycles: None,
            time_share: None,
            count: 1,
            labels: Vec::new(),
            notes: Vec::new(),
            fixes: Vec::new(),
        }
    }

    /// The file to open, and the line if there is one: in the CUDA source, or else in the input.
    pub fn location(&self) -> (&str, Option<u32>) {
        match self
            .labels
            .first()
            .filter(|label| self.can_open(&label.position))
        {
            Some(Label { position, .. }) => (&position.file, Some(position.line)),
            None => (&self.input, None),
        }
    }

    /// Its source line, or else its input. PTX line numbers are left out, since they differ between architectures.
    pub(crate) fn place(&self) -> (String, u32) {
        let position = self.labels.first().map(|label| &label.position);
        match position.filter(|position| position.ptx.is_none()) {
            Some(position) => (position.file.clone(), position.line),
            None => (self.input.clone(), 0),
        }
    }

    /// PTX that is embedded in a binary is no file of its own.
    pub(crate) fn can_open(&self, position: &Position) -> bool {
        position.ptx.is_none() || position.file == self.input
    }
}

impl Position {
    pub fn of_line(file: &str, line: u32) -> Self {
        Self {
            file: file.to_owned(),
            line,
            column: 0,
            ptx: None,
        }
    }
}

impl Label {
    pub fn new(position: Position, text: impl Into<String>) -> Self {
        Self {
            position,
            text: text.into(),
            word: None,
        }
    }

    pub fn on(self, word: &str) -> Self {
        Self {
            word: Some(word.to_owned()),
            ..self
        }
    }
}
