//! Builds the programs that the probes run.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::probe::{Probe, Program};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Where each program is. One that no probe needs has an empty path.
#[derive(Default)]
pub struct Tools {
    pub rondo: PathBuf,
    pub memif_floor: PathBuf,
    pub peers: PathBuf,
    pub grpc: PathBuf,
}

impl Tools {
    pub fn build(probes: &[&Probe], rondo: Option<PathBuf>, dpdk: bool) -> anyhow::Result<Self> {
        let needs = |program| probes.iter().any(|probe| probe.program == program);
        let mut tools = Self::default();
        if let Some(path) = rondo {
            tools.rondo = path.canonicalize().with_context(|| format!("no {}", path.display()))?;
        } else if needs(Program::Rondo) {
            let features = if dpdk { "dpdk" } else { "" };
            let args = ["--release", "--package", "rondo-cli", "--features", features];
            tools.rondo = cargo_build(&Path::new(HERE).join("../.."), &args)?;
        }
        if needs(Program::MemifFloor) {
            tools.memif_floor = build_memif_floor()?;
        }
        if needs(Program::Peers) {
            let args = ["--profile", "peers", "--features", "peers", "--bin", "peers"];
            tools.peers = cargo_build(Path::new(HERE), &args)?;
        }
        if needs(Program::Grpc) {
            let args = ["--profile", "peers", "--features", "grpc", "--bin", "grpc"];
            tools.grpc = cargo_build(Path::new(HERE), &args)?;
        }
        Ok(tools)
    }
}

/// Runs `command`, with its messages shown, and returns its standard output.
fn stdout_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn cargo_build(directory: &Path, args: &[&str]) -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(directory).args(["build", "--message-format=json-render-diagnostics"]);
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    stdout_of(cargo.args(args))?.lines().rev().find_map(executable).context("no program was built")
}

fn build_memif_floor() -> anyhow::Result<PathBuf> {
    let source = Path::new(HERE).join("src/yardstick/memif.c");
    let program = std::env::current_exe()?.with_file_name("memif-floor");
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if modified(&program) <= modified(&source) {
        let flags = stdout_of(Command::new("pkg-config").args(["--cflags", "--libs", "libdpdk"]))?;
        let mut cc = Command::new("cc");
        cc.arg(&source).arg("-o").arg(&program).args(flags.split_whitespace());
        stdout_of(cc.args(["-O3", "-march=native", "-Wall"]))?;
    }
    Ok(program)
}

pub fn has_dpdk() -> bool {
    Command::new("pkg-config").args(["--exists", "libdpdk"]).status().is_ok_and(|s| s.success())
}

/// The processor and the kernel, for the head of a report.
pub fn machine() -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name);
    format!("{model}, Linux {}", read("/proc/sys/kernel/osrelease").trim())
}
