//! The behaviour that every [`Transport`] must show, as one suite of checks.
//!
//! ```
//! use rondo_transport::conformance;
//! use rondo_transport::memory::{ManualClock, MemoryTransport};
//!
//! let clock = ManualClock::default();
//! let (mut a, mut b) = MemoryTransport::pair_on(&clock);
//! conformance::run(&mut a, &mut b, |span| clock.advance(span));
//! ```

mod link;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rtt_clock::Nanos;

use self::link::{Link, copy_of, pattern};
use crate::{Priority, Receive, RouteError, Transmit, Transport};

const NORMAL: Priority = Priority::NORMAL;
/// Floods stop here, so that a transport with huge queues is still checked quickly.
const LARGEST_FLOOD: usize = 20_000;

/// Checks two transports against each other, in both directions, on the calling thread.
///
/// Each must reach the other's `local_addr` over a path that loses and reorders nothing, and that
/// takes under 10 ms. `pass_time` lets that much time go by: it runs a simulator or moves a manual
/// clock. For real time, give [`sleep`].
///
/// # Panics
/// At the first promise that is broken. The name of each check is printed as it starts.
pub fn run<A: Transport, B: Transport>(a: &mut A, b: &mut B, mut pass_time: impl FnMut(Nanos)) {
    check(&mut Link::new(a, b, &mut pass_time));
    check(&mut Link::new(b, a, &mut pass_time));
}

/// Lets real time pass.
pub fn sleep(span: Nanos) {
    std::thread::sleep(span.into());
}

fn check<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    macro_rules! each {
        ($($check:ident),* $(,)?) => {$(
            println!("{} to {}: {}", link.sender.local_addr(), link.receiver.local_addr(), stringify!($check));
            $check(link);
        )*};
    }
    each![
        routes_lead_to_one_host,
        every_size_arrives_whole,
        an_empty_write_sends_nothing,
        mixed_bursts_keep_their_boundaries,
        a_datagram_can_be_answered_while_it_is_lent,
        time_moves_forward_and_timestamps_lie_within_it,
        normal_traffic_goes_before_fill,
        the_promised_number_can_wait,
        overflow_is_counted_and_passes,
        isolated_fill_displaces_nothing,
        a_wait_ends,
        secrets_differ,
    ];
    assert!(link.drain().is_empty(), "a datagram arrived twice");
}

fn routes_lead_to_one_host<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let peer = link.receiver.local_addr();
    let (nobody, many): (IpAddr, IpAddr) = if peer.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::new(224, 0, 0, 1).into())
    } else {
        (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1).into())
    };
    for bad in [(peer.ip(), 0), (nobody, peer.port()), (many, peer.port())].map(SocketAddr::from) {
        let refusal = link.sender.split().1.route(bad, None).err();
        assert_eq!(refusal, Some(RouteError::NotUnicast), "a route to {bad}");
    }
}

fn send_and_expect<S: Transport, R: Transport>(link: &mut Link<'_, S, R>, sizes: &[usize]) {
    let sent: Vec<_> = (0..).zip(sizes).map(|(tag, &len)| pattern(tag, len, NORMAL)).collect();
    for bytes in &sent {
        link.send(bytes, NORMAL);
    }
    link.expect(&sent);
}

fn every_size_arrives_whole<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let max = link.max_datagram;
    // Ethernet pads frames whose UDP payload is under 18 bytes.
    for len in [1, 2, 3, 17, 18, 19, 255, 256, max - 1, max] {
        send_and_expect(link, &[len]);
    }
}

fn an_empty_write_sends_nothing<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let full = pattern(0, link.max_datagram, NORMAL);
    for bytes in [&[][..], &full, &[], &full, &[]] {
        link.send(bytes, NORMAL);
    }
    link.expect(&[full.clone(), full]);
}

fn mixed_bursts_keep_their_boundaries<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let max = link.max_datagram;
    let room = link.receiver.limits().receive_datagrams as usize;
    let bursts = [
        vec![max, max, 100, max, 100, 100, 99, 101, max, 1, 1],
        [vec![max; 100], vec![7]].concat(),
        vec![40; 200],
        (0..150).map(|at| 1 + at * 7919 % max).collect(),
    ];
    for part in bursts.iter().flat_map(|burst| burst.chunks(room)) {
        send_and_expect(link, part);
    }
}

fn a_datagram_can_be_answered_while_it_is_lent<S: Transport, R: Transport>(
    link: &mut Link<'_, S, R>,
) {
    // The way back may need resolving first.
    let mut back = Link::new(link.receiver, link.sender, link.pass_time);
    send_and_expect(&mut back, &[32]);
    let question = pattern(1, 48, NORMAL);
    link.send(&question, NORMAL);
    link.until("the question is answered", |link| {
        let mut answered = false;
        for _ in 0..1000 {
            link.step_unread();
            let (rx, tx) = link.receiver.split();
            rx.receive(|datagram| {
                let mut route = tx.route(datagram.from, datagram.to).expect("a route back");
                answered = tx.send(&mut route, NORMAL, copy_of(datagram.payload)).is_ok();
            });
            if answered {
                break;
            }
        }
        answered
    });
    Link::new(link.receiver, link.sender, link.pass_time).expect(&[question]);
}

fn time_moves_forward_and_timestamps_lie_within_it<S: Transport, R: Transport>(
    link: &mut Link<'_, S, R>,
) {
    // A timestamp may have been converted from another clock.
    let slack = Nanos::from_millis(1);
    let start = link.receiver.split().1.now();
    let sent = vec![pattern(0, link.max_datagram, NORMAL); 4];
    for bytes in &sent {
        link.send(bytes, NORMAL);
    }
    let arrived = link.expect(&sent);
    let readings: Vec<_> = (0..1000).map(|_| link.receiver.split().1.now()).collect();
    assert!(start < readings[0] && readings.is_sorted(), "time stood still or went backwards");
    for timestamp in arrived.iter().filter_map(|arrival| arrival.timestamp) {
        let during = start - slack..=readings[0] + slack;
        assert!(during.contains(&timestamp), "{timestamp:?} is outside {during:?}");
    }
}

fn normal_traffic_goes_before_fill<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    if link.sender.limits().fill_datagrams.min(link.receiver.limits().fill_datagrams) < 4 {
        return;
    }
    let mut sent = [1, 2, 3, 4, 0].map(Priority::from_level).map(|priority| {
        let bytes = pattern(0, link.max_datagram, priority);
        link.send(&bytes, priority);
        bytes
    });
    sent.rotate_right(1);
    link.expect(&sent);
}

fn the_promised_number_can_wait<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let room = link.receiver.limits().receive_datagrams as usize;
    assert!(room > 0, "a transport must be able to receive");
    let sent = link.flood(room.min(LARGEST_FLOOD), NORMAL);
    link.expect(&sent);
}

fn overflow_is_counted_and_passes<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let dropped = |link: &Link<'_, S, R>| {
        link.sender.counters().tx_failed + link.receiver.counters().rx_overflow
    };
    let before = dropped(link);
    let room = link.receiver.limits().receive_datagrams as usize;
    let sent = link.flood((4 * room).min(LARGEST_FLOOD), NORMAL);
    let arrived = link.drain();
    let mut rest = sent.iter();
    let in_order = arrived.iter().all(|arrival| rest.any(|bytes| *bytes == arrival.payload));
    assert!(in_order, "what survives an overflow must be whole and in order");
    assert_eq!(arrived.len() < sent.len(), dropped(link) > before, "drops must be counted");
    send_and_expect(link, &[32]);
}

fn isolated_fill_displaces_nothing<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let limits = link.receiver.limits();
    if !limits.fill_is_isolated || link.sender.limits().fill_datagrams == 0 {
        return;
    }
    let excess = 3 * limits.fill_datagrams as usize;
    link.flood(excess.min(LARGEST_FLOOD), Priority::from_level(1));
    let sent = link.flood((limits.receive_datagrams as usize).min(LARGEST_FLOOD), NORMAL);
    let arrived = link.drain().into_iter().map(|arrival| arrival.payload);
    let normal: Vec<_> =
        arrived.filter(|bytes| crate::steering::priority(bytes) == NORMAL).collect();
    assert!(normal == sent, "{} of {} normal datagrams arrived", normal.len(), sent.len());
}

fn a_wait_ends<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    fn ends(transport: &mut impl Transport, timeout: Nanos, why: &str) {
        let start = std::time::Instant::now();
        transport.wait(timeout);
        assert!(start.elapsed() < Duration::from_secs(10), "`wait` slept on after {why}");
    }
    let long = Nanos::from_secs(20);
    ends(link.receiver, Nanos::ZERO, "no time");
    ends(link.receiver, Nanos::from_millis(1), "its timeout");

    let waker = link.receiver.waker();
    waker.wake_by_ref();
    ends(link.receiver, long, "an earlier wake");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(5));
            waker.wake_by_ref();
        });
        ends(link.receiver, long, "a wake from another thread");
    });
    // If that wait returned early, its wake is still to be used up.
    link.receiver.wait(Nanos::ZERO);

    let takes_fill = link.sender.limits().fill_datagrams.min(link.receiver.limits().fill_datagrams);
    for priority in (0..=u8::from(takes_fill > 0)).map(Priority::from_level) {
        let bytes = pattern(0, 32, priority);
        link.send(&bytes, priority);
        for _ in 0..100 {
            link.step_unread();
        }
        ends(link.receiver, long, "a datagram arrived");
        link.expect(&[bytes]);
    }
}

fn secrets_differ<S: Transport, R: Transport>(link: &mut Link<'_, S, R>) {
    let secrets = [link.sender.entropy(), link.receiver.entropy()];
    let [ours, theirs] = secrets.map(|secret| secret.expect("entropy"));
    assert_ne!(ours, theirs, "two transports drew the same secret");
}
