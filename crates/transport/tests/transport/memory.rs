use rondo_transport::memory::{ManualClock, MemoryTransport};
use rondo_transport::{Faults, Faulty, Receive, Transport, conformance};

use crate::{numbers, send};

#[test]
fn conforms_on_a_manual_clock() {
    let clock = ManualClock::default();
    let (mut a, mut b) = MemoryTransport::pair_on(&clock);
    conformance::run(&mut a, &mut b, |span| clock.advance(span));
}

#[test]
fn conforms_on_the_real_clock() {
    let (mut a, mut b) = MemoryTransport::pair();
    conformance::run(&mut a, &mut b, conformance::sleep);
}

#[test]
#[should_panic(expected = "more datagrams arrived than were sent")]
fn the_suite_fails_a_transport_that_repeats_itself() {
    let clock = ManualClock::default();
    let (a, mut b) = MemoryTransport::pair_on(&clock);
    let mut faults = Faults::default();
    faults.duplication = 0.01;
    conformance::run(&mut Faulty::new(a, faults).unwrap(), &mut b, |span| clock.advance(span));
}

#[test]
fn another_address_is_a_black_hole() {
    let (mut a, mut b) = MemoryTransport::pair();
    send(&mut a, "192.0.2.9:1".parse().unwrap(), 0..3);
    assert_eq!((numbers(&mut b), a.counters().tx_failed), (vec![], 3));
}

#[test]
fn a_warm_pair_allocates_nothing_even_under_loss() {
    let (a, mut b) = MemoryTransport::pair();
    let mut faults = Faults::default();
    faults.loss = 0.1;
    let mut a = Faulty::new(a, faults).unwrap();
    let mut round = |count| {
        send(&mut a, b.local_addr(), 0..count);
        while !b.split().0.receive(|_| {}) {}
    };
    (0..3).for_each(|_| round(400));
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| round(200))).count_total, 0);
}
