//! What `call` and `kv` share: an endpoint for one short visit to a server.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rondo::{CallError, Config, Endpoint, Transport};
use rondo_kv::ClientError;
use serde::Serialize;

use super::{Address, Flags, Job, Role};
use crate::units::Time;

#[derive(Serialize, clap::Args)]
pub(crate) struct Remote {
    /// How long the call may take, connecting included
    #[arg(long, value_name = "TIME", default_value = "10s")]
    timeout: Time,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) link: Flags,
}

pub(crate) trait Visit {
    type Output;

    fn run<T: Transport>(
        self,
        endpoint: Endpoint<T>,
        server: SocketAddr,
        timeout: Duration,
    ) -> anyhow::Result<Self::Output>;
}

struct Visitor<'a, V> {
    remote: &'a Remote,
    config: Config,
    server: &'a Address,
    addresses: &'a [SocketAddr],
    visit: V,
}

impl Remote {
    pub(crate) fn visit<V: Visit>(&self, server: &Address, visit: V) -> anyhow::Result<V::Output> {
        let (config, addresses) =
            (self.link.config(self.link.tls.for_client(server)?)?, &server.resolve()?);
        let role =
            Role::Client { server: addresses, patience: self.timeout.duration(), sockets: 1 };
        super::open(&self.link, role, Visitor { remote: self, config, server, addresses, visit })
    }
}

impl<V: Visit> Job for Visitor<'_, V> {
    type Output = V::Output;
    const HOT: bool = false;

    fn run<T: Transport>(self, mut transports: Vec<T>) -> anyhow::Result<V::Output> {
        let Self { remote: Remote { timeout, link }, config, server, addresses, visit } = self;
        let (mut endpoint, start) = (link.endpoint(transports.remove(0), config)?, Instant::now());
        let found = super::find_server(&mut endpoint, addresses, timeout.duration());
        let server = found.as_ref().map_or_else(|_| server.to_string(), SocketAddr::to_string);
        let time_left = timeout.duration().saturating_sub(start.elapsed());
        let visited = found.map_err(Into::into).and_then(|at| visit.run(endpoint, at, time_left));
        visited.map_err(|error| {
            let call = match error.downcast_ref() {
                Some(ClientError::Call(call)) => Some(call),
                _ => error.downcast_ref(),
            };
            let summary = match call {
                Some(CallError::DeadlineExceeded { may_have_run: false, .. }) => {
                    format!("{server} is unreachable: no answer within the timeout of {timeout}")
                }
                Some(CallError::DeadlineExceeded { .. }) => {
                    format!("no reply from {server} within the timeout of {timeout}")
                }
                _ => format!("the call to {server} failed"),
            };
            error.context(summary)
        })
    }
}
