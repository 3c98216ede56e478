//! The descriptor that another event loop waits on.

use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rondo_transport::memory::MemoryTransport;
use rondo_transport::{Capture, Nanos, Transport};
use rondo_transport_udp::UdpTransport;

use crate::connected::exchange_until_connected;
use crate::{PATIENCE, V4, bind, one, plain};

fn is_readable(transport: &mut UdpTransport, within: Duration) -> bool {
    let fds = &mut [PollFd::new(transport.descriptor().unwrap(), PollFlags::POLLIN)];
    poll(fds, PollTimeout::try_from(within).unwrap()).unwrap() == 1
}

fn armed() -> UdpTransport {
    let mut transport = bind(V4);
    transport.descriptor().unwrap();
    assert!(transport.arm(Nanos::MAX));
    assert!(!is_readable(&mut transport, Duration::from_millis(5)));
    transport
}

#[test]
fn a_datagram_makes_it_readable_also_on_a_socket_that_was_opened_later() {
    let (mut transport, peer) = (armed(), plain(V4));
    for _ in 0..2 {
        peer.send_to(&[1], transport.local_addr()).unwrap();
        assert!(is_readable(&mut transport, PATIENCE));
        assert!(!transport.arm(Nanos::MAX), "it would sleep with a datagram unread");
        assert_eq!(one(&mut transport).payload, [1]);
        exchange_until_connected(&mut transport, &peer);
        assert!(transport.arm(Nanos::MAX));
        assert!(!is_readable(&mut transport, Duration::ZERO));
    }
}

#[test]
fn the_waker_ends_this_sleep_or_prevents_the_next() {
    let mut transport = armed();
    transport.waker().wake();
    assert!(is_readable(&mut transport, PATIENCE));
    assert!(!transport.arm(Nanos::MAX));
    transport.waker().wake();
    assert!(!transport.arm(Nanos::MAX));
    assert!(transport.arm(Nanos::MAX));
    assert!(!is_readable(&mut transport, Duration::ZERO));
}

#[test]
fn each_timeout_makes_it_readable_and_no_sooner() {
    let mut transport = armed();
    for _ in 0..3 {
        let start = Instant::now();
        assert!(transport.arm(Nanos::from_millis(3)));
        assert!(is_readable(&mut transport, PATIENCE));
        assert!(start.elapsed() >= Duration::from_millis(3));
    }
}

#[test]
fn a_wrapper_passes_it_on_and_a_transport_that_has_none_says_so() {
    let mut wrapped = Capture::new(bind(V4), None);
    wrapped.descriptor().unwrap();
    assert!(wrapped.arm(Nanos::MAX));
    let error = MemoryTransport::pair().0.descriptor().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::Unsupported);
}
