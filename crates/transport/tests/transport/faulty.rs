use rondo_transport::memory::{ManualClock, MemoryConfig, MemoryTransport};
use rondo_transport::{
    Faults, FaultsError, Faulty, Injected, Nanos, Priority, SendError, Transmit, Transport,
    conformance,
};

use crate::{arrivals, numbers, send, try_send};

const COUNT: u32 = 10_000;
const DELAY: Nanos = Nanos::from_millis(5);

fn faults(set: impl FnOnce(&mut Faults)) -> Faults {
    let mut faults = Faults::default();
    set(&mut faults);
    faults
}

fn pair(faults: Faults) -> (ManualClock, Faulty<MemoryTransport>, MemoryTransport) {
    let clock = ManualClock::default();
    let mut config = MemoryConfig::default();
    (config.clock, config.receive_datagrams) = (Some(clock.clone()), 2 * COUNT);
    config.max_datagram = 8;
    let (a, b) = MemoryTransport::pair_with(&config);
    (clock, Faulty::new(a, faults).unwrap(), b)
}

/// What comes through, outbound and then inbound.
fn each_way(faults: Faults) -> [(Vec<u64>, Injected); 2] {
    fn carry(clock: &ManualClock, from: &mut impl Transport, to: &mut impl Transport) -> Vec<u64> {
        send(from, to.local_addr(), 0..COUNT);
        let mut all = arrivals(to);
        clock.advance(DELAY);
        from.split().1.flush();
        all.extend(arrivals(to));
        all.into_iter().map(|(bits, _)| bits).collect()
    }
    [true, false].map(|outbound| {
        let (clock, mut a, mut b) = pair(faults);
        let all =
            if outbound { carry(&clock, &mut a, &mut b) } else { carry(&clock, &mut b, &mut a) };
        (all, a.injected())
    })
}

fn originals() -> Vec<u64> {
    (0..u64::from(COUNT)).map(|number| number << 32).collect()
}

fn assert_a_tenth(hits: u64) {
    assert!((880..1120).contains(&hits), "{hits} of {COUNT}");
}

#[test]
fn conforms_with_no_faults_and_with_delay() {
    for delay in [Nanos::ZERO, Nanos::from_millis(1)] {
        let clock = ManualClock::default();
        let (a, b) = MemoryTransport::pair_on(&clock);
        let [mut a, mut b] =
            [a, b].map(|end| Faulty::new(end, faults(|f| f.delay = delay)).unwrap());
        conformance::run(&mut a, &mut b, |span| clock.advance(span));
    }
}

#[test]
fn loss_drops_its_share_and_keeps_the_order() {
    for (all, injected) in each_way(faults(|f| f.loss = 0.1)) {
        assert_a_tenth(injected.lost);
        assert_eq!(all.len() as u64 + injected.lost, COUNT.into());
        assert!(all.is_sorted());
    }
    assert!(each_way(faults(|f| f.loss = 1.0)).iter().all(|(all, _)| all.is_empty()));
}

#[test]
fn duplication_repeats_its_share() {
    for (mut all, injected) in each_way(faults(|f| f.duplication = 0.1)) {
        assert_a_tenth(injected.duplicated);
        assert_eq!(all.len() as u64 - injected.duplicated, COUNT.into());
        all.dedup();
        assert_eq!(all, originals());
    }
}

#[test]
fn reordering_loses_nothing() {
    for (mut all, injected) in each_way(faults(|f| f.reordering = 0.1)) {
        assert_a_tenth(injected.reordered);
        assert!(!all.is_sorted());
        all.sort_unstable();
        assert_eq!(all, originals());
    }
}

#[test]
fn corruption_flips_one_bit() {
    for (all, injected) in each_way(faults(|f| f.corruption = 0.1)) {
        assert_a_tenth(injected.corrupted);
        let flips = all.iter().zip(originals()).map(|(got, sent)| (got ^ sent).count_ones());
        assert_eq!(flips.clone().max(), Some(1));
        assert_eq!(u64::from(flips.sum::<u32>()), injected.corrupted);
    }
}

#[test]
fn the_seed_decides() {
    let run = |seed| each_way(faults(|f| (f.seed, f.loss, f.reordering) = (seed, 0.1, 0.1)));
    let [outbound, inbound] = run(1);
    assert_ne!(outbound, inbound);
    assert_eq!(run(1), [outbound, inbound]);
    assert_ne!(run(1), run(2));
}

#[test]
fn delay_is_exact_and_no_timestamp_is_made_up() {
    let (clock, mut a, mut b) = pair(faults(|f| f.delay = DELAY));
    send(&mut a, b.local_addr(), 0..1);
    send(&mut b, a.local_addr(), 0..1);
    assert!(numbers(&mut a).is_empty());
    clock.advance(DELAY - Nanos::from_nanos(1));
    a.split().1.flush();
    assert!(numbers(&mut a).is_empty() && numbers(&mut b).is_empty());
    clock.advance(Nanos::from_nanos(1));
    a.split().1.flush();
    assert_eq!(numbers(&mut b), [0]);
    assert_eq!(arrivals(&mut a), [(0, None)]);
}

#[test]
fn a_wait_ends_when_a_held_datagram_is_due() {
    let (a, mut b) = MemoryTransport::pair();
    let mut a = Faulty::new(a, faults(|f| f.delay = DELAY)).unwrap();
    let (long, start) = (Nanos::from_secs(20), a.split().1.now());
    send(&mut a, b.local_addr(), 0..1);
    while numbers(&mut b).is_empty() {
        a.wait(long);
    }
    send(&mut b, a.local_addr(), 0..1);
    while numbers(&mut a).is_empty() {
        a.wait(long);
    }
    assert!((DELAY * 2..long).contains(&(a.split().1.now() - start)));
}

#[test]
fn the_queues_are_bounded_and_fill_leaves_room() {
    let (clock, mut a, mut b) = pair(faults(|f| (f.delay, f.queue_datagrams) = (DELAY, 100)));
    let mut taken = |priority| {
        (0..200).filter(|&n| try_send(&mut a, b.local_addr(), n, priority).is_ok()).count()
    };
    assert_eq!((taken(Priority::from_level(1)), taken(Priority::NORMAL)), (49, 50));
    assert_eq!(try_send(&mut a, b.local_addr(), 0, Priority::NORMAL), Err(SendError::Full));

    send(&mut b, a.local_addr(), 0..200);
    assert!(numbers(&mut a).is_empty());
    clock.advance(DELAY);
    assert_eq!((numbers(&mut a).len(), a.counters().rx_overflow), (99, 101));
}

#[test]
fn healing_still_delivers_what_was_held() {
    let (clock, mut a, mut b) = pair(faults(|f| f.delay = DELAY));
    send(&mut a, b.local_addr(), 0..1);
    a.set_faults(Faults::default()).unwrap();
    send(&mut a, b.local_addr(), 1..2);
    clock.advance(DELAY);
    a.split().1.flush();
    assert_eq!(numbers(&mut b), [1, 0]);
}

#[test]
fn a_bad_probability_is_named() {
    for bad in [-0.1, 1.1, f64::NAN] {
        let refusal = Faulty::new(MemoryTransport::pair().0, faults(|f| f.corruption = bad)).err();
        assert!(matches!(refusal, Some(FaultsError::Probability { name: "corruption", .. })));
    }
}

#[test]
#[should_panic(expected = "swapped")]
fn a_swapped_half_is_caught_before_it_can_alias() {
    let ((_, mut a, _), (_, mut b, _)) = (pair(Faults::default()), pair(Faults::default()));
    std::mem::swap(a.split().0, b.split().0);
    a.split();
}
