//! What the async tests share.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use rondo::tokio::{Client, Node};
use rondo::{App, CallError, Config, Endpoint, Message, Responder, Router, Stats};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;

use crate::common::{PATIENCE, WORK, config, echo};

pub(crate) fn node(app: impl App + Send + 'static) -> Node {
    node_with(app, |_| {})
}

pub(crate) fn node_with(app: impl App + Send + 'static, change: impl FnOnce(&mut Config)) -> Node {
    let mut config = config();
    change(&mut config);
    Node::spawn(Endpoint::bind_with("127.0.0.1:0", config).unwrap(), app).unwrap()
}

/// A router that echoes, and hands each `WORK` request to the test.
pub(crate) fn holding() -> (Router, UnboundedReceiver<(Responder, Vec<u8>)>) {
    let (hold, held) = unbounded_channel();
    let router = echo().nested(WORK, move |_, responder, body| {
        let _ = hold.send((responder, body.into_vec()));
    });
    (router, held)
}

/// Calls `WORK` in a task.
pub(crate) fn work(
    client: &Client,
    request: impl Into<Message<'static>>,
) -> JoinHandle<Result<Message<'static>, CallError>> {
    let (client, request) = (client.clone(), request.into());
    tokio::spawn(async move { soon(client.call(WORK, request)).await })
}

/// Polls a call once, which starts it or puts it in line.
pub(crate) fn begin<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    let _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    call
}

pub(crate) async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("it hangs")
}

pub(crate) async fn until(node: &Node, holds: impl Fn(&Stats) -> bool) {
    let started = std::time::Instant::now();
    loop {
        let stats = node.stats().await.unwrap();
        if holds(&stats) {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "it never came about: {stats:#?}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub(crate) fn holds_nothing(stats: &Stats) -> bool {
    let (calls, requests) = (stats.gauges.calls_pending, stats.gauges.requests_open);
    (calls, requests, stats.deferred, stats.request_bytes, stats.reply_bytes) == (0, 0, 0, 0, 0)
        && (stats.streams, stats.unread_bytes) == (0, 0)
}

/// A node that is a task of the test's runtime.
pub(crate) fn native(change: impl FnOnce(&mut Config)) -> Node {
    let mut config = config();
    change(&mut config);
    Node::spawn_task(Endpoint::bind_with("127.0.0.1:0", config).unwrap()).unwrap()
}

/// Such a node with an app, and a client of it on another.
pub(crate) fn native_pair(app: impl App + Send + 'static) -> (Node, Client) {
    let server = native(|_| {});
    server.serve(app);
    let client = native(|_| {}).client(server.local_addr());
    (server, client)
}
