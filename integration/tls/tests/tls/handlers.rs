//! The accept hook and every kind of handler, on sockets.

use std::time::Duration;

use rondo::tokio::{Node, Tasks};
use rondo::{
    CallError, CloseReason, Config, Endpoint, Identity, Method, Router, SessionRefusal, Typed,
    Workers,
};
use rondo_tls::throwaway::Authority;

use crate::pair::config_of;

const TYPED: [Typed<(), String>; 3] = [Typed::new(5), Typed::new(6), Typed::new(7)];

fn names(identity: Option<&Identity>) -> String {
    Vec::from_iter(identity.into_iter().flat_map(Identity::names)).join(" ")
}

fn caller() -> String {
    names(rondo::peer_identity().as_deref())
}

fn router() -> Router {
    let (workers, tasks) = (Workers::new(1, 8).unwrap(), Tasks::current());
    let later = || async {
        tokio::task::yield_now().await;
        caller()
    };
    Router::new()
        .accept_identity_if(|_, peer| !peer.has_name("banned"))
        .inline(Method(1), |cx, request, _| {
            let names = names(cx.identity(request.session()).map(|peer| &**peer));
            cx.reply(request, names);
        })
        .nested(Method(2), |caller, responder, _| {
            let names = names(responder.identity().map(|peer| &**peer));
            caller.respond(responder, names);
        })
        .on_workers(Method(3), &workers, |_| caller())
        .on_tokio(Method(4), &tasks, move |_| later())
        .typed(TYPED[0], |()| Ok(caller()))
        .typed_on_workers(TYPED[1], &workers, |()| Ok(caller()))
        .typed_on_tokio(TYPED[2], &tasks, move |()| async move { Ok(later().await) })
}

/// A loaded machine must not make a peer seem dead.
fn patient(mut config: Config) -> Config {
    config.peer_timeout = Duration::from_secs(60);
    config
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_handler_reads_its_callers_names() {
    let ca = Authority::new().unwrap();
    let config = |names: &[&str]| patient(config_of(&ca.member(names).unwrap().build().unwrap()));
    let shards = Endpoint::bind_group("127.0.0.1:0", 3, config(&["127.0.0.1"])).unwrap();
    let servers: Vec<_> =
        shards.into_iter().map(|shard| Node::spawn(shard, router()).unwrap()).collect();
    let client_of = |names: &[&str]| {
        let endpoint = Endpoint::bind_with("127.0.0.1:0", config(names)).unwrap();
        Node::spawn(endpoint, ()).unwrap().client(servers[0].local_addr())
    };
    for name in ["a", "b", "c", "d", "e", "f"] {
        let (client, expected) =
            (client_of(&[name, "spiffe://example/web"]), format!("{name} spiffe://example/web"));
        for method in 1..=4 {
            assert_eq!(
                *client.call(Method(method), "").await.unwrap(),
                *expected.as_bytes(),
                "{method}"
            );
        }
        for method in TYPED {
            assert_eq!(client.call_typed(method, &()).await.unwrap(), expected, "{method:?}");
        }
    }
    let denied = client_of(&["banned"]).call(Method(1), "").await.unwrap_err();
    let reason = CloseReason::Refused(SessionRefusal::Denied);
    assert!(
        matches!(denied, CallError::SessionEnded { reason: given, may_have_run: false, .. } if given == reason)
    );
    assert_eq!(rondo::peer_identity(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_that_asks_for_identities_serves_nobody_without_tls() {
    let bind = || Endpoint::bind_with("127.0.0.1:0", patient(Config::default())).unwrap();
    let server = Node::spawn(bind(), router()).unwrap();
    let client = Node::spawn(bind(), ()).unwrap().client(server.local_addr());
    assert!(matches!(client.call(Method(1), "").await, Err(CallError::SessionEnded { .. })));
    assert_eq!(server.stats().await.unwrap().counters.requests, 0);
}
