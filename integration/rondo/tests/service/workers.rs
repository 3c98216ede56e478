use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use rondo::{AppError, CallError, Message, Reply, Workers};

use crate::common::{Client, ECHO, Server, WORK, blow_up, echo, pattern};

/// A server whose workers say that they have begun, and echo once the sender is dropped.
fn stalled(threads: usize, queue: usize) -> (Server, Receiver<Vec<u8>>, Sender<()>) {
    let ((begin, begun), (release, released)) = (channel(), channel());
    let released = Mutex::new(released);
    let router = echo().on_workers(WORK, &Workers::new(threads, queue).unwrap(), move |body| {
        begin.send(body.to_vec()).unwrap();
        released.lock().unwrap().recv().unwrap_err();
        body
    });
    (Server::new(router), begun, release)
}

#[test]
fn a_stuck_worker_holds_up_no_inline_call() {
    let (server, begun, release) = stalled(1, 1);
    let mut client = Client::new(server.address);
    let slow = client.start(WORK, "slow");
    client.receive(&begun);
    for len in [0, 32, 100_000] {
        assert_eq!(client.call(ECHO, pattern(len)), Ok(pattern(len)));
    }
    assert!(slow.try_recv().is_err());
    drop(release);
    assert_eq!(client.receive(&slow).unwrap(), b"slow");
}

#[test]
fn a_full_pool_answers_overloaded_and_recovers() {
    let (server, begun, release) = stalled(2, 3);
    let mut client = Client::new(server.address);
    let mut held = Vec::new();
    for number in 0..5 {
        held.push(client.start(WORK, &[number]));
        if number < 2 {
            client.receive(&begun);
        }
    }
    // This follows the five, so they are all in the pool when it returns.
    client.call(ECHO, "").unwrap();
    for len in [10, 100_000] {
        let error = client.call(WORK, pattern(len)).unwrap_err();
        assert_eq!((error.may_have_run(), error), (false, CallError::Overloaded));
    }

    drop(release);
    for (outcome, number) in held.iter().zip(0..) {
        assert_eq!(client.receive(outcome), Ok(vec![number]));
    }
    let mut ran: Vec<_> = begun.try_iter().collect();
    ran.sort();
    assert_eq!(ran, [[2], [3], [4]]);
    assert_eq!(client.call(WORK, "again").unwrap(), b"again");
}

#[test]
fn a_panic_fails_its_own_call_and_the_only_thread_lives_on() {
    let router = echo().on_workers(WORK, &Workers::new(1, 16).unwrap(), |body| match body[0] % 3 {
        0 => blow_up(),
        1 => Err(AppError::new(7, "no")),
        _ => Ok(body),
    });
    let server = Server::new(router);
    let mut client = Client::new(server.address);
    let calls: Vec<_> = (0..9).map(|number| client.start(WORK, &[number])).collect();
    for (outcome, number) in calls.iter().zip(0..) {
        let expected = match number % 3 {
            0 => Err(CallError::Unanswered),
            1 => Err(CallError::Application(AppError::new(7, "no"))),
            _ => Ok(vec![number]),
        };
        assert_eq!(client.receive(outcome), expected);
    }
}

#[test]
fn a_large_body_reaches_the_worker_at_the_address_it_arrived_at() {
    let workers = Workers::new(1, 1).unwrap();
    let router = echo().inline(WORK, move |cx, request, body| {
        let arrived_at = body.as_ptr().addr();
        workers.run(cx, request, body, move |body| {
            assert_eq!(body.as_ptr().addr(), arrived_at);
            body
        });
    });
    let server = Server::new(router);
    let request = pattern(1 << 20);
    assert!(Client::new(server.address).call(WORK, &request).unwrap() == request);
}

#[test]
fn a_reply_is_sent_from_the_workers_own_buffer() {
    /// Says which thread frees it.
    struct Watched(Vec<u8>, Sender<std::thread::ThreadId>);
    impl AsRef<[u8]> for Watched {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Watched {
        fn drop(&mut self) {
            self.1.send(std::thread::current().id()).unwrap();
        }
    }

    let ((freed, frees), worker) = (channel(), Arc::new(Mutex::new(None)));
    let noted = Arc::clone(&worker);
    let router = echo().on_workers(WORK, &Workers::new(1, 1).unwrap(), move |_: Message<'_>| {
        *noted.lock().unwrap() = Some(std::thread::current().id());
        Reply::from(rondo::Bytes::from_owner(Watched(pattern(1 << 20), freed.clone())))
    });
    let server = Server::new(router);
    let mut client = Client::new(server.address);
    assert!(client.call(WORK, "").unwrap() == pattern(1 << 20));
    // Had the hand-off copied it, the worker would have freed it.
    assert_ne!(Some(client.receive(&frees)), *worker.lock().unwrap());
}

#[test]
fn an_empty_pool_is_refused() {
    for (threads, queue) in [(0, 1), (1, 0)] {
        assert!(Workers::new(threads, queue).unwrap_err().to_string().contains("at least one"));
    }
}
