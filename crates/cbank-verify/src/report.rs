//! What a check found.

use std::fmt::{self, Display};
use std::fs;
use std::io;
use std::path::Path;

use cbank_opt::ErrorKind;

use crate::generate::{Kernel, translation_unit};

/// Something that is wrong, with what it takes to look into it.
#[derive(Debug)]
pub struct Finding {
    /// One kernel, or all of a module's when the fault lies with no single one.
    kernels: Vec<Kernel>,
    /// The mode or step in which it showed.
    step: &'static str,
    problem: String,
    /// The optimizer said that it cannot spill a table. That is within its rights, and fails no check.
    is_refusal: bool,
    /// Whole modules, each with a word for what it is.
    ptx: Vec<(&'static str, String)>,
}

impl Finding {
    pub(crate) fn new(kernels: &[Kernel], step: &'static str, problem: impl Display) -> Self {
        // The alternate form gives an error's causes too.
        Self {
            kernels: kernels.to_vec(),
            step,
            problem: format!("{problem:#}"),
            is_refusal: false,
            ptx: Vec::new(),
        }
    }

    /// A step that ended in an error.
    pub(crate) fn of_error(kernels: &[Kernel], step: &'static str, error: &anyhow::Error) -> Self {
        let kind = error.downcast_ref().map(cbank_opt::Error::kind);
        Self {
            is_refusal: kind == Some(ErrorKind::CannotSpill),
            ..Self::new(kernels, step, error)
        }
    }

    pub(crate) fn about(kernel: &Kernel, step: &'static str, problem: impl Display) -> Self {
        Self::new(std::slice::from_ref(kernel), step, problem)
    }

    pub(crate) fn with_ptx(mut self, role: &'static str, ptx: &str) -> Self {
        self.ptx.push((role, ptx.to_owned()));
        self
    }

    /// Writes the source and the PTX into a folder, named after the first seed and the step.
    pub fn save(&self, folder: &Path) -> io::Result<()> {
        let stem = format!("{}-{}", self.kernels[0].seed, self.step);
        fs::create_dir_all(folder)?;
        fs::write(
            folder.join(format!("{stem}.cu")),
            translation_unit(&self.kernels),
        )?;
        for (role, ptx) in &self.ptx {
            fs::write(folder.join(format!("{stem}.{role}.ptx")), ptx)?;
        }
        Ok(())
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seeds: Vec<_> = self
            .kernels
            .iter()
            .map(|kernel| kernel.seed.to_string())
            .collect();
        write!(
            out,
            "seed {}, {}: {}",
            seeds.join(" "),
            self.step,
            self.problem
        )?;
        let [kernel] = &self.kernels[..] else {
            return Ok(());
        };
        if !kernel.strays.is_empty() {
            write!(out, " (strays: {:?})", kernel.strays)?;
        }
        match kernel.off_bank_kind() {
            Some(kind) => write!(out, " ({:?}, written: {:?})", kind.home, kind.write),
            None => Ok(()),
        }
    }
}

/// The outcome of a check.
#[derive(Debug, Default)]
pub struct Report {
    /// What is wrong with particular kernels.
    pub findings: Vec<Finding>,
    /// Modules that went unchecked in some mode, because the optimizer declined to spill a table.
    pub refusals: Vec<Finding>,
    /// What is wrong with the run as a whole, such as a mode that moved nothing and so proved nothing.
    pub shortfalls: Vec<String>,
    /// The check's figures, line by line.
    pub summary: Vec<String>,
}

impl Report {
    pub(crate) fn record(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            match finding.is_refusal {
                true => self.refusals.push(finding),
                false => self.findings.push(finding),
            }
        }
    }

    /// Whether nothing is wrong.
    pub fn passed(&self) -> bool {
        self.findings.is_empty() && self.shortfalls.is_empty()
    }
}

/// The source of each kernel at fault comes first, so that the figures end a long log.
impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut culprits: Vec<_> = (self.findings.iter())
            .filter(|finding| finding.kernels.len() == 1)
            .map(|finding| finding.kernels[0].clone())
            .collect();
        culprits.sort_by_key(|kernel| kernel.seed);
        culprits.dedup_by_key(|kernel| kernel.seed);
        if !culprits.is_empty() {
            writeln!(out, "{}", translation_unit(&culprits))?;
        }
        for refusal in &self.refusals {
            writeln!(out, "declined {refusal}")?;
        }
        for finding in &self.findings {
            writeln!(out, "FAILED {finding}")?;
        }
        for line in &self.summary {
            writeln!(out, "{line}")?;
        }
        for shortfall in &self.shortfalls {
            writeln!(out, "FAILED {shortfall}")?;
        }
        match self.findings.len() + self.shortfalls.len() {
            0 => writeln!(out, "passed"),
            failures => writeln!(out, "failures: {failures}"),
        }
    }
}
