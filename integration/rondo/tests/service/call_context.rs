//! Headers and deadlines, as each kind of handler sees them and passes them on.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::time::Duration;

use rondo::{
    Bytes, CallError, CallInfo, CallOptions, HeaderError, Headers, Message, Method, Refusal,
    Router, Workers,
};

use crate::common::{Client, ECHO, PATIENCE, Server, WORK, echo, pattern};

const LEFT: Method = Method(9);

fn options() -> CallOptions {
    let headers =
        Headers::new().with("a", "1").unwrap().with("b", [0xff]).unwrap().with("a", "").unwrap();
    CallOptions::new().with_headers(headers).with_timeout(PATIENCE)
}

/// What a handler has seen, as text.
fn seen(call: &CallInfo) -> String {
    let has_deadline =
        call.time_left().is_some_and(|left| (PATIENCE / 10..PATIENCE * 2).contains(&left));
    format!("{} {:?} {has_deadline}", call.peer(), call.headers().iter().collect::<Vec<_>>())
}

fn call_with(
    client: &mut Client,
    method: Method,
    body: Message<'_>,
    options: &CallOptions,
) -> Result<Vec<u8>, CallError> {
    let reply = client.endpoint.call_blocking_with(&mut (), client.session, method, body, options);
    reply.map(Message::into_vec)
}

#[test]
fn every_kind_of_handler_sees_the_address_the_headers_and_the_deadline() {
    let ambient = || seen(&rondo::current_call().unwrap());
    let router = Router::new()
        .inline(Method(0), |cx, request, _| {
            let reply = seen(&cx.call_info(&request));
            cx.reply(request, reply);
        })
        .nested(Method(1), |caller, responder, _| {
            let reply = seen(responder.call_info());
            caller.respond(responder, reply);
        })
        .on_workers(Method(2), &Workers::new(1, 1).unwrap(), move |_| ambient());
    #[cfg(feature = "tokio")]
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    #[cfg(feature = "tokio")]
    let router = router.on_tokio(
        Method(3),
        &rondo::tokio::Tasks::new(runtime.handle().clone()),
        move |_| async move {
            tokio::task::yield_now().await;
            ambient()
        },
    );
    let methods: Vec<_> = (0..4).map(Method).filter(|&method| router.serves(method)).collect();
    let server = Server::new(router);
    let mut client = Client::new(server.address);
    let peer = client.endpoint.local_addr();
    for method in methods {
        let with = call_with(&mut client, method, "".into(), &options()).unwrap();
        assert_eq!(
            String::from_utf8(with).unwrap(),
            format!(r#"{peer} [("a", [49]), ("b", [255]), ("a", [])] true"#)
        );
        assert_eq!(client.call(method, "").unwrap(), format!("{peer} [] false").into_bytes());
    }
    assert!(rondo::current_call().is_none());
}

#[test]
fn headers_leave_a_body_of_any_kind_and_size_as_it_is() {
    let server = Server::new(echo());
    let mut client = Client::new(server.address);
    let most = Headers::new().with("k", vec![7; Headers::MAX_BYTES - 4]).unwrap();
    for options in [options(), CallOptions::new().with_headers(most)] {
        for len in [0, 70, 1400, 32_768, 32_769, 1_000_000] {
            let body = pattern(len);
            for message in
                [Message::from(&body), body.clone().into(), Bytes::from(body.clone()).into()]
            {
                assert!(call_with(&mut client, ECHO, message, &options).unwrap() == body, "{len}");
            }
        }
    }
}

#[test]
fn the_limits_of_headers_are_named() {
    let mut headers = Headers::new().with("k", vec![0; Headers::MAX_BYTES - 8]).unwrap();
    assert_eq!(headers.append("kk", ""), Err(HeaderError::TooLarge(Headers::MAX_BYTES + 1)));
    assert_eq!(headers.append("", ""), Err(HeaderError::Key(0)));
    assert_eq!(Headers::new().append(&"k".repeat(256), ""), Err(HeaderError::Key(256)));
    assert_eq!(headers.iter().count(), 1);

    let mut config = crate::common::config();
    config.max_message = 10;
    let mut endpoint = rondo::Endpoint::bind_with("127.0.0.1:0", config).unwrap();
    let own = endpoint.local_addr();
    let session = endpoint.connect(own).unwrap();
    let refused = endpoint.call_with(session, ECHO, "body", 0, &options()).unwrap_err();
    assert!(matches!(refused.reason, Refusal::TooLargeWithHeaders { limit: 10, .. }));
    assert_eq!(*refused.message, *b"body");
}

/// It answers whether its call has a deadline.
fn backend() -> Server {
    Server::new(Router::new().inline(LEFT, |cx, request, _| {
        let has_deadline = cx.time_left(&request).is_some_and(|left| left <= PATIENCE);
        cx.reply(request, &[u8::from(has_deadline)]);
    }))
}

#[test]
fn nested_calls_and_their_continuations_inherit_the_deadline_unless_told_not_to() {
    let backend = backend();
    let (address, inner) = (backend.address, Mutex::new(Client::new(backend.address)));
    let router = Router::new()
        .nested(WORK, move |caller, responder, _| {
            caller.with_timeout(PATIENCE * 9).call_then(address, LEFT, "", move |caller, first| {
                let first = first.unwrap()[0];
                caller.call_then(address, LEFT, "", move |caller, second| {
                    let second = second.unwrap()[0];
                    caller.without_inherited_deadline().call_then(
                        address,
                        LEFT,
                        "",
                        move |caller, third| {
                            caller.respond(responder, &[first, second, third.unwrap()[0]]);
                        },
                    );
                });
            });
        })
        .on_workers(ECHO, &Workers::new(1, 1).unwrap(), move |_| {
            let Client { endpoint, session, .. } = &mut *inner.lock().unwrap();
            endpoint.call_blocking(&mut (), *session, LEFT, "").unwrap()
        });
    let server = Server::new(router);
    let mut client = Client::new(server.address);
    assert_eq!(call_with(&mut client, WORK, "".into(), &options()).unwrap(), [1, 1, 0]);
    assert_eq!(call_with(&mut client, ECHO, "".into(), &options()).unwrap(), [1]);
    assert_eq!(
        (client.call(WORK, "").unwrap(), client.call(ECHO, "").unwrap()),
        (vec![0; 3], vec![0])
    );
}

#[test]
fn a_nested_call_is_not_started_once_the_deadline_has_passed() {
    let (silent, (tell, told)) = (crate::common::endpoint(), channel());
    let address = silent.local_addr();
    let server = Server::new(echo().nested(WORK, move |caller, responder, _| {
        let tell = tell.clone();
        caller.call_then(address, ECHO, "", move |caller, _| {
            let started = caller.call_then(responder.id().session(), ECHO, "", |_, _| {});
            tell.send(started).unwrap();
        });
    }));
    let mut client = Client::new(server.address);
    client.call(ECHO, "").unwrap();
    let brief = CallOptions::new().with_timeout(Duration::from_millis(500));
    call_with(&mut client, WORK, "".into(), &brief).unwrap_err();
    assert_eq!(client.receive(&told), None);
}
