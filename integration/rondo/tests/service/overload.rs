//! Callers that have gone, and more calls than handlers can take.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rondo::{CallError, CallId, Workers};

use crate::common::{Client, ECHO, Outcome, PATIENCE, Server, WORK, echo};

/// A server whose one worker says that it has begun, waits to be let go, and then says whether its
/// caller still waits.
struct Gated {
    server: Server,
    begun: Receiver<u8>,
    release: Sender<()>,
    was_awaited: Receiver<bool>,
}

fn gated(queue: usize) -> Gated {
    let ((begin, begun), (release, released), (ask, was_awaited)) =
        (channel(), channel(), channel());
    let released = Mutex::new(released);
    let router = echo().on_workers(WORK, &Workers::new(1, queue).unwrap(), move |body| {
        let _ = begin.send(body[0]);
        let _ = released.lock().unwrap().recv();
        let _ = ask.send(rondo::is_awaited());
        body
    });
    Gated { server: Server::new(router), begun, release, was_awaited }
}

impl Client {
    fn start_work(&mut self, number: u8, timeout: Duration) -> (CallId, Receiver<Outcome>) {
        let (sender, outcome) = channel();
        let mut caller = self.router.caller(&mut self.endpoint);
        let call = caller.with_timeout(timeout).call_then(
            self.session,
            WORK,
            &[number],
            move |_, result| {
                let _ = sender.send(result.map(|reply| reply.into_vec()));
            },
        );
        (call.unwrap(), outcome)
    }

    /// Returns once the server has read all that was sent before.
    fn sync(&mut self) {
        (0..2).for_each(|_| _ = self.call(ECHO, "").unwrap());
    }
}

#[test]
fn no_job_starts_for_a_caller_that_has_gone_and_a_running_one_can_tell() {
    let Gated { server, begun, release, was_awaited } = gated(10);
    let (mut client, mut leaver) = (Client::new(server.address), Client::new(server.address));
    let (running, _) = client.start_work(0, PATIENCE);
    assert_eq!(client.receive(&begun), 0);
    let (cancelled, _) = client.start_work(1, PATIENCE);
    let (_, timed_out) = client.start_work(2, Duration::from_millis(30));
    leaver.start_work(3, PATIENCE);
    leaver.sync();
    let (_, patient) = client.start_work(4, PATIENCE);
    client.sync();

    [running, cancelled].into_iter().for_each(|call| client.endpoint.cancel(call));
    drop(leaver);
    assert!(matches!(client.receive(&timed_out), Err(CallError::DeadlineExceeded { .. })));
    client.sync();
    drop(release);
    assert_eq!(client.receive(&patient), Ok(vec![4]));
    assert_eq!(Vec::from_iter(begun.try_iter()), [4]);
    assert_eq!(Vec::from_iter(was_awaited.try_iter()), [false, true]);
    assert!(rondo::is_awaited(), "this thread runs no handler");
}

#[test]
fn no_job_starts_after_its_deadline_although_no_cancellation_has_come() {
    let Gated { server, begun, release, was_awaited } = gated(10);
    let mut client = Client::new(server.address);
    client.start_work(0, PATIENCE);
    client.receive(&begun);
    let (_, late) = client.start_work(1, Duration::from_millis(200));
    let (_, patient) = client.start_work(2, PATIENCE);
    client.sync();
    // The client does not poll meanwhile.
    std::thread::sleep(Duration::from_millis(250));
    drop(release);
    assert_eq!((begun.recv(), was_awaited.recv()), (Ok(2), Ok(true)));
    assert_eq!(client.receive(&patient), Ok(vec![2]));
    assert!(matches!(client.receive(&late), Err(CallError::DeadlineExceeded { .. })));
}

#[test]
fn no_job_starts_once_its_endpoint_has_been_dropped() {
    let Gated { server, begun, release, was_awaited } = gated(10);
    let mut client = Client::new(server.address);
    (0..3).for_each(|number| _ = client.start_work(number, PATIENCE));
    client.receive(&begun);
    client.sync();
    drop((server, release));
    // Each channel closes when the pool has dropped the last job.
    assert_eq!((Vec::from_iter(was_awaited), Vec::from_iter(begun)), (vec![false], vec![]));
}

#[test]
fn a_long_queue_of_patient_callers_is_served_in_order() {
    let Gated { server, begun, release, was_awaited: _kept } = gated(100);
    let mut client = Client::new(server.address);
    let calls = Vec::from_iter((0..100).map(|number| client.start_work(number, PATIENCE).1));
    client.sync();
    std::thread::sleep(Duration::from_millis(250));
    drop(release);
    calls.iter().for_each(|outcome| _ = client.receive(outcome).unwrap());
    assert!(begun.try_iter().eq(0..100));
}

#[test]
fn under_lasting_overload_the_freshest_call_runs_and_the_stale_are_refused() {
    let Gated { server, begun, release, was_awaited: _kept } = gated(20);
    let mut client = Client::new(server.address);
    let first = client.start_work(0, PATIENCE).1;
    client.receive(&begun);
    // The queue overflows for over a tenth of a second, with callers that would wait.
    let mut calls = Vec::new();
    for number in 1..=100 {
        calls.push(client.start_work(number, PATIENCE).1);
        client.sync();
        std::thread::sleep(Duration::from_millis(3));
    }
    for refused in &calls[..80] {
        assert_eq!(client.receive(refused), Err(CallError::Overloaded));
    }
    drop(release);
    assert_eq!((client.receive(&first), client.receive(&begun)), (Ok(vec![0]), 100));
    assert_eq!(client.receive(&calls[99]), Ok(vec![100]));
}

#[test]
fn a_backlog_of_inline_handlers_lets_another_client_in() {
    let (order, (begin, begun)) = (Arc::new(Mutex::new(Vec::new())), channel());
    let noted = Arc::clone(&order);
    let server = Server::new(echo().inline(WORK, move |cx, request, body| {
        noted.lock().unwrap().push(body[0]);
        let _ = begin.send(());
        std::thread::sleep(Duration::from_millis(5));
        cx.reply(request, body);
    }));
    let (mut busy, mut other) = (Client::new(server.address), Client::new(server.address));
    other.sync();
    // They all fit in the first datagrams.
    let calls = Vec::from_iter((0..200).map(|number| busy.start(WORK, &[number])));
    busy.receive(&begun);
    assert_eq!(other.call(WORK, &[255]), Ok(vec![255]));
    calls.iter().for_each(|outcome| _ = busy.receive(outcome).unwrap());
    let mut order = order.lock().unwrap();
    assert!(order.iter().position(|&number| number == 255) < Some(150), "{order:?}");
    order.retain(|&number| number != 255);
    assert!(order.iter().copied().eq(0..200));
}

#[test]
fn an_endpoint_that_is_dropped_frees_thousands_of_sessions_at_a_peer_with_a_small_buffer() {
    let mut udp = rondo::udp::UdpConfig::default();
    udp.receive_buffer = 100_000;
    let transport =
        rondo::udp::UdpTransport::bind_with("127.0.0.1:0".parse().unwrap(), &udp).unwrap();
    let (count, counts) = channel();
    let router = echo().watch(move |cx, _| _ = count.send(cx.session_count()));
    let server =
        Server::on(rondo::Endpoint::new(transport, crate::common::config()).unwrap(), router);
    let mut client = Client::new(server.address);
    for _ in 0..100 {
        (0..50).for_each(|_| client.session = client.endpoint.connect(server.address).unwrap());
        client.sync();
    }
    while client.receive(&counts) < 5001 {}
    drop(client);
    // Well before the idle timeout.
    let deadline = Instant::now() + PATIENCE;
    while counts.recv_timeout(deadline - Instant::now()).expect("sessions stayed open") > 0 {}
}

#[test]
fn an_endpoint_that_is_dropped_with_datagrams_unread_closes_all_its_sessions() {
    use rondo::transport::memory::{ManualClock, MemoryTransport};

    let (near, far) = MemoryTransport::pair_on(&ManualClock::default());
    let [mut client, mut server] =
        [near, far].map(|end| rondo::Endpoint::new(end, rondo::Config::default()).unwrap());
    (0..400).for_each(|_| _ = client.connect(server.local_addr()).unwrap());
    while client.poll(&mut ()) | server.poll(&mut ()) {}
    assert_eq!(server.session_count(), 400);
    for session in client.sessions().collect::<Vec<_>>() {
        client.call(session, rondo::Method(1), b"", 0).unwrap();
    }
    while client.poll(&mut ()) {}
    while server.poll(&mut ()) {}
    // It reads only the first burst of the answers.
    client.poll(&mut ());
    drop(client);
    while server.poll(&mut ()) {}
    assert_eq!(server.session_count(), 0);
}
