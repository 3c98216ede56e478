use std::net::SocketAddr;
use std::sync::mpsc::channel;
use std::time::Duration;

use rondo::{
    AppError, CallError, CloseReason, ConnectError, Endpoint, Event, Message, Method, Refusal,
    Router, SessionRefusal,
};

use crate::common::{Client, ECHO, Server, WORK, config, echo, endpoint, pattern};

/// Passes `WORK` on as `ECHO`, and a failure back as its text.
fn proxy(backend: SocketAddr) -> Router {
    Router::new().nested(WORK, move |caller, responder, body| {
        caller.call_then(backend, ECHO, body, |caller, result| {
            caller.respond(responder, result.map_err(|error| AppError::new(0, error.to_string())));
        });
    })
}

#[test]
#[should_panic = "method 1 has two handlers"]
fn a_second_handler_for_a_method_panics() {
    let router = echo();
    assert!(router.serves(ECHO) && !router.serves(WORK));
    let _ = router.nested(ECHO, |_, _, _| {});
}

#[test]
fn an_unknown_method_is_named() {
    let server = Server::new(echo());
    let outcome = Client::new(server.address).call(Method(9), "");
    assert_eq!(outcome, Err(CallError::NoSuchMethod(Method(9))));
}

#[test]
fn the_accept_hook_picks_peers_and_watchers_see_the_sessions() {
    let ((allow, allowed), (event, events)) = (channel(), channel());
    let mut friends = Vec::new();
    let server = Server::new(
        echo()
            .accept_if(move |peer| {
                friends.extend(allowed.try_iter());
                friends.contains(&peer)
            })
            .watch(move |cx, seen| {
                if let Event::Accepted(session) = seen {
                    event.send(cx.peer(session).unwrap()).unwrap();
                }
            }),
    );
    let (mut friend, mut stranger) = (Client::new(server.address), Client::new(server.address));
    allow.send(friend.endpoint.local_addr()).unwrap();

    let denied = CloseReason::Refused(SessionRefusal::Denied);
    let error = stranger.call(ECHO, "").unwrap_err();
    assert!(matches!(error, CallError::SessionEnded { reason, .. } if reason == denied), "{error}");
    assert_eq!(friend.call(ECHO, "hi").unwrap(), b"hi");
    assert_eq!(events.try_iter().collect::<Vec<_>>(), [friend.endpoint.local_addr()]);
}

#[test]
fn pipelined_nested_calls_share_one_session_and_each_gets_its_own_reply() {
    let (event, events) = channel();
    let backend = Server::new(echo().watch(move |_, seen| _ = event.send(seen)));
    let front = Server::new(proxy(backend.address));
    let mut client = Client::new(front.address);
    let calls: Vec<_> = (0..200).map(|n| client.start(WORK, pattern(n * 37))).collect();
    for (n, outcome) in calls.iter().enumerate() {
        assert_eq!(client.receive(outcome), Ok(pattern(n * 37)));
    }
    assert!(matches!(events.try_iter().collect::<Vec<_>>()[..], [Event::Accepted(_)]));
}

#[test]
fn a_continuation_reaches_a_restarted_peer_by_trying_again() {
    let ((arrive, arrived), mut held) = (channel(), Vec::new());
    let backend = Server::new(Router::new().nested(ECHO, move |_, responder, _| {
        held.push(responder);
        arrive.send(()).unwrap();
    }));
    let address = backend.address;
    let mut client = Client::new(address);
    let (done, outcome) = channel();
    let mut caller = client.router.caller(&mut client.endpoint);
    caller.call_then(address, ECHO, "first", move |caller, first| {
        let first = first.map(Message::into_vec);
        caller.call_then(address, ECHO, "second", move |_, second| {
            done.send((first, second.map(Message::into_vec))).unwrap();
        });
    });
    client.receive(&arrived);

    drop(backend);
    let _backend = Server::on(Endpoint::bind_with(address, config()).unwrap(), echo());
    let (first, second) = client.receive(&outcome);
    assert!(matches!(first, Err(CallError::SessionEnded { may_have_run: true, .. })), "{first:?}");
    assert_eq!(second.unwrap(), b"second");
    assert_eq!(client.router.calls_pending(), 0);
}

#[test]
fn a_handler_can_call_its_caller_back() {
    let server = Server::new(Router::new().nested(WORK, |caller, responder, body| {
        caller.call_then(responder.id().session(), ECHO, body, |caller, result| {
            caller.respond(responder, result.unwrap().to_ascii_uppercase());
        });
    }));
    assert_eq!(Client::new(server.address).call(WORK, "back").unwrap(), b"BACK");
}

#[test]
fn call_all_gives_every_result_in_the_peers_order() {
    // The first peer is never polled, so its result is the last to come.
    let (silent, without, with) = (endpoint(), Server::new(Router::new()), Server::new(echo()));
    let mut client = Client::new(with.address);
    let (done, outcome) = channel();
    let mut caller = client.router.caller(&mut client.endpoint);
    let peers = [silent.local_addr(), without.address, with.address];
    caller.call_all(peers, ECHO, "all", move |_, results| done.send(results).unwrap());
    client.endpoint.run_until(&mut client.router, |router| router.calls_pending() == 1);
    assert!(outcome.try_recv().is_err());

    let endpoint = &mut client.endpoint;
    let stuck = endpoint.sessions().find(|&id| endpoint.peer(id) == Some(peers[0])).unwrap();
    endpoint.abort(stuck);
    let results = client.receive(&outcome);
    assert!(matches!(results[0], Err(CallError::SessionEnded { may_have_run: false, .. })));
    assert_eq!(results[1..], [Err(CallError::NoSuchMethod(ECHO)), Ok("all".into())]);
}

#[test]
fn call_all_holds_one_buffer_for_all_its_peers() {
    let peers = [endpoint(), endpoint(), endpoint()];
    let (mut endpoint, mut router) = (endpoint(), Router::new());
    let request = rondo::Bytes::from(pattern(1 << 20));
    let addresses = peers.iter().map(Endpoint::local_addr);
    router.caller(&mut endpoint).call_all(addresses, ECHO, request.clone(), |_, _| {});
    assert_eq!((router.calls_pending(), endpoint.stats().request_bytes), (3, 1 << 20));
    assert!(!request.is_unique());
    drop(endpoint);
    assert!(request.is_unique());
}

#[test]
fn call_all_is_charged_once_for_each_buffer_and_refused_from_the_budget_on() {
    const MIB: usize = 1 << 20;
    for silent_peers in [1, 3] {
        let peers: Vec<_> = (0..silent_peers).map(|_| endpoint()).collect();
        let mut config = config();
        (config.max_message, config.request_budget) = (MIB, Some(8 * MIB));
        let mut endpoint = Endpoint::bind_with("127.0.0.1:0", config).unwrap();
        let (mut router, (done, refusals)) = (Router::new(), std::sync::mpsc::channel());
        for _ in 0..100 {
            let (addresses, done) = (peers.iter().map(Endpoint::local_addr), done.clone());
            router.caller(&mut endpoint).call_all(
                addresses,
                ECHO,
                vec![7; MIB],
                move |_, results| {
                    done.send(results).unwrap();
                },
            );
        }
        // A session may have half of the budget.
        assert_eq!(
            (router.calls_pending(), endpoint.stats().request_bytes),
            (4 * silent_peers, 4 * MIB)
        );
        let refused = Err(CallError::Refused(Refusal::WouldBlock));
        assert_eq!(
            refusals.try_iter().flatten().filter(|result| *result == refused).count(),
            96 * silent_peers
        );
    }
}

#[test]
fn a_continuation_runs_at_once_if_nothing_starts() {
    let mut config = config();
    (config.max_sessions, config.max_message) = (1, 10);
    let (silent, other) = (endpoint(), endpoint());
    let mut endpoint = Endpoint::bind_with("127.0.0.1:0", config).unwrap();
    let (mut router, (done, outcomes)) = (Router::new(), channel());
    let mut caller = router.caller(&mut endpoint);
    let all = [vec![], vec![silent.local_addr(), other.local_addr()]];
    for peers in all {
        let done = done.clone();
        caller.call_all(peers, ECHO, &[0; 11], move |_, results| done.send(results).unwrap());
    }
    assert_eq!(outcomes.try_recv().unwrap(), []);
    let results = outcomes.try_recv().unwrap();
    assert!(matches!(results[0], Err(CallError::Refused(Refusal::TooLarge { limit: 10, .. }))));
    assert_eq!(results[1], Err(CallError::Connect(ConnectError::SessionLimit(1))));
    assert_eq!(router.calls_pending(), 0);
}

#[test]
fn a_nested_call_can_time_out() {
    let silent = endpoint();
    let backend = silent.local_addr();
    let server = Server::new(Router::new().nested(WORK, move |caller, responder, body| {
        let mut caller = caller.with_timeout(Duration::from_millis(20));
        caller.call_then(backend, ECHO, body, |caller, result| {
            caller.respond(responder, result.unwrap_err().to_string());
        });
    }));
    let reply = Client::new(server.address).call(WORK, "").unwrap();
    assert_eq!(reply, b"the deadline passed; the call did not run");
}
