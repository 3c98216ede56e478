//! `rondo call`: one request from standard input.

use std::io::Read;

use anyhow::{Context as _, ensure};
use rondo::Method;

use crate::link::{HeaderFlags, Remote, Servers};
use crate::output;
use crate::serve::methods;
use crate::units::Size;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo hello | rondo call 127.0.0.1:7400 echo
  rondo call 127.0.0.1:7400 echo --loss 10% --reorder 5% < file | cmp - file
  rondo call db1:7400,db2:7400 whoami --header tenant=blue")]
pub(crate) struct Args {
    /// The server, as host:port; or several, with commas
    #[arg(value_name = "ADDR")]
    server: Servers,
    /// `echo`, `whoami`, or the number of any method
    #[arg(value_parser = method)]
    method: Method,
    #[command(flatten)]
    headers: HeaderFlags,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) fn method(text: &str) -> Result<Method, &'static str> {
    let number = match text.strip_prefix("0x") {
        _ if text == "echo" => return Ok(methods::ECHO),
        _ if text == "whoami" => return Ok(methods::WHOAMI),
        Some(hex) => u16::from_str_radix(hex, 16),
        None => text.parse(),
    };
    number.map(Method).map_err(|_| "write `echo`, `whoami`, or a method's number up to 65535")
}

/// Reads all of standard input, unless it is over `limit`.
pub(crate) fn read_input(limit: Size) -> anyhow::Result<Vec<u8>> {
    let mut input = Vec::new();
    let mut bounded = std::io::stdin().take(limit.bytes().saturating_add(1));
    bounded.read_to_end(&mut input).context("cannot read standard input")?;
    ensure!(
        input.len() as u64 <= limit.bytes(),
        "the input is over the limit of {limit} ({} bytes): raise --max-message on both sides",
        limit.bytes(),
    );
    Ok(input)
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let headers = args.headers.parse()?;
    // It takes no request, so it must not wait for a terminal.
    let request = if args.method == methods::WHOAMI {
        Vec::new()
    } else {
        read_input(args.remote.link.max_message)?
    };
    let reply = args.remote.visit(&args.server, async |callee| {
        Ok(callee.with_headers(headers).call(args.method, request.into()).await?)
    });
    output::write(&reply?)
}
