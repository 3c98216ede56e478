//! The server's process.

use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Outcome;

/// Dropping it sends `SIGKILL`.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) fn start(arguments: [&str; 2]) -> Outcome<Self> {
        let program = std::env::current_exe()?;
        Ok(Self(Command::new(program).args(arguments).stdin(Stdio::piped()).spawn()?))
    }

    pub(crate) fn signal(&self, signal: Signal) -> Outcome {
        Ok(kill(Pid::from_raw(self.0.id().try_into()?), signal)?)
    }

    pub(crate) fn check(&mut self) -> Outcome {
        match self.0.try_wait()? {
            Some(status) => Err(format!("the server ended by itself: {status}").into()),
            None => Ok(()),
        }
    }

    /// Closes its input, upon which it makes its own last checks and ends.
    pub(crate) fn finish(mut self) -> Outcome {
        let status = self.0.wait()?;
        if status.success() { Ok(()) } else { Err(format!("the server failed: {status}").into()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _already_gone = self.0.kill().and_then(|()| self.0.wait());
    }
}
