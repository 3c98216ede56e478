//! tonic, tarpc and quinn under the loads, each with what suits one core best: a
//! single-threaded runtime that never sleeps, mimalloc, wide windows and no Nagle delay.

mod grpc;
mod quic;
mod tarpc_tcp;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::ensure;
use bytes::Bytes;
use clap::Parser;
use rondo_compare::load::{Load, Mode, Tally, reply_to};
use rondo_compare::pair::{self, Server};
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Flow-control windows and message limits: more than any load has in flight.
const WIDE: u32 = 16 << 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    Tonic,
    Tarpc,
    Quinn,
}

#[derive(Parser)]
struct Args {
    name: Name,
    #[command(flatten)]
    load: Load,
}

/// A peer's client. Its clones share one connection.
trait Peer: Clone + 'static {
    /// Prints what [`connect`](Self::connect) needs on one line, then serves for ever.
    async fn serve(mode: Mode) -> anyhow::Result<()>;
    async fn connect(line: &str, mode: Mode) -> anyhow::Result<Self>;
    async fn call(&mut self, request: Bytes) -> anyhow::Result<Bytes>;
}

fn main() -> anyhow::Result<()> {
    let Args { name, load } = Args::parse();
    let is_supported = load.mode.sockets() == 1 || matches!(name, Name::Tarpc);
    ensure!(is_supported, "only tarpc is set up for many connections");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Running every ready task before the next poll for I/O gives the largest writes.
        .event_interval(4096)
        .build()?;
    // A task that is always ready makes the runtime poll for I/O instead of sleeping.
    runtime.spawn(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    let tasks = tokio::task::LocalSet::new();
    match name {
        Name::Tonic => tasks.block_on(&runtime, run::<grpc::Client>(load)),
        Name::Tarpc => tasks.block_on(&runtime, run::<tarpc_tcp::EchoClient>(load)),
        Name::Quinn => tasks.block_on(&runtime, run::<quinn::Connection>(load)),
    }
}

async fn run<P: Peer>(load: Load) -> anyhow::Result<()> {
    if pair::is_server() {
        return P::serve(load.mode).await;
    }
    let (_server, line) = Server::start_twin()?;
    let mut clients = Vec::new();
    for _ in 0..load.mode.sockets() {
        clients.push(P::connect(&line, load.mode).await?);
    }
    let request = Bytes::from(load.mode.request());
    let tally = Rc::new(RefCell::new(Tally::start(load)));
    let mut callers = JoinSet::new();
    for client in clients.iter().cycle().take(load.mode.in_flight()) {
        let (mut client, request, tally) = (client.clone(), request.clone(), tally.clone());
        callers.spawn_local(async move {
            while tally.borrow().running() {
                let reply = client.call(request.clone()).await?;
                ensure!(reply == reply_to(&request), "a wrong reply");
                tally.borrow_mut().add(1);
            }
            Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    tally.borrow_mut().print(request.len())
}

fn answer(request: &Bytes) -> Bytes {
    request.slice_ref(reply_to(request))
}
