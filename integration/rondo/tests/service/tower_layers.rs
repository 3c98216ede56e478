use std::future::{Ready, ready};
use std::time::Duration;

use rondo::{Bytes, CallError, Reply, Router};
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::{Service, ServiceBuilder, ServiceExt};

use crate::common::{ECHO, WORK, echo};
use crate::nodes::{holding, holds_nothing, node, node_with, soon, until};

#[tokio::test]
async fn a_timeout_layer_cancels_the_call() {
    let (router, mut held) = holding();
    let (server, node) = (node(router), node(()));
    let client = node.client(server.local_addr());
    let hasty =
        ServiceBuilder::new().timeout(Duration::from_millis(20)).service(client.service(WORK));
    assert_eq!(client.service(ECHO).oneshot("hello").await, Ok("hello".into()));

    let call = crate::nodes::begin(hasty.oneshot("never answered"));
    let _responder = soon(held.recv()).await;
    assert!(call.await.unwrap_err().is::<Elapsed>());
    until(&node, holds_nothing).await;
    until(&server, |stats| stats.gauges.requests_open == 0).await;
}

#[tokio::test]
async fn a_load_shedding_layer_sees_the_clients_back_pressure() {
    let (router, mut held) = holding();
    let server = node(router);
    let client = node_with((), |config| config.slots = 1).client(server.local_addr());
    let shedding = ServiceBuilder::new().load_shed().service(client.service(ECHO));

    let first = tokio::spawn(client.service(WORK).oneshot(""));
    let (responder, _) = soon(held.recv()).await.unwrap();
    assert!(soon(shedding.clone().oneshot("")).await.unwrap_err().is::<Overloaded>());
    responder.reply("done");
    assert_eq!(soon(first).await.unwrap().unwrap(), "done".into());

    // Room that was reserved and not used comes back.
    let mut idle = shedding.clone();
    ServiceExt::<&str>::ready(&mut idle).await.unwrap();
    assert!(soon(shedding.clone().oneshot("")).await.is_err());
    drop(idle);
    assert_eq!(shedding.oneshot("again").await.unwrap(), "again".into());
}

#[derive(Clone)]
struct RepeatIfSafe;

impl<Q: Clone, R> tower::retry::Policy<Q, R, CallError> for RepeatIfSafe {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Q, result: &mut Result<R, CallError>) -> Option<Self::Future> {
        result.as_ref().is_err_and(|error| !error.may_have_run()).then(|| ready(()))
    }

    fn clone_request(&mut self, request: &Q) -> Option<Q> {
        Some(request.clone())
    }
}

#[tokio::test]
async fn a_retry_layer_repeats_what_did_not_run() {
    let mut attempts = 0;
    let server = node(Router::new().inline(WORK, move |cx, request, body| {
        attempts += 1;
        cx.reply(request, if attempts < 4 { Reply::overloaded() } else { body.into() });
    }));
    let client = node(()).client(server.local_addr());
    let mut service = ServiceBuilder::new().retry(RepeatIfSafe).service(client.service(WORK));
    // It also copes with a caller who does not ask whether it is ready.
    assert_eq!(soon(service.call(Bytes::from("at last"))).await, Ok("at last".into()));
    assert_eq!(server.stats().await.unwrap().overloaded, 3);
}

#[cfg(feature = "serde")]
#[tokio::test]
async fn a_typed_method_is_a_request_too() {
    const ADD: rondo::Typed<(i32, i32), i32> = rondo::Typed::new(5);
    let server = node(Router::new().typed(ADD, |(a, b)| Ok(a + b)));
    let service = node(()).client(server.local_addr()).service(ADD);
    assert_eq!(soon(service.map_response(|sum: i32| -sum).oneshot((2, 3))).await, Ok(-5));
}

#[tokio::test]
async fn a_services_timeout_counts_from_the_first_poll() {
    let server = node(echo());
    let timeout = Duration::from_secs(2);
    let client = rondo::tokio::Client::new(server.local_addr()).unwrap().with_timeout(timeout);
    let answer = client.service(ECHO).call("late");
    tokio::time::sleep(timeout).await;
    assert_eq!(soon(answer).await, Ok("late".into()));
}
