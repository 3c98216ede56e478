//! The ways to run an endpoint under tokio.

use anyhow::Context;
use rondo::Endpoint;
use rondo::tokio::Node;
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};

use super::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Api {
    /// Callbacks, on the thread that polls
    Raw,
    /// A task for each call in flight and an async handler, with the endpoint as a task too
    Tokio,
    /// The same with the endpoint on a thread of its own
    Node,
    /// As `tokio`, through a balanced channel
    Channel,
}

impl Api {
    /// A runtime with so many workers, or with none but the calling thread.
    pub(crate) fn runtime(workers: u8) -> anyhow::Result<Runtime> {
        let mut builder =
            if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        builder
            .worker_threads(workers.max(1).into())
            .enable_all()
            .build()
            .context("cannot start a runtime")
    }

    /// Call it within a runtime. A transport with no descriptor gets a thread in any case.
    pub(crate) fn node<T: Port>(self, mut endpoint: Endpoint<T>) -> anyhow::Result<Node> {
        let is_task = self != Self::Node && endpoint.descriptor().is_ok();
        let node = if is_task { Node::spawn_task(endpoint) } else { Node::spawn(endpoint, ()) };
        node.context("cannot start the endpoint")
    }
}
