//! The short calls that `rondo-grpc` orders at once.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use rondo::tokio::{Channel, ChannelConfig, Node, Received, Started};
use rondo::{CallError, Headers, Method, Reply, Router};

use crate::channels::{unchecked, until_up};
use crate::common::{ECHO, WORK, echo, pattern};
use crate::nodes::{holding, holds_nothing, native, soon, until};

type Call = Started<Arc<Channel>>;

fn start(channel: &Channel, method: Method, request: &[u8]) -> Option<Call> {
    Started::try_new(&Arc::new(channel.clone()), method, request)
}

async fn reply(mut call: Call) -> Result<Vec<u8>, CallError> {
    match soon(poll_fn(|cx| call.poll(cx))).await? {
        Received::Reply(reply) => Ok(reply.into_vec()),
        _ => panic!("it is no reply"),
    }
}

fn serving(router: Router) -> Node {
    let server = native(|_| {});
    server.serve(router);
    server
}

#[tokio::test]
async fn it_declines_what_it_would_not_do_as_asked() {
    let server = serving(echo());
    let channel = native(|_| {}).channel([server.local_addr()]);
    let headers = Headers::new().with("tenant", "blue").unwrap();
    assert!(start(&channel.with_headers(headers), ECHO, b"").is_none());
    assert!(start(&channel.with_timeout(Duration::from_secs(1)), ECHO, b"").is_none());
    assert!(start(&channel, ECHO, &pattern(257)).is_none());
    assert_eq!(reply(start(&channel, ECHO, &pattern(256)).unwrap()).await, Ok(pattern(256)));
    soon(channel.node().shut_down()).await.unwrap();
    assert!(start(&channel, ECHO, b"").is_none());
}

#[tokio::test]
async fn it_leaves_unpolled_and_holds_its_room_until_it_is_dropped() {
    let (router, mut held) = holding();
    let (server, mut config) = (serving(router), ChannelConfig::default());
    config.max_calls = 1;
    let channel = native(|_| {}).channel_with([server.local_addr()], config);
    let call = start(&channel, WORK, b"held").unwrap();
    let (responder, request) = soon(held.recv()).await.unwrap();
    assert!(request == b"held" && responder.is_awaited());
    assert!(start(&channel, ECHO, b"").is_none());

    drop(call);
    until(&server, |_| !responder.is_awaited()).await;
    drop(responder);
    assert_eq!(*soon(channel.call(ECHO, "next")).await.unwrap(), *b"next");
    until(channel.node(), holds_nothing).await;
}

#[tokio::test]
async fn each_call_of_a_batch_is_repeated_with_its_own_request() {
    let full = Router::new().inline(ECHO, |cx, request, _| cx.reply(request, Reply::overloaded()));
    let servers = [serving(full), serving(echo())];
    let channel = native(|_| {}).channel_with(servers.iter().map(Node::local_addr), unchecked());
    until_up(&channel, 2).await;
    let requests = Vec::from_iter((1..9).map(|number| vec![number; 10 * usize::from(number)]));
    let calls = Vec::from_iter(requests.iter().map(|request| start(&channel, ECHO, request)));
    for (call, request) in calls.into_iter().zip(requests) {
        assert_eq!(reply(call.unwrap()).await, Ok(request));
    }
    assert!(servers[0].stats().await.unwrap().counters.requests >= 4);
}
