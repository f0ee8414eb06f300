//! Turns an image into its replacement: screen, prove, optimize, assemble.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cbank_binary::{Fatbin, short_name};
use cbank_compile::launcher::trial::{Trial, TrialModule};
use cbank_compile::plan_file::{PlanFile, Provenance};
use cbank_compile::toolkit::{Backend, Validator};
use cbank_compile::{Compiled, Compiler, OnFailure, Request, report};
use cbank_opt::{Decision, Plan};
use cbank_ptx::Module;

use super::device_link::DeviceLink;
use super::gate;
use super::parts::{self, Code, Part};
use super::run_time_link::{self, Linked};
use crate::job::{Compilation, Job, Setup, Source};
use crate::ownership::{holds_nvidias, is_nvidias_kernel};
use crate::verdict::{Obstacle, Report, Verdict};

/// New contents, each with the place of the part that it replaces.
type Replacements = Vec<(usize, Vec<u8>)>;

struct Rewrite<'r> {
    setup: &'r Setup,
    job: &'r Job,
    compiler: Compiler,
    report: Report,
    /// While tuning, each part that has been compiled.
    compiled: Option<Vec<TrialModule>>,
}

pub fn image(setup: &Setup, job: &Job, source: Option<&Source>) -> Result<Verdict> {
    let trial = setup.trial.as_ref().map(|it| Trial(it.into()));
    let compiler = match (&trial, &setup.plan) {
        (Some(trial), _) => trial.compiler(&setup.settings)?,
        (None, (_, text)) if text.is_empty() => {
            Compiler::with_plan(&setup.settings, PlanFile::default())?
        }
        (None, (path, text)) => Compiler::with_plan(
            &setup.settings,
            PlanFile::parse(path.as_ref(), text.clone())?,
        )?,
    };
    let (report, compiled) = (Report::default(), trial.as_ref().map(|_| Vec::new()));
    let mut rewrite = Rewrite {
        setup,
        job,
        compiler,
        report,
        compiled,
    };
    let outcome = rewrite.image(source);
    if let (Some(trial), Ok(_)) = (trial, &outcome) {
        (rewrite.compiled.iter().flatten()).try_for_each(|it| trial.save(it))?;
    }
    let mut report = rewrite.report;
    let replacement = outcome.map_err(|it| report.obstacle = Some(Obstacle::of(it)));
    Ok(Verdict {
        report,
        replacement: replacement.unwrap_or_default(),
    })
}

impl Rewrite<'_> {
    /// The new image, which is empty if nothing changes.
    fn image(&mut self, source: Option<&Source>) -> Result<Vec<u8>> {
        let Job { image, units, load } = self.job;
        let Some(fatbin) = Fatbin::parse(image)? else {
            return self.module(source);
        };
        let mut entries = Vec::new();
        if units.is_empty() {
            entries = self.parts(&parts::of_fatbin(&fatbin, load)?)?;
        } else {
            for link in DeviceLink::all(&fatbin, units, load)? {
                let objects = self.parts(&link.parts)?;
                // Tuning has to know from its first trial whether the link can be repeated.
                if !objects.is_empty() || self.compiled.is_some() {
                    let cubin = link.with(&objects, load)?;
                    entries.extend((!objects.is_empty()).then_some((link.entry, cubin)));
                }
            }
        }
        Ok(if entries.is_empty() {
            Vec::new()
        } else {
            fatbin.with(&entries)
        })
    }

    /// For PTX or a bare cubin.
    fn module(&mut self, source: Option<&Source>) -> Result<Vec<u8>> {
        let Job { image, load, .. } = self.job;
        let linked = match source {
            Some(
                source @ Source {
                    compiler: Compilation::Link(link),
                    ..
                },
            ) => run_time_link::read(image, link, source, load)?,
            _ => Linked::Whole(parts::of_module(image, source, load)?),
        };
        let link = match linked {
            Linked::Whole(part) => return Ok(self.part(&part)?.unwrap_or_default()),
            Linked::Units(link) => link,
        };
        let units = self.parts(&link.parts)?;
        if units.is_empty() && self.compiled.is_none() {
            return Ok(Vec::new());
        }
        let cubin = link.with(&units)?;
        Ok(if units.is_empty() { Vec::new() } else { cubin })
    }

    fn parts(&mut self, parts: &[Part]) -> Result<Replacements> {
        let mut replacements = Vec::new();
        for part in parts {
            replacements.extend(self.part(part)?.map(|it| (part.entry, it)));
        }
        Ok(replacements)
    }

    /// The part's new contents, if it changes.
    fn part(&mut self, part: &Part) -> Result<Option<Vec<u8>>> {
        let file = self.job.load.file.as_deref().map(Path::new);
        let origin = PathBuf::from(file.unwrap_or(self.setup.program.as_ref()));
        let compile = |compiler: &Compiler, validator| {
            let request = Request {
                ptx: &part.ptx,
                provenance: file.map_or(Provenance::Source(&origin), Provenance::Linked),
                backend: &Backend {
                    relocatable: part.is_relocatable,
                    only_assembled: matches!(part.code, Code::Cubin(_)),
                    validator,
                },
            };
            (compiler.compile(&request, OnFailure::Stop)).map_err(|it| it.located("PTX"))
        };

        // Most modules have nothing to change, and that shows with no assembler.
        let Compiled { plan, .. } = compile(&self.compiler, Validator::None)?;
        let kernels = changing(&plan);
        (self.report.kernels).extend(kernels.iter().map(|it| short_name(it)));
        if kernels.is_empty() && plan.spilled.is_empty() && self.compiled.is_none() {
            self.describe(&plan, "");
            return Ok(None);
        }
        let functions = Module::parse(&part.ptx)?.functions;
        let is_nvidias = functions
            .iter()
            .any(|it| it.is_kernel && is_nvidias_kernel(it.name))
            || file.is_some_and(holds_nvidias);
        ensure!(!is_nvidias, Obstacle::Nvidia);

        let ptxas = gate::prove(part)?;
        let Compiled {
            ptx,
            plan,
            warnings,
            usage,
        } = compile(&self.compiler, Validator::Ptxas(ptxas.runs(part)))?;
        if let Some(fallback) = warnings.into_iter().next() {
            bail!("the rewrite could not be validated: {fallback}");
        }
        let contents = match (&ptx, &part.code) {
            (Some(ptx), Code::Cubin(_)) => Some(ptxas.assemble(ptx, &part.targets[0])?),
            (ptx, _) => ptx.clone().map(String::into_bytes),
        };
        let basis = match usage.is_some_and(|it| it.matched_a_kernel()) && ptx.is_some() {
            true => format!(", as {} says", self.compiler.plan_file.path.display()),
            false => String::new(),
        };
        self.describe(&plan, &basis);
        if let Some(compiled) = &mut self.compiled {
            let (target, settings) = (
                (part.targets.concat().join(" "), part.is_relocatable),
                &self.setup.settings,
            );
            compiled.push(TrialModule::new(
                &origin,
                target,
                settings,
                part.ptx.clone(),
                &plan,
                ptx.is_some(),
            )?);
        }
        Ok(contents)
    }

    /// Adds one part's plan to the report.
    fn describe(&mut self, plan: &Plan, basis: &str) {
        let summary = Some(report::summary(plan)).filter(|it| !it.is_empty());
        self.report.changes.extend(summary.map(|it| it + basis));
        if !plan.reads.is_empty() || !plan.copies.is_empty() || !plan.folds.is_empty() {
            self.report.table += &report::table(plan);
        }
        let notes = plan.notes.iter().filter(|it| it.is_warning());
        self.report.warnings.extend(notes.map(ToString::to_string));
    }
}

/// The functions that a preview would change or has advice on. Only ptxas can tell whether a sweep moves.
fn changing(preview: &Plan) -> BTreeSet<&String> {
    let reads = preview.reads.iter();
    let reads = reads.filter(|it| it.decision != Decision::Keep || it.sweep.is_some());
    let copies = preview.copies.iter().filter(|it| it.is_removed);
    (reads.map(|it| &it.kernel))
        .chain(copies.map(|it| &it.function))
        .chain(preview.folds.iter().map(|it| &it.kernel))
        .collect()
}
