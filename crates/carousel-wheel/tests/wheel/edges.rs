//! The horizon, the past, the end of time, and full storage.

use std::iter::from_fn;
use std::rc::Rc;

use carousel_wheel::{Block, Config, ConfigError, Horizon, Reason, Span, Time, Wheel, index_words};

use crate::{at, config};

const HOUR: u64 = 3_600_000_000_000;

#[test]
fn entries_around_the_horizon_and_in_the_past_all_leave_when_clamped() {
    let mut wheel = Wheel::new(config(100, 10, Horizon::Clamp), 8);
    for time in [5999, 6000, 6001, u64::MAX, 0] {
        wheel.insert(at(5000), at(time), time).unwrap();
    }
    assert_eq!(wheel.pop(at(5000)), Some(0));
    assert_eq!(wheel.pop(at(5999)), None);
    assert_eq!(from_fn(|| wheel.pop(at(6000))).collect::<Vec<_>>(), [5999, 6000, 6001, u64::MAX]);
}

#[test]
fn only_an_entry_past_the_horizon_is_refused() {
    let mut wheel = Wheel::new(config(100, 10, Horizon::Refuse), 8);
    wheel.insert(at(5050), at(6049), 'a').unwrap();
    wheel.insert(at(5050), at(6050), 'b').unwrap();
    let refused = wheel.insert(at(5050), at(6051), 'c').unwrap_err();
    assert_eq!((refused.entry, refused.reason), ('c', Reason::BeyondHorizon));
    assert!(refused.to_string().contains("horizon"));
    assert_eq!(wheel.next_deadline(), Some(at(6100)));
}

#[test]
fn overdue_entries_do_not_shorten_the_horizon() {
    let mut wheel = Wheel::new(config(100, 10, Horizon::Clamp), 8);
    wheel.insert(at(0), at(100), "overdue").unwrap();
    wheel.insert(at(HOUR), at(HOUR + 900), "new").unwrap();
    assert_eq!(wheel.pop(at(HOUR)), Some("overdue"));
    assert_eq!(wheel.pop(at(HOUR + 899)), None);
    assert_eq!(wheel.pop(at(HOUR + 900)), Some("new"));
}

/// Stepping slot by slot, this would take centuries.
#[test]
fn empty_time_is_skipped() {
    let mut wheel = Wheel::new(config(1, Config::MAX_SLOTS, Horizon::Refuse), 1);
    for now in (0..5_000_000).step_by(100).map(|hours| hours * HOUR) {
        let last = at(now + u64::from(Config::MAX_SLOTS));
        wheel.insert(at(now), last, now).unwrap();
        assert_eq!(wheel.next_deadline(), Some(last));
        assert_eq!(wheel.pop(last), Some(now));
    }
}

#[test]
fn the_end_of_time_strands_nothing() {
    for width in [1, 7, 1024, u64::MAX] {
        let mut wheel = Wheel::new(config(width, 10, Horizon::Clamp), 8);
        wheel.insert(at(u64::MAX - 5), Time::MAX, 1).unwrap();
        assert_eq!(wheel.next_deadline(), Some(Time::MAX));
        assert_eq!(wheel.pop(at(u64::MAX - 1)), None);
        wheel.insert(Time::MAX, Time::MAX, 2).unwrap();
        assert_eq!(from_fn(|| wheel.pop(Time::MAX)).collect::<Vec<_>>(), [1, 2]);
    }
}

#[test]
fn a_stale_handle_cannot_cancel_the_next_entry_in_its_place() {
    let mut wheel = Wheel::new(config(100, 10, Horizon::Clamp), 1);
    let stale = wheel.insert(at(0), at(100), "first").unwrap();
    assert_eq!(wheel.pop(at(100)), Some("first"));
    let fresh = wheel.insert(at(100), at(200), "second").unwrap();
    assert_eq!(wheel.cancel(stale), None);
    assert_eq!(wheel.cancel(fresh), Some("second"));
    assert_eq!(wheel.cancel(fresh), None);
    assert_eq!(wheel.next_deadline(), None);
}

#[test]
fn a_block_holds_sixteen_entries_of_one_slot_and_is_used_again() {
    let shape = config(100, 10, Horizon::Clamp);
    let mut wheel = Wheel::with_storage(shape, [0; index_words(10)], [Block::EMPTY; 1]).unwrap();
    wheel.insert(at(0), at(100), 0).unwrap();
    assert_eq!(wheel.insert(at(0), at(200), 99).unwrap_err().reason, Reason::Full);
    for entry in 1..16 {
        wheel.insert(at(0), at(100), entry).unwrap();
    }
    assert_eq!(wheel.insert(at(0), at(100), 16).unwrap_err().entry, 16);
    assert!(from_fn(|| wheel.pop(at(100))).eq(0..16));
    wheel.insert(at(100), at(200), 8).unwrap();
}

#[test]
fn entries_are_dropped_with_the_wheel() {
    let entry = Rc::new(());
    let mut wheel = Wheel::new(config(100, 10, Horizon::Clamp), 100);
    for time in 0..100 {
        wheel.insert(at(0), at(time * 10), entry.clone()).unwrap();
    }
    drop(wheel);
    assert_eq!(Rc::strong_count(&entry), 1);
}

#[test]
fn a_bad_shape_is_named() {
    let width = Span::from_micros(1);
    assert_eq!(Config::new(Span::ZERO, 1, Horizon::Clamp), Err(ConfigError::ZeroWidth));
    for given in [0, Config::MAX_SLOTS + 1] {
        assert_eq!(
            Config::new(width, given, Horizon::Clamp),
            Err(ConfigError::SlotCount { given })
        );
    }
    let shape = config(1, 100, Horizon::Clamp);
    let short = Wheel::with_storage(shape, [0; 100], [Block::<u8>::EMPTY; 1]).unwrap_err();
    assert_eq!(short, ConfigError::IndexTooShort { needed: index_words(100) });
}

#[test]
fn slots_and_blocks_are_as_small_as_documented() {
    assert!(index_words(2048) <= 2048 + 40);
    assert!(size_of::<Block<u32>>() <= 32 + 16 * size_of::<Option<u32>>());
}
