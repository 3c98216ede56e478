//! What `call`, `kv` and `stream` share: a node for one visit to a server, or to one of several.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use rondo::tokio::Node;
use rondo::{CallError, Config, Headers};
use rondo_kv::ClientError;
use serde::Serialize;

use super::{Callee, Flags, Job, Port, Role, Servers};
use crate::output::usage;
use crate::units::Time;

/// How long a DPDK link may take to come up, for a visit with no timeout.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, clap::Args)]
pub(crate) struct Remote {
    /// How long the call may take, connecting included
    #[arg(long, value_name = "TIME", default_value = "10s")]
    timeout: Time,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) link: Flags,
}

impl Remote {
    pub(crate) fn visit<T>(
        &self,
        servers: &Servers,
        act: impl AsyncFnOnce(Callee) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        visit(&self.link, servers, Some(self.timeout), act)
    }
}

#[derive(clap::Args)]
pub(crate) struct HeaderFlags {
    /// A header for the handler. It may be repeated
    #[arg(long = "header", value_name = "KEY=VALUE")]
    headers: Vec<std::ffi::OsString>,
}

impl HeaderFlags {
    pub(crate) fn parse(&self) -> anyhow::Result<Headers> {
        self.headers.iter().try_fold(Headers::new(), |headers, flag| {
            let mut parts = flag.as_encoded_bytes().splitn(2, |&byte| byte == b'=');
            let key = parts.next().and_then(|key| str::from_utf8(key).ok());
            let (key, value) = key
                .zip(parts.next())
                .ok_or_else(|| usage(format!("--header {flag:?}: write KEY=VALUE")))?;
            headers.with(key, value).map_err(|error| usage(format!("--header: {error}")))
        })
    }
}

/// Lets `act` call the servers, within `timeout` in all. The node has a thread of its own, so `act`
/// may block on a pipe.
pub(crate) fn visit<T>(
    link: &Flags,
    servers: &Servers,
    timeout: Option<Time>,
    act: impl AsyncFnOnce(Callee) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let config = link.config(link.tls.for_client(servers)?)?;
    let addresses = &servers.resolve()?;
    let role = Role::Client {
        server: addresses,
        patience: timeout.map_or(PATIENCE, Time::duration),
        sockets: 1,
    };
    super::open(link, role, Visitor { link, config, servers, addresses, timeout, act })
}

struct Visitor<'a, A> {
    link: &'a Flags,
    config: Config,
    servers: &'a Servers,
    addresses: &'a [SocketAddr],
    timeout: Option<Time>,
    act: A,
}

impl<T, A: AsyncFnOnce(Callee) -> anyhow::Result<T>> Job for Visitor<'_, A> {
    type Output = T;
    const HOT: bool = false;

    fn run<P: Port>(self, mut transports: Vec<P>) -> anyhow::Result<T> {
        let Self { link, config, servers, addresses, timeout, act } = self;
        let (mut endpoint, start) = (link.endpoint(transports.remove(0), config)?, Instant::now());
        let limit = timeout.map_or(Duration::MAX, Time::duration);
        let only = servers.is_single().then(|| super::find_server(&mut endpoint, addresses, limit));
        let only = only.transpose().map_err(|error| explain(error.into(), servers, timeout))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let node = Node::spawn(endpoint, ()).context("cannot start the endpoint's thread")?;
        let outcome = runtime.block_on(async {
            let callee = match only {
                Some(server) => Callee::One(node.client(server)),
                None => Callee::Many(node.channel(addresses)),
            };
            let time_left = timeout.map(|_| limit.saturating_sub(start.elapsed()));
            let outcome = act(callee.with_timeout(time_left)).await;
            node.abort().await?;
            outcome
        });
        outcome.map_err(|error| match only {
            Some(server) => explain(error, server, timeout),
            None => explain(error, servers, timeout),
        })
    }
}

/// Puts the server, and what a call's failure comes to, before its cause.
fn explain(
    error: anyhow::Error,
    server: impl std::fmt::Display,
    timeout: Option<Time>,
) -> anyhow::Error {
    let call = match error.downcast_ref() {
        Some(ClientError::Call(call)) => Some(call),
        _ => error.downcast_ref(),
    };
    let summary = match (call, timeout) {
        (Some(CallError::DeadlineExceeded { may_have_run: false, .. }), Some(timeout)) => {
            format!("{server} is unreachable: no answer within the timeout of {timeout}")
        }
        (Some(CallError::DeadlineExceeded { .. }), Some(timeout)) => {
            format!("no reply from {server} within the timeout of {timeout}")
        }
        _ => format!("the call to {server} failed"),
    };
    error.context(summary)
}
