//! Where the public-key work runs: in short steps of the polling thread, or on other threads.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Duration;

use rondo::{CallError, CloseReason, Endpoint, Method, TlsFailure};
use rondo_session::protection::{Handshake, Progress, Protection};
use rondo_tls::Builder;
use rondo_tls::throwaway::Authority;

use crate::pair::{Echo, config_of, first_call};

fn peer() -> SocketAddr {
    ([127, 0, 0, 1], 1).into()
}

fn member() -> Builder {
    Authority::new().unwrap().member(&["127.0.0.1", "10.0.0.2", "member"]).unwrap()
}

/// Gives the answer to a flight, and how many steps it took.
fn answer(side: &mut dyn Handshake, flight: &[u8]) -> (Vec<u8>, usize) {
    let (mut answer, mut steps) = (Vec::new(), 1);
    while let Progress::Partial = side.step(flight, &mut answer).unwrap() {
        steps += 1;
    }
    (answer, steps)
}

#[test]
fn a_server_verifies_a_chain_and_a_signature_in_different_steps() {
    let tls = member().build().unwrap();
    let (mut client, mut server) =
        (tls.connect(peer(), b"a").unwrap(), tls.accept(peer(), b"b").unwrap());
    let (hello, _) = answer(&mut *client, &[]);
    let (flight, _) = answer(&mut *server, &hello);
    let (flight, _) = answer(&mut *client, &flight);
    // One decrypts it. Then come `Certificate`, `CertificateVerify` and `Finished`.
    assert_eq!(answer(&mut *server, &flight).1, 4);
}

#[test]
fn only_its_job_answers_a_flight_and_a_job_may_outlive_its_handshake() {
    let (sender, jobs) = mpsc::channel();
    let (tls, plain) = (member().offload(move |job| sender.send(job).unwrap()), member());
    let (hello, _) = answer(&mut *plain.build().unwrap().connect(peer(), b"a").unwrap(), &[]);
    let (tls, mut flight) = (tls.build().unwrap(), Vec::new());
    let [mut kept, mut dropped] = [(); 2].map(|()| tls.accept(peer(), b"b").unwrap());
    for _ in 0..3 {
        for server in [&mut kept, &mut dropped] {
            assert!(matches!(server.step(&hello, &mut flight), Ok(Progress::Offloaded)));
        }
    }
    drop(dropped);
    assert_eq!((jobs.try_iter().map(|job| job()).count(), flight.len()), (2, 0));
    assert!(matches!(kept.step(&hello, &mut flight), Ok(Progress::Answered)) && flight.len() > 500);
}

#[test]
fn an_executor_may_run_a_job_at_once_or_drop_it() {
    for side in [member().offload(|job| job()), member().offload(drop)] {
        assert!(first_call(side.clone(), side).unwrap().has_name("member"));
    }
}

#[test]
fn handshakes_on_other_threads_open_sessions_and_name_their_failures() {
    let member = member().offload(|job| drop(std::thread::spawn(job)));
    let bind = |side: Builder| {
        let mut config = config_of(&side.build().unwrap());
        config.peer_timeout = Duration::from_secs(60);
        Endpoint::bind_with("127.0.0.1:0", config).unwrap()
    };
    let mut server = bind(member.clone());
    let (address, (running, stop)) = (server.local_addr(), mpsc::channel::<()>());
    let serving = std::thread::spawn(move || {
        let has_ended = |_: &mut Echo| stop.try_recv() == Err(mpsc::TryRecvError::Disconnected);
        server.run_until(&mut Echo::default(), has_ended);
    });

    let mut client = bind(member.clone());
    for session in [(); 50].map(|()| client.connect(address).unwrap()) {
        assert_eq!(*client.call_blocking(&mut (), session, Method(1), "hi").unwrap(), *b"hi");
    }
    let mut mistaken = bind(member.server_name("other.example"));
    let session = mistaken.connect(address).unwrap();
    let error = mistaken.call_blocking(&mut (), session, Method(1), "hi").unwrap_err();
    let expected = CloseReason::Tls(TlsFailure::WrongName);
    assert!(matches!(error, CallError::SessionEnded { reason, .. } if reason == expected));
    drop((client, running));
    serving.join().unwrap();
}
