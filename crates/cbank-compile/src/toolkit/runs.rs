//! Runs the ptxas commands that validate a module: side by side, and only those that the cache does not have.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;
use cbank_binary::Cubin;
use cbank_opt::{Assembler, Assembly, Ptxas};
use cbank_system::{Cache, CacheKey, default_jobs, paths_in, requested_jobs, side_by_side};

/// What the user lets validation use.
pub(crate) struct Resources {
    cache: Option<Cache>,
    jobs: Option<usize>,
}

impl Resources {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            cache: Cache::from_environment()?,
            jobs: requested_jobs()?,
        })
    }
}

/// ptxas, with the flags of each run.
pub struct PtxasRuns {
    program: PathBuf,
    runs: Vec<Run>,
    /// What the cache knows the program by. It is `None` if that cannot be found out.
    identity: OnceLock<Option<CacheKey>>,
}

struct Run {
    flags: Vec<OsString>,
    /// Whether it only forecasts what a driver will make. It is then left out if it fails.
    is_forecast: bool,
}

impl PtxasRuns {
    pub(crate) fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            runs: Vec::new(),
            identity: OnceLock::new(),
        }
    }

    pub(crate) fn with(mut self, flags: Vec<OsString>, is_forecast: bool) -> Self {
        self.runs.push(Run { flags, is_forecast });
        self
    }

    pub(crate) fn using<'r>(&'r self, resources: &'r Resources) -> impl Assembler + 'r {
        Runner(self, resources)
    }

    /// The file tells two builds of one version apart, and the version tells what a wrapper script runs.
    fn identify(&self) -> Option<CacheKey> {
        let file = which::which(&self.program).ok()?.metadata().ok()?;
        let version = cbank_system::capture(Command::new(&self.program).arg("--version")).ok()?;
        let stamp = format!("{} {} {}", file.len(), file.mtime(), file.mtime_nsec());
        let key = CacheKey::new(concat!("ptxas run, cbank ", env!("CARGO_PKG_VERSION")));
        (version.status.success()).then(|| key.with(stamp).with(version.stdout))
    }

    fn key(&self, run: &Run, ptx: &str) -> Option<CacheKey> {
        let program = self.identity.get_or_init(|| self.identify()).clone()?;
        let mut key = program.with(ptx).with(format!("{:?}", run.flags));
        // A flag may name a file of more flags.
        for file in paths_in(&run.flags).filter(|it| it.is_file()) {
            let flags = fs::read(file).ok()?;
            // One that names a further file is too rare to follow.
            let text = String::from_utf8_lossy(&flags);
            (!text.contains("-optf") && !text.contains("options-file")).then_some(())?;
            key = key.with(flags);
        }
        Some(key)
    }

    fn run(&self, run: &Run, ptx: &str, cache: Option<&Cache>) -> Result<Assembly, String> {
        let place = cache.and_then(|cache| Some((cache, self.key(run, ptx)?)));
        if let Some(assembly) = (place.as_ref()).and_then(|(cache, key)| decode(&cache.get(key)?)) {
            return Ok(assembly);
        }
        // A failure is not kept, since its cause may pass.
        let assembly = (Ptxas::new(&self.program).target(&run.flags).assemble(ptx)?).remove(0);
        // ptxas exits with 0 even if the disk had no room for its output.
        if let Some((cache, key)) = place.filter(|_| Cubin::parse(assembly.cubin()).is_ok()) {
            cache.put(&key, &encode(&assembly));
        }
        Ok(assembly)
    }
}

fn encode(assembly: &Assembly) -> Vec<u8> {
    let length = (assembly.cubin().len() as u64).to_le_bytes();
    [&length, assembly.cubin(), assembly.log().as_bytes()].concat()
}

fn decode(bytes: &[u8]) -> Option<Assembly> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (cubin, log) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
    Some(Assembly::new(
        cubin.into(),
        str::from_utf8(log).ok()?.into(),
    ))
}

struct Runner<'r>(&'r PtxasRuns, &'r Resources);

impl Assembler for Runner<'_> {
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        self.assemble_each(&[ptx]).remove(0)
    }

    fn assemble_each(&self, texts: &[&str]) -> Vec<Result<Vec<Assembly>, String>> {
        let Self(ptxas, Resources { cache, jobs }) = self;
        let of_text = |&ptx| ptxas.runs.iter().map(move |run| (run, ptx));
        let all = Vec::from_iter(texts.iter().flat_map(of_text));
        let jobs = jobs.unwrap_or_else(default_jobs);
        let run = |&(run, ptx): &(&Run, &str)| match ptxas.run(run, ptx, cache.as_ref()) {
            result if run.is_forecast => result.ok().map(|it| Ok(it.jit())),
            result => Some(result),
        };
        let results = side_by_side(&all, jobs, run);
        let mut results = results.into_iter();
        let next_text = |_| {
            let own = Vec::from_iter(results.by_ref().take(ptxas.runs.len()));
            own.into_iter().flatten().collect()
        };
        texts.iter().map(next_text).collect()
    }
}
