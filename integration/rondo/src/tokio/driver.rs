//! The loop of a node's thread.

use std::sync::Arc;
use std::time::Duration;

use rondo_session::congestion::Controller;

use super::orders::{Order, Orders};
use super::relay::Relay;
use crate::{App, CallError, ConnectError, Endpoint, Stats, Transport};

/// The thread's end of the queue. However the thread ends, no order is left waiting in it.
pub(super) struct Inbox(pub(super) Arc<Orders>);

impl Drop for Inbox {
    fn drop(&mut self) {
        self.0.close().into_iter().for_each(refuse);
    }
}

fn refuse(order: Order) {
    if let Order::Call { call, .. } = order {
        call.promise.keep(Err(CallError::Connect(ConnectError::ShuttingDown)));
    }
}

/// Runs the endpoint until it has shut down, and gives its last stats.
pub(super) fn run<T: Transport, C: Controller>(
    mut endpoint: Endpoint<T, C>,
    app: impl App,
    inbox: Inbox,
) -> Stats {
    let (mut relay, mut batch) = (Relay::new(app), Vec::new());
    loop {
        endpoint.poll(&mut relay);
        relay.settle(&mut endpoint);

        inbox.0.collect(&mut batch);
        let (was_idle, mut aborted) = (batch.is_empty(), false);
        for order in batch.drain(..) {
            match order {
                Order::Call { client, peer, tag, call } if !(aborted || relay.is_drained()) => {
                    relay.call(&mut endpoint, (client, peer), tag, call);
                }
                Order::Call { .. } => refuse(order),
                Order::Cancel { client, tag } => relay.cancel(&mut endpoint, client, tag),
                Order::Release(client) => {
                    if let Some(session) = relay.session(client) {
                        endpoint.close(session);
                    }
                }
                Order::SessionStats(client, promise) => {
                    promise.keep(relay.session(client).and_then(|id| endpoint.session_stats(id)));
                }
                Order::Stats(promise) => promise.keep(endpoint.stats()),
                Order::ShutDown => relay.drain(&mut endpoint),
                Order::Abort => aborted = true,
            }
        }

        if aborted {
            relay.abort();
            return endpoint.stats();
        }
        if relay.is_drained() && !relay.has_backlog() {
            if !endpoint.0.is_shutting_down() {
                endpoint.shut_down();
            }
            if endpoint.session_count() == 0 {
                return endpoint.stats();
            }
        }
        if was_idle {
            endpoint.wait(Duration::MAX);
        }
    }
}
