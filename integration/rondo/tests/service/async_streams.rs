//! Streams between tasks.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use rondo::tokio::{BoxError, Client, Receiver, Sender, Tasks};
use rondo::{AppError, Bytes, CallError, CloseReason, Headers, Message, Method, Refusal, Router};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::common::{ECHO, Server, WORK, blow_up, echo, pattern};
use crate::nodes::{holds_nothing, native, native_pair, node, soon, until};

fn echoing() -> Router {
    echo().stream_on_tokio(ECHO, &Tasks::current(), |sender, receiver| async move {
        sender.set_trailers(rondo::current_call().unwrap().headers().clone());
        receiver.forward(sender).await?;
        Ok("done")
    })
}

/// Besides, it hands the halves of each `WORK` stream to the test, and never returns.
fn handing_over(tasks: &Tasks) -> (Router, UnboundedReceiver<(Sender, Receiver)>) {
    let (give, given) = unbounded_channel();
    let router = echoing().stream_on_tokio(WORK, tasks, move |sender, receiver| {
        give.send((sender, receiver)).unwrap();
        pending::<Result<(), _>>()
    });
    (router, given)
}

fn numbered(number: usize) -> Vec<u8> {
    let len = [0, 5, 100, 2047, 2048, 9000, 200_000][number % 7];
    pattern(len + number % 251).split_off(number % 251)
}

async fn echo_through(client: &Client, count: usize) {
    let headers = Headers::new().with("key", "value").unwrap();
    let (sender, mut receiver) =
        client.with_headers(headers.clone()).open_stream(ECHO).await.unwrap();
    let messages = (0..count).map(|number| Ok(Bytes::from(numbered(number))));
    let sending = tokio::spawn(stream::iter(messages).forward(sender));
    for number in 0..count {
        assert!(*receiver.next().await.unwrap().unwrap() == *numbered(number), "message {number}");
    }
    assert_eq!((receiver.next().await, sending.await.unwrap()), (None, Ok(())));
    assert_eq!((receiver.reply().await, receiver.trailers()), (Ok("done".into()), Some(&headers)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sink_and_a_stream_carry_everything_in_order_on_any_kind_of_endpoint() {
    let ((server, client), threaded, polled) =
        (native_pair(echoing()), node(echoing()), Server::new(echoing()));
    for client in [client, threaded.client(polled.address), server.client(threaded.local_addr())] {
        soon(echo_through(&client, 700)).await;
        until(client.node(), holds_nothing).await;
    }
}

#[tokio::test]
async fn a_reader_that_stops_holds_back_only_its_own_sender() {
    let (router, mut given) = handing_over(&Tasks::current());
    let (server, client) = native_pair(router);
    let (mut sender, _receiver) = soon(client.open_stream(WORK)).await.unwrap();
    let sent = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&sent);
    tokio::spawn(async move {
        while sender.send(&[0; 1000]).await.is_ok() {
            count.fetch_add(1, SeqCst);
        }
    });
    let (_back, mut reader) = soon(given.recv()).await.unwrap();
    soon(echo_through(&client, 100)).await;
    assert!((60..400).contains(&sent.load(SeqCst)), "{sent:?} sent to a reader that never read");

    for _ in 0..10_000 {
        soon(reader.recv()).await.unwrap().unwrap();
    }
    soon(echo_through(&client, 300)).await;
    assert!(sent.load(SeqCst) < 10_000 + 2800, "{sent:?}");
    assert!(server.stats().await.unwrap().unread_bytes < (2 << 20) + (64 << 10));
}

#[tokio::test]
async fn a_handlers_error_comes_after_its_messages_and_keeps_its_kind() {
    let router = Router::new().stream_on_tokio(
        WORK,
        &Tasks::current(),
        |mut sender, mut receiver| async move {
            let request = receiver.recv().await?.ok_or("no request")?;
            sender.send("first").await?;
            sender.set_trailers(Headers::new().with("why", "because")?);
            Err::<(), BoxError>(match request[0] {
                0 => AppError::new(7, "mine").into(),
                1 => std::io::Error::other("theirs").into(),
                _ => blow_up(),
            })
        },
    );
    let (_server, client) = native_pair(router);
    let application =
        |code, text: &str| (CallError::Application(AppError::new(code, text)), Some("because"));
    let ends = [
        application(7, "mine"),
        application(AppError::OTHER, "theirs"),
        (CallError::Unanswered, None),
    ];
    for (request, (error, trailer)) in (0..).zip(ends) {
        let mut receiver = soon(client.subscribe(WORK, &[request])).await.unwrap();
        let all: Vec<_> = soon((&mut receiver).collect()).await;
        assert_eq!(
            (all, receiver.trailers().unwrap().get_str("why")),
            (vec![Ok("first".into()), Err(error)], trailer)
        );
    }
    let mut unserved = soon(client.subscribe(Method(99), "")).await.unwrap();
    assert_eq!(soon(unserved.recv()).await, Err(CallError::NoSuchMethod(Method(99))));
}

#[tokio::test]
async fn each_way_to_cancel_reaches_the_other_side() {
    let (router, mut given) = handing_over(&Tasks::current().abort_when_abandoned().with_limit(1));
    let (server, client) = native_pair(router);
    for way in 0..4 {
        let (mut sender, mut receiver) = soon(client.open_stream(WORK)).await.unwrap();
        sender.send("half an upload").await.unwrap();
        let (mut back, mut reader) = soon(given.recv()).await.unwrap();
        soon(reader.recv()).await.unwrap();
        let mut second = soon(client.subscribe(WORK, "")).await.unwrap();
        assert_eq!(soon(second.recv()).await, Err(CallError::Overloaded));
        match way {
            0 => sender.cancel(),
            1 => drop(sender),
            2 => drop(receiver),
            _ => {
                back.cancel();
                assert_eq!(soon(receiver.recv()).await, Err(CallError::StreamCancelled));
                assert_eq!(sender.send("").await, Err(CallError::StreamCancelled));
                break;
            }
        }
        soon(back.closed()).await;
        assert_eq!(soon(reader.recv()).await, Err(CallError::StreamCancelled));
        until(&server, holds_nothing).await;
    }
    until(client.node(), holds_nothing).await;
}

#[tokio::test]
async fn a_timeout_and_a_message_that_is_too_long_are_named() {
    let server = native(|config| config.max_message = 1000);
    server.serve(echoing());
    let client = native(|_| {}).client(server.local_addr());
    let (mut sender, mut receiver) = soon(client.open_stream(ECHO)).await.unwrap();
    let refused = sender.send(vec![0; 983]).await.unwrap_err();
    assert!(matches!(refused, CallError::Refused(Refusal::TooLarge { len: 983, limit: 982, .. })));
    sender.send(vec![1; 982]).await.unwrap();
    assert_eq!(soon(receiver.recv()).await, Ok(Some(vec![1; 982].into())));

    let (_sender, mut receiver) =
        client.with_timeout(Duration::from_millis(300)).open_stream(ECHO).await.unwrap();
    assert!(matches!(soon(receiver.recv()).await, Err(CallError::DeadlineExceeded { .. })));
}

#[tokio::test]
async fn a_shutdown_waits_for_streams_until_it_is_told_to_end_them() {
    let (server, client) = native_pair(echoing());
    let (mut sender, mut receiver) = soon(client.open_stream(ECHO)).await.unwrap();
    for is_draining in [false, true] {
        sender.send("on").await.unwrap();
        assert_eq!(soon(receiver.recv()).await, Ok(Some("on".into())), "{is_draining}");
        drop(server.shut_down());
    }
    server.end_streams();
    let error = soon(receiver.recv()).await.unwrap_err();
    assert!(matches!(
        error,
        CallError::SessionEnded { reason: CloseReason::PeerClosed, may_have_run: true, .. }
    ));
    assert_eq!(soon(server.stopped()).await.unwrap().streams, 0);
}

#[tokio::test]
async fn what_has_come_can_be_read_after_both_nodes_have_gone() {
    let (server, client) = native_pair(Router::new().stream_on_tokio(
        WORK,
        &Tasks::current(),
        |mut sender, _| async move {
            for _ in 0..50 {
                sender.send(&[7; 1000]).await?;
            }
            Ok(())
        },
    ));
    let receiver = soon(client.subscribe(WORK, "")).await.unwrap();
    soon(client.node().shut_down()).await.unwrap();
    soon(server.shut_down()).await.unwrap();
    assert_eq!(soon(receiver.try_collect::<Vec<Message<'_>>>()).await.unwrap().len(), 50);
}

#[tokio::test]
async fn an_abort_fails_the_halves_on_both_sides() {
    let (router, mut given) = handing_over(&Tasks::current());
    let (server, client) = native_pair(router);
    let (mut sender, mut receiver) = soon(client.open_stream(WORK)).await.unwrap();
    let (_back, mut reader) = soon(given.recv()).await.unwrap();
    soon(server.abort()).await.unwrap();
    let reasons = [
        soon(reader.recv()).await,
        soon(receiver.recv()).await,
        sender.send("").await.map(|()| None),
    ]
    .map(|outcome| match outcome {
        Err(CallError::SessionEnded { reason, may_have_run: true, .. }) => reason,
        other => panic!("{other:?}"),
    });
    assert_eq!(reasons, [CloseReason::Aborted, CloseReason::PeerAborted, CloseReason::PeerAborted]);
}

#[tokio::test]
async fn a_handler_that_passes_its_receiver_on_can_wait_until_that_has_every_message() {
    let (give, mut given) = unbounded_channel();
    let tasks = Tasks::current();
    let (server, client) =
        native_pair(Router::new().stream_on_tokio(WORK, &tasks, move |mut sender, receiver| {
            give.send(receiver).unwrap();
            async move {
                sender.all_received().await;
                Ok("all there")
            }
        }));
    let (mut sender, mut receiver) = soon(client.open_stream(WORK)).await.unwrap();
    let unread = soon(given.recv()).await.unwrap();
    sender.send("late").await.unwrap();
    sender.close();
    assert_eq!(soon(receiver.reply()).await, Ok("all there".into()));
    assert_eq!(unread.try_collect().await, Ok(vec![Message::from("late")]));

    let (_open, mut receiver) = soon(client.open_stream(WORK)).await.unwrap();
    drop(soon(given.recv()).await);
    assert_eq!(soon(receiver.reply()).await, Ok("all there".into()));
    until(&server, holds_nothing).await;
}
