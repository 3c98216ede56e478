//! Runs the binary.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;

/// On a loaded machine a process can go unscheduled for seconds, and must not be taken for dead.
pub(crate) const PATIENT: &str = "--peer-timeout 60s";
pub(crate) const BAD_NETWORK: &str = "--loss 10% --duplicate 5% --reorder 5%";

/// A running `rondo`, which is killed if the test ends first.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn start(args: &str) -> Self {
        Self::spawn(Command::new(env!("CARGO_BIN_EXE_rondo")), args)
    }

    /// The same under `ulimit` with these flags.
    pub(crate) fn limited(limits: &str, args: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("ulimit {limits} && exec \"$0\" \"$@\""),
            env!("CARGO_BIN_EXE_rondo"),
        ]);
        Self::spawn(shell, args)
    }

    fn spawn(mut command: Command, args: &str) -> Self {
        command.args(args.split_whitespace()).env_remove("RONDO_LOG");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for a line on standard error that starts with `start`.
    pub(crate) fn await_message(&mut self, start: &str) -> String {
        // Unbuffered, so that later lines are left for `finish`.
        let lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        lines.map(Result::unwrap).find(|line| line.starts_with(start)).expect(start)
    }

    pub(crate) fn finish(&mut self, input: &[u8]) -> Finished {
        fn all(pipe: Option<impl Read>) -> Vec<u8> {
            let mut bytes = Vec::new();
            pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
            bytes
        }
        // A command that fails early does not read its input.
        let _ = self.0.stdin.take().map(|mut stdin| stdin.write_all(input));
        let (stdout, stderr) = (all(self.0.stdout.take()), all(self.0.stderr.take()));
        Finished(Output { status: self.0.wait().unwrap(), stdout, stderr })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Finished(pub(crate) Output);

impl Finished {
    /// Checks the exit status, and that standard error mentions `message`.
    #[track_caller]
    pub(crate) fn exits(self, status: i32, message: &str) -> Self {
        let messages = String::from_utf8_lossy(&self.0.stderr);
        assert_eq!(self.0.status.code(), Some(status), "{messages}");
        assert!(messages.contains(message), "no `{message}` in: {messages}");
        self
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0, "")
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.0.stdout).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.0.stdout).unwrap()
    }
}

pub(crate) fn rondo(args: &str) -> Finished {
    Process::start(args).finish(&[])
}

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) address: String,
    pub(crate) lines: Lines<BufReader<ChildStdout>>,
}

impl Server {
    pub(crate) fn start(flags: &str) -> Self {
        Self::on("127.0.0.1:0", flags)
    }

    pub(crate) fn on(address: &str, flags: &str) -> Self {
        Self::of(Process::start(&format!("serve --listen {address} {PATIENT} {flags}")))
    }

    pub(crate) fn limited(limits: &str, flags: &str) -> Self {
        Self::of(Process::limited(limits, &format!("serve --listen 127.0.0.1:0 {PATIENT} {flags}")))
    }

    fn of(mut process: Process) -> Self {
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let line = lines.next().expect("the server did not start").unwrap();
        Self { process, address: line.strip_prefix("listening on ").unwrap().into(), lines }
    }

    /// Starts `rondo COMMAND ADDR REST`.
    pub(crate) fn client(&self, command: &str, rest: &str) -> Process {
        let timeout =
            if command == "bench" || rest.contains("--timeout") { "" } else { "--timeout 2min" };
        Process::start(&format!("{command} {} {rest} {timeout} {PATIENT}", self.address))
    }

    pub(crate) fn run(&self, command: &str, rest: &str) -> Finished {
        self.client(command, rest).finish(&[])
    }
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
