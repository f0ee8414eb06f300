//! Gets the verdict on a module: from this session, from the cache, or from a worker.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cbank_compile::launcher::trial::Trial;
use cbank_system::{Cache, CacheKey, Reach, default_jobs, side_by_side};

use super::lock::lock;
use super::sources::Sources;
use crate::job::{Job, Setup};
use crate::verdict::{Obstacle, Verdict};
use crate::wire::Transmit;
use crate::worker;

pub struct Rewriter {
    cache: Cache,
    pub sources: Sources,
    /// The seconds that one worker may take.
    pub timeout: u64,
    /// All that every verdict depends on.
    key: CacheKey,
    state: Mutex<State>,
}

struct State {
    setup: Arc<Setup>,
    /// Processes that load a module at once wait for the same worker, and a failure is not repeated.
    verdicts: HashMap<String, Arc<OnceLock<Arc<Verdict>>>>,
    /// While tuning, every module that has been loaded.
    jobs: HashMap<String, Arc<Job>>,
}

impl Rewriter {
    pub fn new(setup: Setup, cache: Cache, timeout: u64) -> Result<Self> {
        let own = fs::metadata(std::env::current_exe()?)?;
        let profile = setup.settings.profile.path().map(fs::read).transpose()?;
        let mut key = CacheKey::new(concat!("loaded module, cbank ", env!("CARGO_PKG_VERSION")))
            .with(format!(
                "{} {} {}",
                own.len(),
                own.mtime(),
                own.mtime_nsec()
            ))
            .with(serde_json::to_vec(&setup.settings)?)
            .with(profile.unwrap_or_default());
        if !setup.plan.1.is_empty() {
            let folder = std::env::current_dir()?.into_os_string();
            key = key.with(serde_json::to_vec(&(&setup.plan, &setup.program, folder))?);
        }
        Ok(Self {
            sources: Sources::new(&cache)?,
            cache,
            timeout,
            key,
            state: Mutex::new(State {
                setup: setup.into(),
                verdicts: HashMap::new(),
                jobs: HashMap::new(),
            }),
        })
    }

    /// Also returns what tells this module from the others.
    pub fn verdict(&self, job: Job) -> io::Result<(String, Arc<Verdict>)> {
        let job = Arc::new(job);
        let key = self.key_of(&job)?;
        Ok((key.name(), self.once(&key, &job)))
    }

    pub fn follow(&self, trial: &Trial) {
        let mut state = lock(&self.state);
        Arc::make_mut(&mut state.setup).trial = Some(trial.0.clone().into());
        state.verdicts.clear();
        let jobs = Vec::from_iter(state.jobs.values().cloned());
        drop(state);
        side_by_side(&jobs, default_jobs(), |job| {
            self.key_of(job).map(|key| self.once(&key, job)).is_ok()
        });
    }

    fn key_of(&self, job: &Job) -> io::Result<CacheKey> {
        let key = self.key.clone().with(serde_json::to_vec(&job.load)?);
        Ok(job.units.iter().fold(key.with(&job.image), CacheKey::with))
    }

    fn once(&self, key: &CacheKey, job: &Arc<Job>) -> Arc<Verdict> {
        let mut state = lock(&self.state);
        let setup = Arc::clone(&state.setup);
        if setup.trial.is_some() {
            state.jobs.insert(key.name(), Arc::clone(job));
        }
        let place = Arc::clone(state.verdicts.entry(key.name()).or_default());
        drop(state);
        Arc::clone(place.get_or_init(|| self.decide(key, &setup, job).into()))
    }

    fn decide(&self, key: &CacheKey, setup: &Setup, job: &Job) -> Verdict {
        // A trial has to see each module compiled.
        let cache = Some(&self.cache).filter(|_| setup.trial.is_none());
        if let Some(verdict) = cache.and_then(|it| Verdict::read(&*it.get(key)?).ok()) {
            return verdict;
        }
        let is_cubin = job.image.starts_with(b"\x7fELF");
        let source = is_cubin.then(|| self.sources.of(&job.image));
        if let Some(None) = source {
            return Obstacle::NoSource.into();
        }
        let verdict = self.run_worker(setup, job, &source.flatten().unwrap_or_default());
        let verdict = verdict.unwrap_or_else(|it| Obstacle::Failure(format!("{it:#}")).into());
        let (is_lasting, mut bytes) = (
            verdict.report.obstacle.iter().all(Obstacle::is_lasting),
            Vec::new(),
        );
        if let Some(cache) = cache.filter(|_| is_lasting && verdict.write(&mut bytes).is_ok()) {
            cache.put(key, &bytes);
        }
        verdict
    }

    fn run_worker(&self, setup: &Setup, job: &Job, source: &[u8]) -> Result<Verdict> {
        let write = || {
            let folder = tempfile::tempdir()?;
            let mut file = File::create(folder.path().join(worker::JOB_FILE))?;
            file.put_json(&(setup, &job.load))?;
            file.put(&job.image)?;
            file.put_list(&job.units)?;
            file.put(source)?;
            io::Result::Ok(folder)
        };
        // The kind of error names no path, so that many failures make one message.
        let folder = (write().map_err(|it| io::Error::from(it.kind())))
            .context("cannot write a temporary file")?;
        let mut command = worker::command(folder.path())?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let (limit, start) = (Duration::from_secs(self.timeout), Instant::now());
        let status = cbank_system::supervise(&mut command, Reach::Descendants, Some(limit))?.status;
        if !status.success() {
            if start.elapsed() >= limit {
                return Ok(Obstacle::Timeout(self.timeout).into());
            }
            bail!("the process that rewrites it ended with {status}");
        }
        let file = File::open(folder.path().join(worker::VERDICT_FILE))?;
        Ok(Verdict::read(BufReader::new(file))?)
    }
}
