//! `rondo stream`: standard input through one two-way stream to standard output.

use std::io::{self, Read, Write};

use anyhow::Context;
use rondo::tokio::Sender;
use rondo::{CallError, Method, Refusal};
use tokio::runtime::Handle;

use crate::link::{self, Flags, HeaderFlags, Servers};
use crate::units::Time;

/// The most that one message takes of the input.
const CHUNK: usize = 256 << 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rondo stream 127.0.0.1:7400 echo < file | cmp - file
  tail -f log | rondo stream 127.0.0.1:7400 echo --header tenant=blue")]
pub(crate) struct Args {
    /// The server, as host:port; or several, with commas
    #[arg(value_name = "ADDR")]
    server: Servers,
    /// `echo`, `whoami`, or the number of any method
    #[arg(value_parser = crate::call::method)]
    method: Method,
    #[command(flatten)]
    headers: HeaderFlags,
    /// How long the whole stream may take [default: no limit]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Time>,
    #[command(flatten)]
    link: Flags,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let headers = args.headers.parse()?;
    link::visit(&args.link, &args.server, args.timeout, async |callee| {
        let (sender, mut receiver) = callee.with_headers(headers).open_stream(args.method).await?;
        // It is not joined: the stream can end while a terminal has nothing to say.
        let (runtime, (report, failures)) = (Handle::current(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let mut sender = sender;
            match runtime.block_on(send_input(&mut sender)) {
                Ok(()) => sender.close(),
                // The sender is dropped after this, which cancels the stream.
                Err(error) => _ = report.send(error),
            }
        });
        loop {
            let message = receiver.recv().await;
            let message = message.map_err(|error| failures.try_recv().unwrap_or(error.into()))?;
            let is_last = message.is_none();
            let bytes = match message {
                Some(message) => message,
                None => receiver.reply().await?,
            };
            let mut stdout = io::stdout().lock();
            match stdout.write_all(&bytes).and_then(|()| stdout.flush()) {
                Ok(()) if !is_last => {}
                // A reader that left early, as `head` does, is no failure.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => return written.context("cannot write to standard output"),
            }
        }
    })
}

/// If the stream ends first, the receiver tells why.
async fn send_input(sender: &mut Sender) -> anyhow::Result<()> {
    let (mut stdin, mut buffer, mut longest) = (io::stdin().lock(), vec![0; CHUNK], CHUNK);
    loop {
        let mut unsent = match stdin.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => &buffer[..len],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error).context("cannot read standard input"),
        };
        while !unsent.is_empty() {
            let (message, rest) = unsent.split_at(unsent.len().min(longest));
            match sender.send(message).await {
                Ok(()) => unsent = rest,
                Err(CallError::Refused(Refusal::TooLarge { limit: limit @ 1.., .. })) => {
                    longest = limit
                }
                Err(error @ CallError::Refused(_)) => return Err(error.into()),
                Err(_) => return Ok(()),
            }
        }
    }
}
