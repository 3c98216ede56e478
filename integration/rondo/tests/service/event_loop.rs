//! An endpoint in an event loop of the user's own.

use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rondo::{CallError, Workers};

use crate::common::{Client, Outcome, PATIENCE, Server, WORK, echo, endpoint, pattern};

/// Sleeps only on the descriptor, by edge, and with no timeout of the loop's own.
fn run(client: &mut Client, mut done: impl FnMut() -> Option<Outcome>) -> Outcome {
    let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
    let interest = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
    epoll.add(client.endpoint.descriptor().unwrap(), interest).unwrap();
    loop {
        client.endpoint.poll(&mut client.router);
        if let Some(outcome) = done() {
            return outcome;
        } else if client.endpoint.arm() {
            let woken =
                epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::try_from(PATIENCE).unwrap());
            assert_eq!(woken, Ok(1), "it overslept");
        }
    }
}

#[test]
fn the_descriptor_tells_of_datagrams_and_of_other_threads_answers() {
    let server = Server::new(echo().nested(WORK, |caller, responder, body| {
        caller.call_then(responder.id().session(), WORK, body, |caller, reply| {
            caller.respond(responder, reply.unwrap());
        });
    }));
    let mut client = Client::new(server.address);
    client.router = echo().on_workers(WORK, &Workers::new(1, 1).unwrap(), |body| body);
    let outcome = client.start(WORK, pattern(3_000_000));
    assert!(run(&mut client, || outcome.try_recv().ok()) == Ok(pattern(3_000_000)));
}

#[test]
fn it_tells_of_the_next_deadline() {
    let silent = endpoint();
    let (mut client, (tell, told)) = (Client::new(silent.local_addr()), std::sync::mpsc::channel());
    let mut caller = client.router.caller(&mut client.endpoint);
    caller.with_timeout(Duration::from_millis(20)).call_then(
        client.session,
        WORK,
        "",
        move |_, reply| {
            tell.send(reply.map(rondo::Message::into_vec)).unwrap();
        },
    );
    assert!(
        client.endpoint.next_deadline() <= client.endpoint.read_clock(),
        "the call is yet to leave"
    );
    assert!(matches!(
        run(&mut client, || told.try_recv().ok()),
        Err(CallError::DeadlineExceeded { .. })
    ));
}
