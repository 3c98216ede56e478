//! Async handlers that answer a call with a stream.

use std::future::pending;

use rondo::tokio::{Answer, Received, Receiver, Sender, Tasks};
use rondo::{AppError, CallError, Router};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::common::{ECHO, WORK, blow_up};
use crate::nodes::{holds_nothing, native, native_pair, node, node_with, soon, until};

/// It echoes one byte, and streams more back one by one. A zero is an error, and a one a panic.
fn spelling() -> Router {
    Router::new().on_tokio(ECHO, &Tasks::current(), |bytes| async move {
        if bytes.len() == 1 {
            return bytes.into();
        }
        Answer::stream(|mut sender| async move {
            for &byte in bytes.iter() {
                match byte {
                    0 => return Err(AppError::new(7, "a zero").into()),
                    1 => blow_up(),
                    _ => sender.send(&[byte]).await?,
                }
            }
            Ok(rondo::current_call().unwrap().method().0.to_string())
        })
    })
}

/// Its streams never end. The test is given their senders, and a channel that closes with the task.
fn endless(tasks: &Tasks) -> (Router, UnboundedReceiver<(Sender, UnboundedReceiver<()>)>) {
    let (give, given) = unbounded_channel();
    let router = Router::new().on_tokio(WORK, tasks, move |_| {
        let give = give.clone();
        std::future::ready(Answer::stream(|sender| async move {
            let (_lives, life) = unbounded_channel();
            give.send((sender, life)).unwrap();
            pending::<Result<(), _>>().await
        }))
    });
    (router, given)
}

fn stream_of(received: Result<Received, CallError>) -> Receiver {
    match received {
        Ok(Received::Stream(stream)) => stream,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_handler_chooses_between_a_reply_and_a_stream() {
    let (server, client) = native_pair(spelling());
    let threaded = node(spelling());
    for client in [client, node(()).client(threaded.local_addr())] {
        let one = soon(client.call_or_subscribe(ECHO, "a")).await;
        assert!(matches!(&one, Ok(Received::Reply(reply)) if **reply == *b"a"), "{one:?}");

        let mut stream = stream_of(soon(client.call_or_subscribe(ECHO, "ab")).await);
        assert_eq!(stream.recv().await, Ok(Some("a".into())));
        assert_eq!(stream.recv().await, Ok(Some("b".into())));
        assert_eq!(stream.reply().await, Ok("1".into()));

        let failures = [
            (b"a\0", CallError::Application(AppError::new(7, "a zero"))),
            (b"a\x01", CallError::Unanswered),
        ];
        for (request, error) in failures {
            let mut stream = stream_of(soon(client.call_or_subscribe(ECHO, request)).await);
            assert_eq!(stream.recv().await, Ok(Some("a".into())));
            assert_eq!(stream.recv().await, Err(error));
        }
        until(client.node(), holds_nothing).await;
    }
    until(&server, holds_nothing).await;
    until(&threaded, holds_nothing).await;
}

#[tokio::test]
async fn a_plain_call_takes_no_stream_and_cancels_it() {
    let (router, _given) = endless(&Tasks::current());
    let (server, client) = native_pair(router);
    let error = soon(client.call(WORK, "")).await.unwrap_err();
    assert!(
        error.may_have_run() && error.to_string().contains("answered with a stream"),
        "{error}"
    );
    until(&server, holds_nothing).await;
}

#[tokio::test]
async fn a_channel_counts_the_stream_as_open_and_dropping_it_can_abort_its_task() {
    let (router, mut given) = endless(&Tasks::current().abort_when_abandoned());
    let (server, _) = native_pair(router);
    let channel = native(|_| {}).channel([server.local_addr()]);
    let stream = stream_of(soon(channel.call_or_subscribe(WORK, "")).await);
    let (_sender, mut life) = soon(given.recv()).await.unwrap();
    assert_eq!(channel.servers().await[0].open, 1);
    drop(stream);
    assert_eq!(soon(life.recv()).await, None);
    assert_eq!(channel.servers().await[0].open, 0);
}

#[tokio::test]
async fn tasks_that_outlast_their_streams_are_bounded() {
    let (router, mut given) = endless(&Tasks::current());
    let server = node_with(router, |config| config.max_deferred = 4);
    let client = native(|_| {}).client(server.local_addr());
    for _ in 0..4 {
        drop(stream_of(soon(client.call_or_subscribe(WORK, "")).await));
        soon(soon(given.recv()).await.unwrap().0.closed()).await;
    }
    let error = soon(client.call_or_subscribe(WORK, "")).await.unwrap_err();
    assert_eq!((error.may_have_run(), error), (true, CallError::NoRoomForStream));
}
