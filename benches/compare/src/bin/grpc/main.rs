//! The same generated gRPC client and server, over Rondo or over tonic's own HTTP/2.

mod service;
mod transports;

use std::sync::{Arc, Mutex};

use anyhow::ensure;
use clap::Parser;
use futures_util::stream;
use rondo_compare::load::{Load, Mode, Tally};
use rondo_compare::pair::{self, Server};
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::client::GrpcService;

use service::bench_client::BenchClient;
use service::{Answer, Ask, LONGEST, is_intact, payload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A stream's messages are counted together, about so many bytes at a time.
const COUNTED_BYTES: u32 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Transport {
    Rondo,
    Http2,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    Unary,
    /// An endless stream from the server
    Download,
    /// An endless stream to it
    Upload,
}

#[derive(Clone, Copy, Parser)]
struct Args {
    transport: Transport,
    kind: Kind,
    /// Bytes in each of the client's messages
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(..=LONGEST as i64))]
    size: u32,
    /// Bytes in each of the server's
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(..=LONGEST as i64))]
    reply_size: u32,
    /// Calls or streams at once
    #[arg(long, default_value_t = 1)]
    in_flight: usize,
    /// Use mutual TLS
    #[arg(long)]
    tls: bool,
    /// Use a multi-threaded runtime with so many workers, which share their process's one core
    #[arg(long)]
    workers: Option<usize>,
    /// Leave the runtime and Rondo to wait as they do by default, and not always spin
    #[arg(long)]
    sleep: bool,
    /// Over Rondo, serve through tonic's `Routes`, as HTTP/2 always does
    #[arg(long)]
    routes: bool,
    /// How long to measure
    #[arg(long, default_value_t = 0.5)]
    seconds: f64,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    // Before any worker starts, since this chooses the core.
    let server = (!pair::is_server()).then(Server::start_twin).transpose()?;
    let mut builder =
        args.workers.map_or_else(Builder::new_current_thread, |_| Builder::new_multi_thread());
    builder.enable_all().worker_threads(args.workers.unwrap_or(1));
    if !args.sleep {
        // Running every ready task before the next poll for I/O gives the largest writes.
        builder.event_interval(4096);
    }
    let runtime = builder.build()?;
    if args.transport == Transport::Http2 && !args.sleep {
        // A task that is always ready makes the runtime poll for I/O instead of sleeping.
        runtime.spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
    }
    runtime.block_on(async {
        let Some((_, line)) = &server else { return transports::serve(&args).await };
        let peer = serde_json::from_str(line)?;
        match args.transport {
            Transport::Rondo => run(args, transports::over_rondo(&args, &peer).await?).await,
            Transport::Http2 => run(args, transports::over_http2(&args, &peer).await?).await,
        }
    })
}

trait Channel:
    GrpcService<
        Body,
        ResponseBody = Body,
        Future: Send,
        Error: std::error::Error + Send + Sync + 'static,
    > + Clone
    + Send
    + 'static
{
}
impl Channel for rondo_grpc::Channel {}
impl Channel for tonic::transport::Channel {}

async fn run(args: Args, channel: impl Channel) -> anyhow::Result<()> {
    // The first use builds the payloads.
    payload(0);
    let mode =
        if args.kind == Kind::Unary && args.in_flight == 1 { Mode::Latency } else { Mode::Rate };
    let tally = Arc::new(Mutex::new(Tally::start(Load { mode, seconds: args.seconds })));
    let client = BenchClient::new(channel).max_decoding_message_size(2 * LONGEST);
    let callers: JoinSet<_> =
        (0..args.in_flight).map(|_| call(args, client.clone(), Arc::clone(&tally))).collect();
    callers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    tally.lock().unwrap().print(args.size.max(args.reply_size) as usize)
}

async fn call(
    args: Args,
    mut client: BenchClient<impl Channel>,
    tally: Arc<Mutex<Tally>>,
) -> anyhow::Result<()> {
    let ask = move |answers| Ask {
        payload: payload(args.size as usize),
        answer_bytes: args.reply_size,
        answers,
    };
    let check = |answer: Option<Answer>| {
        ensure!(
            answer.is_some_and(|Answer { payload }| payload.len() == args.reply_size as usize
                && is_intact(&payload)),
            "a wrong answer"
        );
        Ok(())
    };
    let goes_on_after = |messages: u32| {
        let mut tally = tally.lock().unwrap();
        tally.add(messages as usize);
        tally.running()
    };
    let together = (COUNTED_BYTES / args.size.max(args.reply_size).max(1)).max(1);
    let (mut answers, per_count) = match args.kind {
        Kind::Unary => loop {
            check(Some(client.unary(ask(1)).await?.into_inner()))?;
            if !goes_on_after(1) {
                return Ok(());
            }
        },
        Kind::Download => (client.download(ask(u32::MAX)).await?.into_inner(), together),
        Kind::Upload => {
            let asks = (1..=together).cycle().map(move |place| ask((place == together).into()));
            (client.upload(stream::iter(asks)).await?.into_inner(), 1)
        }
    };
    loop {
        for _ in 0..per_count {
            check(answers.message().await?)?;
        }
        if !goes_on_after(together) {
            return Ok(());
        }
    }
}
