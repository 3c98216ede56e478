//! Tower services as handlers, and what a client's service says of a dead peer.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use rondo::tokio::{Incoming, Node, Tasks};
use rondo::{AppError, CallError, CloseReason, Headers, Method, Router};
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use crate::common::{ECHO, WORK, echo};
use crate::nodes::{native, native_pair, soon};

#[tokio::test]
async fn a_service_is_served_with_its_layers() {
    const SLOW: Method = Method(3);
    const PROXY: Method = Method(4);
    let (tasks, (_backend, inner)) = (Tasks::current(), native_pair(echo()));
    // A rate limit cannot be cloned, and a buffer moves the request to another task.
    let tenant = ServiceBuilder::new()
        .rate_limit(1, Duration::from_millis(2))
        .buffer(4)
        .service_fn(|request: Incoming| async move {
            let tenant = request.call_info().headers().get("tenant").map(<[u8]>::to_vec);
            tenant.ok_or_else(|| AppError::new(401, "no tenant"))
        });
    let slow = ServiceBuilder::new()
        .timeout(Duration::from_millis(1))
        .service_fn(|_| std::future::pending::<Result<(), Infallible>>());
    let router = Router::new()
        .service(ECHO, &tasks, service_fn(|request| async move { Ok::<_, Infallible>(request) }))
        .service(WORK, &tasks, tenant)
        .service(SLOW, &tasks, slow)
        .service(PROXY, &tasks, inner.service(ECHO));
    let (_server, client) = native_pair(router);

    for method in [ECHO, PROXY] {
        assert_eq!(*soon(client.call(method, "hello")).await.unwrap(), *b"hello");
    }
    let blue = client.with_headers(Headers::new().with("tenant", "blue").unwrap());
    let replies = soon(futures_util::future::join_all((0..8).map(|_| blue.call(WORK, "")))).await;
    assert!(replies.into_iter().all(|reply| reply == Ok("blue".into())));
    let failed = |code, text: &str| Err(CallError::Application(AppError::new(code, text)));
    assert_eq!(soon(client.call(WORK, "")).await, failed(401, "no tenant"));
    assert_eq!(soon(client.call(SLOW, "")).await, failed(AppError::OTHER, "request timed out"));
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn a_typed_service_takes_and_gives_values_through_a_channel_too() {
    const DOUBLE: rondo::Typed<u32, u64> = rondo::Typed::new(1);
    let double =
        service_fn(|number: u32| async move { Ok::<_, Infallible>(u64::from(number) * 2) });
    let (server, client) =
        native_pair(Router::new().typed_service(DOUBLE, &Tasks::current(), double));
    let service = client.node().channel([server.local_addr()]).service(DOUBLE);
    assert_eq!(soon(tokio::spawn(service.oneshot(21))).await.unwrap(), Ok(42));
    assert!(matches!(soon(client.call(DOUBLE.method(), "")).await, Err(CallError::BadRequest(_))));
}

#[tokio::test]
async fn a_clients_service_is_not_ready_while_its_peer_is_down() {
    let server: Node = native(|_| {});
    let mut service = native(|_| {}).client(server.local_addr()).service(ECHO);
    soon(ServiceExt::<&str>::ready(&mut service)).await.unwrap().call("").await.unwrap_err();

    // A clone has never been ready, so it gives up after one more try.
    let error = soon(service.clone().oneshot("")).await.unwrap_err();
    assert!(matches!(
        error,
        CallError::SessionEnded { reason: CloseReason::Refused(_), may_have_run: false, .. }
    ));
    for _ in 0..3 {
        assert!(ServiceExt::<&str>::ready(&mut service).now_or_never().is_none());
        tokio::time::sleep(Duration::from_millis(60)).await;
    }
    server.serve(echo());
    let reply = soon(ServiceExt::<&str>::ready(&mut service)).await.unwrap().call("back").await;
    assert_eq!(*reply.unwrap(), *b"back");
}
