//! Long runs whose load changes in phases, against a sorted map.
//!
//! The wheel keeps entries differently when they come in order, are sparse, or crowd together. Each
//! phase lasts long enough for it to adapt, and leaves its entries and handles to the next.

use std::collections::BTreeMap;

use carousel_wheel::{Block, Handle, Horizon, Reason, Storage, Time, Wheel, index_words};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{at, config};

const MOST_ENTRIES: usize = 6000;

/// An entry's time of release, and then its number in the order of arrival.
type Key = (u64, u32);

struct Run<S> {
    wheel: Wheel<u32, S>,
    model: BTreeMap<Key, u32>,
    handles: Vec<(Handle, Key)>,
    now: u64,
    width: u64,
    rng: Pcg64Mcg,
    seed: u64,
}

impl<S: Storage<u32>> Run<S> {
    /// The last slot boundary that has come. At the end of time, all have.
    fn slot_start(&self) -> u64 {
        if self.now == u64::MAX { self.now } else { self.now / self.width * self.width }
    }

    fn insert(&mut self, time: u64) {
        let entry = self.handles.len() as u32;
        let release = time.div_ceil(self.width).saturating_mul(self.width);
        let key = (release.max(self.slot_start()), entry);
        self.handles.push((self.wheel.insert(at(self.now), at(time), entry).unwrap(), key));
        self.model.insert(key, entry);
    }

    /// Waits for the first entry, oversleeps by `lateness`, and takes it.
    fn pop(&mut self, lateness: u64) {
        let Some(((release, _), entry)) = self.model.pop_first() else { return };
        if release > self.now {
            assert_eq!(self.wheel.pop(at(release - 1)), None, "seed {}", self.seed);
        }
        self.now = self.now.max(release.saturating_add(lateness));
        assert_eq!(self.wheel.pop(at(self.now)), Some(entry), "seed {}", self.seed);
    }

    /// Cancels a recent entry, which may have left already.
    fn cancel(&mut self) {
        let recent = self.handles.len().saturating_sub(2 * self.model.len() + 5);
        if let Some(&(handle, key)) = self.handles[recent..].choose(&mut self.rng) {
            assert_eq!(self.wheel.cancel(handle), self.model.remove(&key), "seed {}", self.seed);
        }
    }

    fn phase(&mut self) {
        let (horizon, rng) = (self.wheel.config().horizon().as_nanos(), &mut self.rng);
        let load = *[1, 3, 20, 300, MOST_ENTRIES].choose(rng).unwrap();
        let reach = *[horizon, horizon, horizon / 3, horizon / 200].choose(rng).unwrap();
        let lateness = *[0, 0, 0, self.width * 3, horizon / 2, horizon * 2].choose(rng).unwrap();
        let [random, past, cancels] = [(); 3].map(|()| *[0.0, 0.02, 0.9].choose(rng).unwrap());
        for _ in 0..(4 * load).max(1500) {
            if self.model.len() >= load {
                if self.rng.random_bool(cancels) {
                    self.cancel();
                } else {
                    let lateness = self.rng.random_range(0..=lateness);
                    self.pop(lateness);
                }
            } else if self.rng.random_bool(past / 2.0) {
                self.insert(self.now.saturating_sub(self.width / 2));
            } else {
                let is_random = self.rng.random_bool(random);
                let delay = if is_random { self.rng.random_range(0..=reach) } else { reach };
                self.insert(self.now.saturating_add(delay));
            }
            let first = self.model.keys().next().map(|key| at(key.0.max(self.slot_start())));
            assert_eq!(self.wheel.next_deadline(), first, "seed {}", self.seed);
            assert_eq!(self.wheel.len(), self.model.len(), "seed {}", self.seed);
        }
    }
}

fn follows_the_model(wheel: Wheel<u32, impl Storage<u32>>, seed: u64) {
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let shape = wheel.config();
    let near_the_end = u64::MAX - shape.horizon().as_nanos() * rng.random_range(1..200);
    let now = *[0, rng.random::<u64>() / 2, near_the_end].choose(&mut rng).unwrap();
    let (model, handles, width) = (BTreeMap::new(), Vec::new(), shape.slot_width().as_nanos());
    let mut run = Run { wheel, model, handles, now, width, rng, seed };
    (0..10).for_each(|_| run.phase());
    let rest = std::iter::from_fn(|| run.wheel.pop(Time::MAX));
    assert!(rest.eq(run.model.into_values()), "seed {seed}");
}

#[test]
fn the_wheel_agrees_with_a_sorted_map_as_the_load_changes() {
    let mut seed = 0;
    for slots in [1, 62, 255, 256, 2048, 4095, 65_536, 1_000_000] {
        for width in [1, 7, 1000] {
            let shape = config(width, slots, Horizon::Refuse);
            for _ in 0..3 {
                seed += 1;
                follows_the_model(Wheel::new(shape, MOST_ENTRIES), seed);
            }
            let (index, blocks) = (vec![0; index_words(slots)], vec![Block::EMPTY; MOST_ENTRIES]);
            follows_the_model(Wheel::with_storage(shape, index, blocks).unwrap(), seed);
        }
    }
}

#[test]
fn entries_that_are_due_on_arrival_share_a_block_with_overdue_ones() {
    let shape = config(100, 10, Horizon::Clamp);
    let mut wheel = Wheel::with_storage(shape, [0; index_words(10)], [Block::EMPTY; 1]).unwrap();
    for entry in 0..16 {
        wheel.insert(at(entry * 700), Time::ZERO, entry).unwrap();
    }
    assert_eq!(wheel.insert(at(20_000), Time::ZERO, 16).unwrap_err().reason, Reason::Full);
    assert!(std::iter::from_fn(|| wheel.pop(at(20_000))).eq(0..16));
}

/// The wheel does not report its memory, but its `Debug` output lists every place that it has.
#[test]
fn cancelled_entries_behind_a_waiting_one_take_no_lasting_memory() {
    let mut wheel = Wheel::new(config(100, 10, Horizon::Clamp), usize::MAX);
    let mut size_after = |cancels| {
        for entry in 0..20 {
            wheel.insert(at(0), at(500), entry).unwrap();
        }
        for entry in 0..cancels {
            let handle = wheel.insert(at(0), at(500), entry).unwrap();
            assert_eq!(wheel.cancel(handle), Some(entry));
        }
        format!("{wheel:?}").len()
    };
    let early = size_after(100);
    assert!(size_after(100_000) < 2 * early);
}

#[test]
fn the_index_has_the_length_that_callers_may_have_written_down() {
    let words = [1, 62, 63, 2048, 4095, 1_000_000, 1 << 23].map(index_words);
    assert_eq!(words, [6, 67, 69, 2085, 4165, 1_015_877, 8_521_765]);
}
