//! Writing to the terminal.

use std::io::{self, ErrorKind, Write};

use cbank_compile::report::VERBATIM;
use cbank_text::plain;
use log::{Level, LevelFilter, Log, Metadata, Record};

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes to standard error in one piece, so that parallel builds do not interleave.
pub fn print_aside(text: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Text with each of its lines made safe for the terminal.
pub fn plain_lines(text: &str) -> String {
    text.lines().map(|line| plain(line) + "\n").collect()
}

/// Prints an error, whatever the log level.
pub fn error(error: &anyhow::Error) {
    print_aside(&format!("cbank: error: {}\n", plain(&format!("{error:#}"))));
}

/// Sends every crate's messages to standard error.
pub fn start_logging() {
    log::set_logger(&Logger).expect("no logger is set before `main`");
    log::set_max_level(LevelFilter::Info);
}

/// Follows `--log`.
pub fn set_level(level: Option<&str>) -> anyhow::Result<()> {
    let level = level.unwrap_or_default();
    log::set_max_level(match level.trim().to_ascii_lowercase().as_str() {
        "off" | "quiet" | "0" => LevelFilter::Off,
        "warn" => LevelFilter::Warn,
        "info" | "" => LevelFilter::Info,
        "debug" | "verbose" => LevelFilter::Debug,
        other => {
            anyhow::bail!(
                "`{other}` is not a valid value for --log or CBANK_LOG: expected off, warn, info or debug"
            )
        }
    });
    Ok(())
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("cbank")
    }

    fn log(&self, record: &Record) {
        let text = record.args().to_string();
        let label = match record.level() {
            _ if !self.enabled(record.metadata()) => return,
            _ if record.target() == VERBATIM => return print_aside(&plain_lines(&text)),
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        print_aside(&format!("cbank: {label}{}\n", plain(&text)));
    }

    fn flush(&self) {}
}
