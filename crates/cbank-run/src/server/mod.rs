//! Answers the hooks, each connection on a thread of its own.

mod lock;
mod rewriter;
mod sources;

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{env, mem, thread};

use cbank_hook::protocol::{self, NO_PTX, YES};

use crate::assemblers::{self, Assembler, Kind};
use crate::job::{Job, Load};
use crate::ownership::is_nvidias;
use crate::summary::Summary;
use crate::verdict::{Obstacle, Verdict};
use crate::wire::{Input, Receive, Transmit};
use lock::lock;
pub use rewriter::Rewriter;

/// The `CUjit_option`s that ask for logs, times or line tables, or for what is the default.
const HARMLESS_OPTIONS: [u32; 9] = [2, 3, 4, 5, 6, 8, 12, 13, 34];

pub struct Server {
    pub rewriter: Rewriter,
    summary: Mutex<Summary>,
    executable: PathBuf,
    named_ptxas: Option<Assembler>,
    installed: OnceLock<Vec<Assembler>>,
    /// The assemblers for a process that has loaded each NVRTC.
    assemblers: Mutex<HashMap<PathBuf, Vec<Assembler>>>,
}

impl Server {
    pub fn new(rewriter: Rewriter, executable: PathBuf, named_ptxas: Option<Assembler>) -> Self {
        Self {
            rewriter,
            summary: Mutex::default(),
            executable,
            named_ptxas,
            installed: OnceLock::new(),
            assemblers: Mutex::default(),
        }
    }

    pub fn take_summary(&self) -> Summary {
        mem::take(&mut lock(&self.summary))
    }

    /// A connection that fails is closed, which makes its hook load the original.
    pub fn serve(self: Arc<Self>, listener: &UnixListener) {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                // Out of descriptors, until another connection ends.
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let server = Arc::clone(&self);
            _ = thread::Builder::new().spawn(move || server.answer(&stream));
        }
    }

    fn answer(&self, mut stream: &UnixStream) -> io::Result<()> {
        let input = &mut BufReader::new(stream);
        match input.word()? {
            protocol::LOAD => self.load(input)?,
            subject => self.rewriter.sources.note(subject, input)?,
        }
        stream.put_word(0)
    }

    fn load(&self, input: &mut Input) -> io::Result<()> {
        let [caller, file, nvrtc] = [input.path()?, input.path()?, input.path()?];
        let architectures = input.numbers(u64::from_ne_bytes)?;
        let mut jit_options = input.jit_options()?;
        jit_options.retain(|it| !HARMLESS_OPTIONS.contains(&it.0));
        let (driver_version, oldest_ptx) = (input.word()?, input.word()?);
        let file = Some(file.as_path()).filter(|it| *it != Path::new(""));

        let newest = architectures.iter().copied().max().unwrap_or(0);
        let nvidias = [file, Some(&caller)]
            .into_iter()
            .flatten()
            .find(|it| is_nvidias(it));
        let obstacle = match oldest_ptx {
            _ if nvidias.is_some() => Some(Obstacle::Nvidia),
            oldest if oldest == NO_PTX || oldest > newest => Some(Obstacle::NoPtx),
            _ => None,
        };
        let size = input.word()?;
        // A cbank within the command has the driver compile code to judge it, and must get that very code.
        if caller.ends_with("cbank") {
            return Ok(());
        }
        if let Some(obstacle) = obstacle {
            let (file, report) = (nvidias.or(file), Verdict::from(obstacle).report);
            lock(&self.summary).add(format!("{file:?} {size}"), file, report, false);
            return Ok(());
        }

        input.get_mut().put_word(YES)?;
        let (linkers, assemblers) =
            (self.assemblers(nvrtc).into_iter()).partition(|it| matches!(it.kind, Kind::Linker(_)));
        let job = Job {
            image: input.counted()?,
            units: input.list()?,
            load: Load {
                file: file.map(|it| it.into()),
                architectures: (architectures
                    .iter()
                    .filter(|&&it| it != 0)
                    .map(|&it| it as u32))
                .collect(),
                driver_version,
                jit_options,
                is_jit_forced: env::var_os("CUDA_FORCE_PTX_JIT").is_some_and(|it| it == "1"),
                assemblers,
                linkers,
            },
        };
        let (identity, verdict) = self.rewriter.verdict(job)?;
        let (mut report, has_replacement) =
            (verdict.report.clone(), !verdict.replacement.is_empty());
        if has_replacement {
            input.get_mut().put(&verdict.replacement)?;
            report.obstacle = Some(input.word()?)
                .filter(|&it| it != 0)
                .map(Obstacle::Refused);
        }
        let is_rewritten = has_replacement && report.obstacle.is_none();
        lock(&self.summary).add(identity, file, report, is_rewritten);
        Ok(())
    }

    /// Programs come first, since NVRTC takes longer to start.
    fn assemblers(&self, nvrtc: PathBuf) -> Vec<Assembler> {
        let find = |nvrtc: &PathBuf| {
            let installed =
                (self.installed).get_or_init(|| assemblers::installed(&self.executable));
            let own = Assembler::at(Kind::Nvrtc, nvrtc);
            let mut all = Vec::new();
            for found in own
                .into_iter()
                .chain(Assembler::near(nvrtc))
                .chain(installed.clone())
            {
                if !all.contains(&found) {
                    all.push(found);
                }
            }
            if let Some(ptxas) = &self.named_ptxas {
                all.retain(|it| matches!(it.kind, Kind::Linker(_)));
                all.push(ptxas.clone());
            }
            all.sort_by_key(|it| it.kind != Kind::Ptxas);
            all
        };
        lock(&self.assemblers)
            .entry(nvrtc)
            .or_insert_with_key(find)
            .clone()
    }
}
