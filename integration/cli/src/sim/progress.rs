//! Progress of a long run, on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Silent for the first second. Then a terminal gets one line that rewrites itself, and a log gets
/// a line now and then.
pub(super) struct Progress {
    terminal: bool,
    next: Instant,
    shown: bool,
}

impl Progress {
    pub(super) fn new() -> Self {
        let terminal = io::stderr().is_terminal();
        let quiet = Duration::from_secs(if terminal { 1 } else { 2 });
        Self { terminal, next: Instant::now() + quiet, shown: false }
    }

    /// Notes that the fraction `done` of the run has been simulated.
    pub(super) fn update(&mut self, done: f64) {
        let now = Instant::now();
        if now < self.next {
            return;
        }
        let (pause, end) = if self.terminal { (100, '\r') } else { (5000, '\n') };
        (self.next, self.shown) = (now + Duration::from_millis(pause), true);
        let bar = "#".repeat((done * 30.0) as usize);
        let _ = write!(io::stderr(), "simulating [{bar:<30}] {:3.0}%{end}", done * 100.0);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal && self.shown {
            let _ = write!(io::stderr(), "{:50}\r", "");
        }
    }
}
