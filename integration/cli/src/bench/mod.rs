//! `rondo bench`: a load generator.

mod endpoints;
mod generator;
mod latency;
mod local;
mod phase;
pub(crate) mod report;
mod run;
mod settings;
mod streamer;
mod tasks;
mod throwaway;
mod workload;
mod ycsb;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use rondo::Config;

use crate::link::{self, Api, Job, Port, Role, Waiting};
use crate::os;
use crate::output::Format;
use endpoints::Endpoints;
use local::LocalServer;
use phase::Progress;
use report::{Figures, Report};
use run::Run;
use settings::Settings;
use throwaway::Throwaway;

/// How long a DPDK link may take to come up.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rondo bench --local udp --in-flight 1                              latency
  rondo bench --local udp --in-flight 1024                           call rate
  rondo bench --local udp --size 4MiB --reply-size 32 --in-flight 2  bandwidth
  rondo bench --local udp --tls --in-flight 1024                     encrypted
  rondo bench --local udp --api tokio --in-flight 1024               async
  rondo bench --local udp --workload stream --size 64KiB             a stream
  rondo bench --local udp --sockets 200                              many clients
  rondo bench --local udp --workload sleep --rate 4000 --call-timeout 100ms  overload
  rondo bench 10.0.0.1:7400 --workload ycsb-b --rate 500k --json
  rondo bench 10.0.0.1:7400,10.0.0.2:7400 --duration 1min
  rondo bench 10.0.0.1:7400 --workload incr --calls 100k --loss 10% --duplicate 10%")]
pub(crate) struct Args {
    /// Show the live line even where standard error is no terminal
    #[arg(long)]
    progress: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    settings: Settings,
}

pub(crate) fn run(Args { progress, format, mut settings }: Args) -> anyhow::Result<()> {
    settings.settle()?;
    let has_own_core = settings.local.is_some() && os::allowed_cores().len() > 1;
    // Under tokio the endpoint shares its core, and waits as it does by default.
    let spins = has_own_core && settings.api() == Api::Raw;
    settings.link.wait.get_or_insert(if spins { Waiting::Spin } else { Waiting::Adaptive });
    let throwaway = settings.tls.then(Throwaway::new).transpose()?;
    let config = settings.config(match &settings.server {
        Some(server) => settings.link.tls.for_client(server)?,
        None => throwaway.as_ref().map(Throwaway::client).transpose()?,
    })?;
    let server_flags = [
        format!("--workers={}", settings.workers),
        format!("--max-sessions={}", config.max_sessions),
        format!("--api={}", link::name_of(settings.api())),
        format!("--runtime-threads={}", settings.runtime_threads()),
    ];
    let start = |link| LocalServer::start(link, &server_flags, throwaway, &mut settings.link);
    let mut server = settings.local.map(start).transpose()?;
    let peer = &match &server {
        Some(server) => vec![server.address],
        None => settings.server.as_ref().context("no server was named")?.resolve()?,
    };
    let bench = Bench {
        settings: &settings,
        config,
        peer,
        server: server.as_mut(),
        progress: Progress::new(progress),
    };
    let role = Role::Client { server: peer, patience: PATIENCE, sockets: settings.sockets };
    let (figures, outcome) = link::open(&settings.link, role, bench)?;
    drop(server);
    format.print(&Report { figures, settings: &settings })?;
    outcome
}

struct Bench<'a> {
    settings: &'a Settings,
    config: Config,
    /// The server's addresses.
    peer: &'a [SocketAddr],
    server: Option<&'a mut LocalServer>,
    progress: Progress,
}

impl Job for Bench<'_> {
    type Output = (Figures, anyhow::Result<()>);
    const HOT: bool = true;

    fn run<T: Port>(self, transports: Vec<T>) -> anyhow::Result<Self::Output> {
        // Only now, or DPDK's own threads would inherit the core.
        if let Some(core) = self.server.as_ref().and_then(|server| server.client_core) {
            os::pin(core)?;
        }
        let interrupted = os::interruption()?;
        let open = |transport| self.settings.link.endpoint(transport, self.config.clone());
        let all = transports.into_iter().map(open).collect::<Result<_, _>>()?;
        let (mut endpoints, mut peers) = (Endpoints::new(all), self.peer.to_vec());
        if !self.settings.has_several_servers() {
            let peer = link::find_server(&mut endpoints.first, self.peer, Duration::MAX);
            peers =
                vec![peer.with_context(|| format!("cannot connect to any of {:?}", self.peer))?];
        }
        let Self { settings, server, progress, .. } = self;
        if settings.api() == Api::Raw {
            return Run::new(settings, endpoints, server, &interrupted, progress).measure(peers[0]);
        }
        Api::runtime(settings.runtime_threads())?.block_on(async {
            let node = settings.api().node(endpoints.first)?;
            tasks::Run::new(settings, node, server, &interrupted, progress).measure(&peers).await
        })
    }
}
