//! `rondo call`: one request from standard input.

use std::io::Read;

use anyhow::{Context as _, ensure};
use rondo::{App, CallError, Context, Endpoint, Message, Method, Transport};

use crate::link::{Remote, Visit};
use crate::output;
use crate::serve::methods;
use crate::units::Size;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo hello | rondo call 127.0.0.1:7400 echo
  rondo call 127.0.0.1:7400 echo --loss 10% --reorder 5% < file | cmp - file")]
pub(crate) struct Args {
    /// The server, as host:port
    #[arg(value_name = "ADDR")]
    server: crate::link::Address,
    /// `echo`, or the number of any method
    #[arg(value_parser = method)]
    method: Method,
    #[command(flatten)]
    remote: Remote,
}

fn method(text: &str) -> Result<Method, &'static str> {
    let number = match text.strip_prefix("0x") {
        _ if text == "echo" => return Ok(methods::ECHO),
        Some(hex) => u16::from_str_radix(hex, 16),
        None => text.parse(),
    };
    number.map(Method).map_err(|_| "write `echo`, or a method's number up to 65535")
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
    let request = read_input(args.remote.link.max_message)?;
    output::write(&args.remote.visit(&args.server, Call { method: args.method, request })?)
}

struct Call {
    method: Method,
    request: Vec<u8>,
}

struct Awaited(Option<Result<Vec<u8>, CallError>>);

impl App for Awaited {
    fn on_completion(&mut self, _: &mut Context, _: u64, result: Result<Message<'_>, CallError>) {
        self.0 = Some(result.map(Message::into_vec));
    }
}

impl Visit for Call {
    type Output = Vec<u8>;

    fn run<T: Transport>(
        self,
        mut endpoint: Endpoint<T>,
        server: std::net::SocketAddr,
        timeout: std::time::Duration,
    ) -> anyhow::Result<Vec<u8>> {
        let session = endpoint.connect(server)?;
        let started = endpoint.call_with_timeout(session, self.method, self.request, 0, timeout);
        started.map_err(CallError::from)?;
        let mut awaited = Awaited(None);
        endpoint.run_until(&mut awaited, |awaited| awaited.0.is_some());
        Ok(awaited.0.context("the call has no result")??)
    }
}
