//! The tiered wheel: against a sorted map, and at its edges.

use std::collections::BTreeMap;

use carousel_wheel::{Reason, Span, TieredWheel, Time, Timer, TimerHandle, TimerStorage};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::at;

fn wheel<T>(resolution_nanos: u64) -> TieredWheel<T> {
    TieredWheel::new(Span::from_nanos(resolution_nanos), usize::MAX)
}

/// Random operations, checked against a map that is sorted by time of leaving and then by arrival.
fn follows_the_model(seed: u64) {
    const PLACES: usize = 200;
    let mut rng = Pcg64::seed_from_u64(seed);
    let resolution = [1, 3, 256, 1_000_000, 999_999_937, u64::MAX / 5][rng.random_range(..6usize)];
    let (reach_bits, cancels) = (rng.random_range(1..=64), rng.random_bool(0.7));
    let span = |rng: &mut Pcg64| rng.random::<u64>() >> (64 - rng.random_range(1..=reach_bits));
    let mut now = [0, rng.random(), u64::MAX - span(&mut rng)][rng.random_range(..3usize)];
    let mut wheel = TieredWheel::new(Span::from_nanos(resolution), PLACES);
    let mut model = BTreeMap::new();
    let mut handles = Vec::new();

    for id in 0..3000 {
        match rng.random_range(0..10) {
            0..4 => {
                let time = match rng.random_range(0..10) {
                    0 => now.saturating_sub(span(&mut rng)),
                    _ => now.saturating_add(span(&mut rng)),
                };
                let rounded = time.div_ceil(resolution).saturating_mul(resolution);
                let key = (if time <= now { now } else { rounded }, id);
                let inserted = wheel.insert(at(now), at(time), id);
                assert_eq!(inserted.is_ok(), model.len() < PLACES, "seed {seed}");
                if let Ok(handle) = inserted {
                    model.insert(key, id);
                    handles.push((handle, key));
                }
            }
            4 | 5 if cancels && !handles.is_empty() => {
                let recent = handles.len().saturating_sub(50)..handles.len();
                let (handle, key) = handles[rng.random_range(recent)];
                assert_eq!(wheel.cancel(handle), model.remove(&key), "seed {seed}");
            }
            6 if rng.random() => now = now.saturating_add(span(&mut rng) / 64),
            6 => now = now.max(wheel.next_deadline().map_or(0, Time::as_nanos)),
            _ => {
                let due = model.first_entry().filter(|first| first.key().0 <= now);
                let popped = wheel.pop(at(now));
                assert_eq!(popped, due.map(|first| first.remove()), "seed {seed}");
                let is_later = wheel.next_deadline().is_none_or(|deadline| deadline > at(now));
                assert!(popped.is_some() || is_later, "seed {seed}");
            }
        }
        let (deadline, first) = (wheel.next_deadline(), model.keys().next().map(|key| at(key.0)));
        assert_eq!((wheel.len(), deadline.is_some()), (model.len(), first.is_some()));
        assert!(deadline <= first, "seed {seed}");
        assert!(cancels || deadline == first || first <= Some(at(now)), "seed {seed}");
    }
    let rest: Vec<_> = std::iter::from_fn(|| wheel.pop(Time::MAX)).collect();
    assert_eq!(rest, model.into_values().collect::<Vec<_>>(), "seed {seed}");
}

#[test]
fn it_agrees_with_a_sorted_map() {
    (0..500).for_each(follows_the_model);
}

#[test]
fn a_far_entry_needs_one_wake_up() {
    let mut wheel = wheel(256);
    let mut now = Time::ZERO;
    for ahead in [512, 1 << 20, 60_000_000_000, 86_400_000_000_000] {
        wheel.insert(now, now + Span::from_nanos(ahead), ahead).unwrap();
        now = now + Span::from_nanos(ahead);
        assert_eq!(wheel.next_deadline(), Some(now));
        assert_eq!(wheel.pop(now), Some(ahead));
    }
}

#[test]
fn an_entry_whose_time_has_come_queues_behind_those_that_are_due() {
    let mut wheel = wheel(100);
    wheel.insert(at(0), at(100), 'a').unwrap();
    wheel.insert(at(0), at(120), 'd').unwrap();
    wheel.insert(at(150), at(150), 'b').unwrap();
    wheel.insert(at(150), at(0), 'c').unwrap();
    assert_eq!(std::iter::from_fn(|| wheel.pop(at(150))).collect::<String>(), "abc");
    assert_eq!(wheel.next_deadline(), Some(at(200)));
}

#[test]
fn everything_is_due_at_the_end_of_time() {
    for resolution in [0, 1, 7, 256, u64::MAX - 1, u64::MAX] {
        let mut wheel = wheel(resolution);
        wheel.insert(Time::ZERO, Time::MAX, 'a').unwrap();
        assert_eq!(wheel.next_deadline(), Some(Time::MAX));
        assert_eq!(wheel.pop(at(u64::MAX - 1)), None);
        assert_eq!(wheel.pop(Time::MAX), Some('a'));
        wheel.insert(Time::MAX, Time::MAX, 'b').unwrap();
        assert_eq!([wheel.pop(Time::MAX), wheel.pop(Time::MAX)], [Some('b'), None]);
        assert_eq!(wheel.next_deadline(), None);
    }
}

#[test]
fn a_clock_that_goes_back_loses_nothing() {
    let mut wheel = wheel(10);
    wheel.insert(at(0), at(1000), 'a').unwrap();
    assert_eq!(wheel.pop(at(1000)), Some('a'));
    wheel.insert(at(0), at(500), 'b').unwrap();
    wheel.insert(at(0), at(2000), 'c').unwrap();
    assert_eq!([wheel.pop(at(500)), wheel.pop(at(500))], [Some('b'), None]);
    assert_eq!(wheel.next_deadline(), Some(at(2000)));
}

#[test]
fn a_handle_follows_its_entry_between_tiers_and_then_goes_stale() {
    let mut wheel = TieredWheel::with_storage(Span::from_nanos(1), [Timer::EMPTY; 2]);
    let popped = wheel.insert(at(0), at(1 << 40), 'a').unwrap();
    let moved = wheel.insert(at(0), at((1 << 40) + 5), 'b').unwrap();
    assert_eq!(wheel.pop(at(1 << 40)), Some('a'));
    assert_eq!(wheel.cancel(moved), Some('b'));
    for entry in ['c', 'd'] {
        wheel.insert(at(1 << 40), Time::MAX, entry).unwrap();
    }
    assert_eq!([wheel.cancel(popped), wheel.cancel(moved)], [None, None]);
    assert_eq!(wheel.len(), 2);
}

#[test]
fn a_handle_of_another_wheel_frees_no_empty_place() {
    let handle = wheel(1).insert(at(0), at(5), 'a').unwrap();
    let mut other = TieredWheel::with_storage(Span::ZERO, [Timer::<char>::EMPTY; 1]);
    assert_eq!((other.cancel(handle), other.len()), (None, 0));
    assert_eq!(wheel::<char>(1).cancel(handle), None);
}

fn assert_holds_exactly<S: TimerStorage<u64>>(mut wheel: TieredWheel<u64, S>, places: u64) {
    for _ in 0..2 {
        for entry in 0..places {
            wheel.insert(Time::ZERO, at(1 << (entry * 7)), entry).unwrap();
        }
        let refused = wheel.insert(Time::ZERO, Time::ZERO, 99).unwrap_err();
        assert_eq!((refused.entry, refused.reason), (99, Reason::Full));
        assert!(std::iter::from_fn(|| wheel.pop(Time::MAX)).eq(0..places));
    }
}

#[test]
fn each_place_holds_one_entry() {
    struct Threes(Vec<Timer<u64>>);
    impl TimerStorage<u64> for Threes {
        fn timers(&mut self) -> &mut [Timer<u64>] {
            &mut self.0
        }
        fn grow(&mut self) {
            self.0.resize_with((self.0.len() + 3).min(9), Timer::default);
        }
    }
    let tick = Span::from_nanos(1);
    assert_holds_exactly(TieredWheel::new(tick, 0), 0);
    assert_holds_exactly(TieredWheel::new(tick, 5), 5);
    assert_holds_exactly(TieredWheel::with_storage(tick, [Timer::EMPTY; 7]), 7);
    assert_holds_exactly(TieredWheel::with_storage(tick, Threes(Vec::new())), 9);

    let mut places = [Timer::EMPTY; 4];
    TieredWheel::with_storage(tick, &mut places[..]).insert(at(0), at(1), 77).unwrap();
    assert_holds_exactly(TieredWheel::with_storage(tick, &mut places[..]), 4);
}

#[test]
fn a_vec_grows() {
    let mut wheel = TieredWheel::with_storage(Span::from_nanos(256), Vec::new());
    for entry in (0..100_000).rev() {
        wheel.insert(Time::ZERO, at(entry * 600_000), entry).unwrap();
    }
    assert!(std::iter::from_fn(|| wheel.pop(Time::MAX)).eq(0..100_000));
}

#[test]
fn sizes_are_as_documented() {
    assert_eq!(size_of::<Option<TimerHandle>>(), 8);
    assert_eq!(size_of::<Timer<[u32; 2]>>(), 32);
    assert_eq!(size_of::<TieredWheel<u64>>() / 1024, 11);
}
