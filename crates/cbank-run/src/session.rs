//! cbank's side of one command, from before it starts until the summary.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use anyhow::{Context, Result};
use cbank_compile::launcher::trial::Trial;
use cbank_compile::{Compiler, Settings};
use cbank_hook::protocol::{PATIENCE_VARIABLE, SOCKET_VARIABLE};
use cbank_system::Cache;
use log::warn;
use tempfile::TempDir;

use crate::job::Setup;
use crate::launch::{Hook, path_through_proc};
use crate::server::{Rewriter, Server};
use crate::{assemblers, frameworks};

const TIMEOUT_VARIABLE: &str = "CBANK_TIMEOUT";
const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
/// How much longer than a worker's limit the hook waits before it takes cbank for stuck.
const GRACE_SECONDS: u64 = 10;
/// The limit of a cache that lasts for one command.
const TEMPORARY_CACHE_BYTES: u64 = 1 << 32;
/// The longest path that a socket can have.
const SOCKET_PATH_BYTES: usize = 107;

/// Answers the hook in each process of a command. It serves until this process ends.
pub struct Session {
    server: Arc<Server>,
    hook: Hook,
    socket: PathBuf,
    framework_folders: Vec<(&'static str, PathBuf)>,
    /// The socket's path may lead through the open folder.
    _folder: (File, TempDir),
}

/// The settings, once they are known to be valid.
pub struct Prepared {
    setup: Setup,
    executable: PathBuf,
    cache: Option<Cache>,
    named_ptxas: Option<assemblers::Assembler>,
    timeout: u64,
}

impl Session {
    /// Reads the settings and the plan for a command. Any error is the user's to mend.
    pub fn prepare(settings: &Settings, command: &[OsString]) -> Result<Prepared> {
        let executable = command.first().and_then(|it| which::which(it).ok());
        let executable = std::path::absolute(executable.unwrap_or(".".into()))?;
        let is_script = |it: &&Path| it.extension().is_some_and(|it| it == "py") && it.is_file();
        let script = command.iter().map(Path::new).find(is_script);
        let program = script.unwrap_or(&executable).canonicalize()?;
        let plan = Compiler::new(settings, &program)?.plan_file;
        let timeout = env::var_os(TIMEOUT_VARIABLE).filter(|it| !it.is_empty());
        let timeout = timeout.map_or(Ok(DEFAULT_TIMEOUT_SECONDS), |text| {
            let seconds = text.to_str().and_then(|it| it.trim().parse::<NonZero<u32>>().ok());
            seconds.map(|it| it.get().into()).with_context(|| {
                format!("{text:?} is not a valid value for {TIMEOUT_VARIABLE}: expected seconds, from 1 up")
            })
        })?;
        Ok(Prepared {
            setup: Setup {
                settings: settings.clone(),
                plan: (plan.path.into(), plan.text),
                program: program.into(),
                trial: None,
            },
            executable,
            cache: Cache::from_environment()?,
            named_ptxas: assemblers::named()?,
            timeout,
        })
    }

    /// Starts to serve. An error here is no fault of the user's, and the command can still run without cbank.
    pub fn start(prepared: Prepared) -> Result<Self> {
        survive_the_file_size_limit();
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let is_usable = |cache: &Cache| {
            let why = "it cannot be written, belongs to another user, or can be written by others";
            let folder = cache.folder("hook");
            folder
                .inspect_err(|_| warn!("the cache is not used, since {why}"))
                .is_ok()
        };
        let cache = prepared.cache.filter(is_usable);
        let hook = Hook::unpack(cache.as_ref())?;
        let cache =
            cache.unwrap_or_else(|| Cache::at(folder.path().join("cache"), TEMPORARY_CACHE_BYTES));

        let (open_folder, mut socket) = (File::open(&folder)?, folder.path().join("socket"));
        if socket.as_os_str().len() > SOCKET_PATH_BYTES {
            socket = path_through_proc(&open_folder).join("socket");
        }
        let listener = UnixListener::bind(&socket)?;
        let framework_folders = frameworks::folders(&cache)?;
        let rewriter = Rewriter::new(prepared.setup, cache, prepared.timeout)?;
        let server = Arc::new(Server::new(
            rewriter,
            prepared.executable,
            prepared.named_ptxas,
        ));
        let serving = Arc::clone(&server);
        thread::Builder::new().spawn(move || serving.serve(&listener))?;
        Ok(Self {
            server,
            hook,
            socket,
            framework_folders,
            _folder: (open_folder, folder),
        })
    }

    /// Sets the variables through which the command and all that it starts reach this session.
    pub fn attach(&self, command: &mut Command) {
        let rewriter = &self.server.rewriter;
        self.hook.attach(command);
        command.env(SOCKET_VARIABLE, &self.socket);
        command.env(
            PATIENCE_VARIABLE,
            (rewriter.timeout + GRACE_SECONDS).to_string(),
        );
        command.envs(self.framework_folders.iter().cloned());
    }

    /// Follows a trial of `cbank tune` from now on, and at once rewrites for it every module seen so far.
    pub fn follow(&self, trial: &Trial) {
        self.server.rewriter.follow(trial);
    }

    /// Logs only why modules were left alone.
    pub fn explain_obstacles(&self) {
        self.server.take_summary().log_causes();
    }

    /// Logs what became of the modules since the last summary.
    pub fn summarize(&self) {
        self.server.take_summary().log();
    }
}

/// Under `ulimit -f`, a large write would end cbank and so the program. With a handler it only fails, and unlike
/// an ignored signal, a handler is not passed on to the program.
fn survive_the_file_size_limit() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe {
        if libc::signal(libc::SIGXFSZ, do_nothing as *const () as usize) == libc::SIG_IGN {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
}
