//! What `cbank nvcc` says on standard error.

use std::fmt::Display;

use anyhow::{Result, bail};

use super::job::Outcome;
use crate::terminal;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Off,
    Warn,
    Info,
    Debug,
}

impl Level {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        Ok(
            match text
                .unwrap_or_default()
                .trim()
                .to_ascii_lowercase()
                .as_str()
            {
                "off" | "quiet" | "0" => Self::Off,
                "warn" => Self::Warn,
                "info" | "" => Self::Info,
                "debug" | "verbose" => Self::Debug,
                other => bail!(
                    "`{other}` is no value for --log or CBANK_LOG: expected off, warn, info or debug"
                ),
            },
        )
    }

    pub fn warn(self, message: impl Display) {
        if self >= Self::Warn {
            terminal::say(format_args!("warning: {message}"));
        }
    }

    /// A file that is compiled for several architectures still gets one line.
    pub fn report(self, outcomes: &[Outcome]) {
        for outcomes in outcomes.chunk_by(|a, b| a.source == b.source) {
            let source = &outcomes[0].source;
            let mut warnings: Vec<&String> = outcomes.iter().flat_map(|it| &it.warnings).collect();
            warnings.sort();
            warnings.dedup();
            for warning in warnings {
                self.warn(format_args!("{source}: {warning}"));
            }
            if let Some(summary) = merged_summary(outcomes).filter(|_| self >= Self::Info) {
                terminal::say(format_args!("{source}: {summary}"));
            }
            for Outcome { arch, table, .. } in outcomes {
                if let Some(table) = table {
                    terminal::say(format_args!("{source}: the plan for {arch}"));
                    terminal::print_aside(table);
                }
            }
        }
    }
}

fn merged_summary(outcomes: &[Outcome]) -> Option<String> {
    if outcomes.iter().all(|it| it.summary == outcomes[0].summary) {
        return outcomes[0].summary.clone();
    }
    let each = outcomes
        .iter()
        .filter_map(|it| Some(format!("for {}, {}", it.arch, it.summary.as_ref()?)));
    Some(each.collect::<Vec<_>>().join("; "))
}
