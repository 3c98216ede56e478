//! `rondo doctor`: what this host offers, and what to change.

mod dpdk;
mod host;
mod mtu;

use std::fmt;

use serde::Serialize;

use crate::link::Address;
use crate::output::Format;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rondo doctor
  rondo doctor 10.0.0.1:7400          also measures the path's MTU, to a `rondo serve`
  rondo doctor --eal \"-a 3b:00.0\"     also starts DPDK, and describes that port")]
pub(crate) struct Args {
    /// A server to measure the path's MTU to, as host:port
    #[arg(value_name = "ADDR")]
    server: Option<Address>,
    /// Start DPDK with these EAL arguments, and fail unless it finds a port
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    eal: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Rondo runs, but slower or without some feature.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, detail: detail.into(), remedy: None }
    }

    /// Makes the finding a warning, unless all is `well`.
    fn or_warn(self, well: bool, remedy: impl Into<String>) -> Self {
        if well { self } else { Self { status: Status::Warn, remedy: Some(remedy.into()), ..self } }
    }

    fn fail(check: &'static str, detail: impl ToString, remedy: &str) -> Self {
        Self {
            check,
            status: Status::Fail,
            detail: detail.to_string(),
            remedy: Some(remedy.into()),
        }
    }
}

#[derive(Serialize)]
struct Report {
    findings: Vec<Finding>,
    settings: serde_json::Value,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { check, status, detail, remedy } in &self.findings {
            writeln!(f, "{:5} {check:15} {detail}", format!("{status:?}").to_lowercase())?;
            if let Some(remedy) = remedy {
                writeln!(f, "{:21} remedy: {remedy}", "")?;
            }
        }
        let count = |status| self.findings.iter().filter(|found| found.status == status).count();
        write!(f, "\nFailures: {}. Warnings: {}.", count(Status::Fail), count(Status::Warn))
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut findings = host::examine();
    findings.push(mtu::of_interfaces());
    findings.extend(args.server.as_ref().map(mtu::of_path));
    findings.extend(dpdk::examine(args.eal.as_deref()));
    let report = Report {
        findings,
        settings: serde_json::json!({ "eal": args.eal, "server": args.server }),
    };
    args.format.print(&report)?;
    match report.findings.iter().find(|finding| finding.status == Status::Fail) {
        Some(failed) => anyhow::bail!("{}: {}", failed.check, failed.detail),
        None => Ok(()),
    }
}

/// The trimmed text of a file under `/proc` or `/sys`.
fn read(path: impl AsRef<std::path::Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
