//! Sets a command up to be recorded, and gathers what its processes wrote.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use cbank_inject::handover;
use tempfile::TempDir;

use crate::observation::{self, Gaps, Observation};
use crate::{Error, Event, Reader, cupti, file};

const RECORDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inject.so"));

/// What to record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Uploads, launches, all that orders them, and each kernel's total time.
    Watch,
    /// Each launch's time and values, and a hash of each copy to the host.
    Tuning,
}

/// The temporary folder that holds the recorder and its output. Dropping it removes the folder.
#[derive(Debug)]
pub struct Recording {
    folder: TempDir,
}

impl Recording {
    /// Finds CUPTI, unpacks the recorder, and names both in the command's environment, which its
    /// child processes inherit. Keep the result until the command has ended.
    pub fn attach(command: &mut Command, mode: Mode) -> Result<Self, Error> {
        let cupti = cupti::find()?;
        let folder = TempDir::with_prefix("cbank-")?;
        let recording = Self { folder };
        let recorder = recording.folder.path().join("libcbank_recorder.so");
        fs::write(&recorder, RECORDER)?;
        fs::create_dir(recording.output())?;
        let is_tuning = if mode == Mode::Tuning { "1" } else { "0" };
        command
            .env("CUDA_INJECTION64_PATH", recorder)
            .env(handover::FOLDER_VARIABLE, recording.output())
            .env(handover::CUPTI_VARIABLE, cupti)
            .env(handover::TUNING_VARIABLE, is_tuning);
        Ok(recording)
    }

    fn output(&self) -> PathBuf {
        self.folder.path().join("events")
    }

    /// All that was recorded, as the bytes of one trace, with the processes in the order that they
    /// started CUDA.
    pub fn trace(&self) -> Result<impl Read + '_, Error> {
        let files = fs::read_dir(self.output())?.map(|entry| Ok(entry?.path()));
        let mut files = files.collect::<io::Result<Vec<_>>>()?;
        if files.is_empty() {
            return Err(Error::NeverAttached);
        }
        files.sort();
        let processes = Processes {
            current: Box::new(io::empty()),
            later: files.into(),
        };
        Ok(file::around(processes))
    }

    /// Shows what a [`Mode::Tuning`] recording holds, one thing at a time. It is an error if the
    /// recorder attached to no process, or if any process refused it.
    pub fn observe(&self, observer: impl FnMut(Observation)) -> Result<Gaps, Error> {
        observation::replay(Reader::new(self.trace()?)?, observer)
    }
}

/// Opens one file at a time, since a test suite can start thousands of processes.
struct Processes {
    current: Box<dyn Read>,
    later: VecDeque<PathBuf>,
}

impl Read for Processes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.current.read(buffer)? {
                0 if !buffer.is_empty() && !self.later.is_empty() => {
                    self.current = records_of(&self.later[0])?;
                    self.later.pop_front();
                }
                read => return Ok(read),
            }
        }
    }
}

fn records_of(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut source = File::open(path)?;
    let mut header = [0; handover::HEADER_BYTES as usize];
    let [length, flags] = match source.read_exact(&mut header) {
        // The disk was full from the start.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => [0, handover::INCOMPLETE],
        result => result.map(|()| [0, 1].map(|at| u64::from_ne_bytes(header.as_chunks().0[at])))?,
    };
    let lost = (flags & handover::INCOMPLETE != 0).then(|| file::record(&Event::Lost));
    let lost = Cursor::new(lost.unwrap_or_default());
    Ok(Box::new(source.take(length).chain(lost)))
}
