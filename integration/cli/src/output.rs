//! What every command prints, and how it exits.
//!
//! Results go to standard output, through this module; logs and progress go to standard error. A
//! command returns `anyhow::Result<()>`: a [`usage`] error exits 2, and any other exits 1.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;

/// The flag that chooses between text for people and JSON for scripts.
#[derive(clap::Args, Clone, Copy, Debug)]
pub(crate) struct Format {
    /// Print the result, and the settings used, as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `report` as one line of JSON, or as its text and a newline. A report holds its
    /// figures at the top level, and what was asked for in a `settings` field.
    pub(crate) fn print(self, report: &(impl Serialize + Display)) -> anyhow::Result<()> {
        if self.json { json_line(report) } else { line(report) }
    }
}

/// Writes `text` and a newline to standard output.
pub(crate) fn line(text: impl Display) -> anyhow::Result<()> {
    write(format!("{text}\n").as_bytes())
}

/// Writes `value` as one line of JSON, piece by piece, so that a large one is never held as text.
pub(crate) fn json_line(value: &impl Serialize) -> anyhow::Result<()> {
    stream(|stdout| {
        let mut buffered = io::BufWriter::new(stdout);
        serde_json::to_writer(&mut buffered, value)?;
        buffered.write_all(b"\n").and_then(|()| buffered.flush())
    })
}

/// Writes to standard output.
pub(crate) fn write(bytes: &[u8]) -> anyhow::Result<()> {
    stream(|stdout| stdout.write_all(bytes))
}

/// A reader that left early, as `head` does, is no failure.
fn stream(write: impl FnOnce(&mut io::StdoutLock<'_>) -> io::Result<()>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error in how the command was called, which the argument parser could not see.
pub(crate) fn usage(message: impl Display) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Reports a failure with its causes, and gives the exit status.
pub(crate) fn exit_status(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // With standard error closed, the status is all that can be told.
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}
