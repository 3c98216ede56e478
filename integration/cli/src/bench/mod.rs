//! `rondo bench`: a load generator.

mod endpoints;
mod generator;
mod latency;
mod local;
pub(crate) mod report;
mod run;
mod settings;
mod throwaway;
mod workload;
mod ycsb;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use rondo::{Config, Transport};

use crate::link::{self, Job, Role, Waiting};
use crate::os;
use crate::output::Format;
use endpoints::Endpoints;
use local::LocalServer;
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
  rondo bench --local udp --sockets 200                              many clients
  rondo bench --local udp --workload sleep --rate 4000 --call-timeout 100ms  overload
  rondo bench 10.0.0.1:7400 --workload ycsb-b --rate 500k --json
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
    settings.link.wait.get_or_insert(if has_own_core { Waiting::Spin } else { Waiting::Adaptive });
    let throwaway = settings.tls.then(Throwaway::new).transpose()?;
    let config = settings.config(match &settings.server {
        Some(server) => settings.link.tls.for_client(server)?,
        None => throwaway.as_ref().map(Throwaway::client).transpose()?,
    })?;
    let start = |link| {
        LocalServer::start(
            link,
            (settings.workers, config.max_sessions),
            throwaway,
            &mut settings.link,
        )
    };
    let mut server = settings.local.map(start).transpose()?;
    let peer = &match &server {
        Some(server) => vec![server.address],
        None => settings.server.as_ref().context("no server was named")?.resolve()?,
    };
    let bench = Bench { settings: &settings, config, peer, server: server.as_mut(), progress };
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
    progress: bool,
}

impl Job for Bench<'_> {
    type Output = (Figures, anyhow::Result<()>);
    const HOT: bool = true;

    fn run<T: Transport>(self, transports: Vec<T>) -> anyhow::Result<Self::Output> {
        // Only now, or DPDK's own threads would inherit the core.
        if let Some(core) = self.server.as_ref().and_then(|server| server.client_core) {
            os::pin(core)?;
        }
        let interrupted = os::interruption()?;
        let open = |transport| self.settings.link.endpoint(transport, self.config.clone());
        let all = transports.into_iter().map(open).collect::<Result<_, _>>()?;
        let mut endpoints = Endpoints::new(all);
        let peer = link::find_server(&mut endpoints.first, self.peer, Duration::MAX);
        let peer = peer.with_context(|| format!("cannot connect to any of {:?}", self.peer))?;
        Run::new(self.settings, endpoints, self.server, &interrupted, self.progress).measure(peer)
    }
}
