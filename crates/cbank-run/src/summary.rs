//! What the user is told when the command ends.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cbank_compile::report::VERBATIM;
use cbank_text::count;
use log::{Level, debug, info, log, log_enabled};

use crate::verdict::{Obstacle, Report};

/// A test suite can load thousands of modules.
const MOST_LINES: usize = 8;
const MOST_NAMES: usize = 3;

struct Module {
    /// The name of its file.
    file: Option<String>,
    report: Report,
    is_rewritten: bool,
}

impl Module {
    fn name(&self) -> String {
        let kernels = some_of(self.report.kernels.clone());
        match (&self.file, kernels.is_empty()) {
            (Some(file), true) => file.clone(),
            (Some(file), false) => format!("{kernels} in {file}"),
            (None, true) => "made at run time".to_owned(),
            (None, false) => kernels,
        }
    }
}

/// Each module counts once, however many processes load it.
#[derive(Default)]
pub struct Summary(BTreeMap<String, Module>);

impl Summary {
    pub fn add(
        &mut self,
        identity: String,
        file: Option<&Path>,
        report: Report,
        is_rewritten: bool,
    ) {
        let file = file
            .and_then(Path::file_name)
            .map(|it| it.to_string_lossy().into());
        self.0.insert(
            identity,
            Module {
                file,
                report,
                is_rewritten,
            },
        );
    }

    pub fn log(&self) {
        if self.0.is_empty() {
            return info!(
                "the command loaded no CUDA module, or used the runtime of CUDA 11, which cbank cannot see"
            );
        }
        let mut modules = Vec::from_iter(self.0.values());
        modules.sort_by_cached_key(|it| it.name());
        let has_news =
            |it: &&&Module| it.report.obstacle.is_none() && !it.report.changes.is_empty();
        let news = Vec::from_iter(modules.iter().filter(has_news));
        let most = if log_enabled!(Level::Debug) {
            news.len()
        } else {
            MOST_LINES
        };
        for module in news.iter().take(most) {
            info!("{}: {}", module.name(), module.report.changes.join("; "));
        }
        if news.len() > most {
            info!(
                "and {} more, which CBANK_LOG=debug lists",
                news.len() - most
            );
        }
        for module in modules.iter().filter(|it| !it.report.table.is_empty()) {
            debug!("{}: the plan", module.name());
            debug!(target: VERBATIM, "{}", module.report.table);
        }

        self.log_causes();
        let rewritten = modules.iter().filter(|it| it.is_rewritten).count();
        let is_fine = |it: &&&Module| !it.is_rewritten && it.report.obstacle.is_none();
        let rest = match modules.iter().filter(is_fine).count() {
            0 => String::new(),
            fine => format!(", and {fine} had nothing to change"),
        };
        info!(
            "rewrote {rewritten} of {}{rest}",
            count(modules.len(), "module")
        );
    }

    /// Each obstacle and warning is said once, for all the modules that have it.
    pub fn log_causes(&self) {
        let mut causes: BTreeMap<(Level, bool, String), Vec<String>> = BTreeMap::new();
        for module in self.0.values() {
            let level = |it: &Obstacle| {
                if it.is_out_of_reach() {
                    Level::Info
                } else {
                    Level::Warn
                }
            };
            let obstacle =
                (module.report.obstacle.iter()).map(|it| (level(it), true, it.to_string()));
            let warnings =
                (module.report.warnings.iter()).map(|it| (Level::Warn, false, it.clone()));
            for cause in obstacle.chain(warnings) {
                causes.entry(cause).or_default().push(module.name());
            }
        }
        for ((level, is_obstacle, cause), names) in causes {
            let (number, names) = (
                count(names.len(), "module"),
                some_of(names.into_iter().collect()),
            );
            match is_obstacle {
                true => log!(level, "left {number} alone ({names}): {cause}"),
                false => log!(level, "{names}: {cause}"),
            }
        }
    }
}

fn some_of(names: BTreeSet<String>) -> String {
    let rest = (names.len() > MOST_NAMES).then(|| format!("{} more", names.len() - MOST_NAMES));
    Vec::from_iter(names.into_iter().take(MOST_NAMES).chain(rest)).join(", ")
}
