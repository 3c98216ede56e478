//! Streams with a router's closures.

use std::sync::mpsc::channel;

use rondo::{AppError, CallError, Headers, Refusal, Router, StreamEvent};

use crate::common::{Client, ECHO, Server, WORK, echo, pattern};

/// It sends each message back, and then fails with their number.
fn counting() -> Router {
    echo().stream(ECHO, |_, _, call| {
        let mut count = 0;
        move |cx, stream, event| match event {
            StreamEvent::Message(message) => {
                count += 1;
                cx.send(stream, message).unwrap();
            }
            StreamEvent::HalfClosed => {
                cx.finish_stream(stream, AppError::new(count, "so many"), call.headers())
            }
            _ => {}
        }
    })
}

#[test]
fn an_error_and_its_trailers_follow_every_message_and_calls_keep_their_method() {
    let server = Server::new(counting());
    let (mut client, (tell, told)) = (Client::new(server.address), channel());
    let (headers, mut seen) = (Headers::new().with("key", "value").unwrap(), Vec::new());
    let mut caller = client.router.caller(&mut client.endpoint);
    let opened =
        caller.with_headers(&headers).open_stream(server.address, ECHO, move |_, _, event| {
            match event {
                StreamEvent::Message(message) => seen.push(message.into_vec()),
                StreamEvent::Ended(end) => tell.send((std::mem::take(&mut seen), end)).unwrap(),
                _ => {}
            }
        });
    let (stream, sent) = (opened.unwrap(), [0, 10, 9000, 40_000].map(pattern));
    sent.iter().for_each(|message| client.endpoint.send(stream, message.clone()).unwrap());
    client.endpoint.half_close(stream);
    assert_eq!(client.endpoint.send(stream, "late").unwrap_err().reason, Refusal::StreamEnded);

    let (seen, end) = client.receive(&told);
    assert!(seen == sent);
    assert_eq!(
        (end.result, end.trailers),
        (Err(CallError::Application(AppError::new(4, "so many"))), headers)
    );
    assert_eq!(client.call(ECHO, "call").unwrap(), b"call");
}

#[test]
fn a_method_with_no_stream_handler_did_not_run() {
    let server = Server::new(counting().inline(WORK, |_, _, _| panic!("a stream ran as a call")));
    let (mut client, (tell, told)) = (Client::new(server.address), channel());
    let opened = client.router.caller(&mut client.endpoint).open_stream(
        client.session,
        WORK,
        move |_, _, event| {
            if let StreamEvent::Ended(end) = event {
                tell.send(end.result).unwrap();
            }
        },
    );
    client.endpoint.send(opened.unwrap(), "message").unwrap();
    assert_eq!(client.receive(&told), Err(CallError::NoSuchMethod(WORK)));
}
