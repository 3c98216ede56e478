//! Random operations on the wheel and on a sorted list must give the same answers.

use carousel_wheel::{Block, Handle, Horizon, Reason, Storage, Wheel, index_words};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{at, config};

const MAX_ENTRIES: usize = 300;

struct Model {
    width: u64,
    horizon: u64,
    beyond: Horizon,
    now: u64,
    /// Each entry with the time of its release, in the order of release.
    entries: Vec<(u64, u32)>,
}

impl Model {
    fn slot_start(&self) -> u64 {
        self.now / self.width * self.width
    }

    fn insert(&mut self, time: u64, entry: u32) -> Result<(), Reason> {
        if time > self.now + self.horizon && self.beyond == Horizon::Refuse {
            return Err(Reason::BeyondHorizon);
        }
        if self.entries.len() == MAX_ENTRIES {
            return Err(Reason::Full);
        }
        let time = time.clamp(self.slot_start(), self.now + self.horizon);
        let release = time.next_multiple_of(self.width);
        let place = self.entries.partition_point(|&(other, _)| other <= release);
        self.entries.insert(place, (release, entry));
        Ok(())
    }

    fn pop(&mut self) -> Option<u32> {
        (self.entries.first()?.0 <= self.now).then(|| self.entries.remove(0).1)
    }

    fn cancel(&mut self, entry: u32) -> Option<u32> {
        let place = self.entries.iter().position(|&(_, other)| other == entry)?;
        Some(self.entries.remove(place).1)
    }

    fn next_deadline(&self) -> Option<u64> {
        self.entries.first().map(|&(release, _)| release.max(self.slot_start()))
    }
}

/// With `bounded` false the wheel has more room than the model, and is never filled past it.
fn compare(mut wheel: Wheel<u32, impl Storage<u32>>, bounded: bool, seed: u64) {
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let shape = wheel.config();
    let (width, horizon) = (shape.slot_width().as_nanos(), shape.horizon().as_nanos());
    let now = rng.random::<u64>() >> rng.random_range(1..64);
    let mut model = Model { width, horizon, beyond: shape.beyond(), now, entries: Vec::new() };
    let mut handles: Vec<(Handle, u32)> = Vec::new();
    let inserts = rng.random_range(30..70);
    let spread = [width * 2, horizon, horizon * 2][rng.random_range(0..3)];
    assert_eq!(wheel.pop(at(now)), None);

    for step in 0..2000 {
        let roll = rng.random_range(0..100);
        if roll >= 85 {
            let (handle, entry) = match handles.len() {
                0 => continue,
                len => handles[len - 1 - rng.random_range(0..len.min(50))],
            };
            assert_eq!(wheel.cancel(handle), model.cancel(entry), "seed {seed}, step {step}");
        } else if roll >= inserts || (!bounded && model.entries.len() == MAX_ENTRIES) {
            let now = step_time(&mut model, &mut rng);
            assert_eq!(wheel.pop(at(now)), model.pop(), "seed {seed}, step {step}");
        } else {
            let now = step_time(&mut model, &mut rng);
            let time = match rng.random_range(0..10) {
                0 => model.now.saturating_sub(rng.random_range(0..=horizon)),
                1 => model.now + horizon - 1 + rng.random_range(0..3),
                _ => model.now + rng.random_range(0..=spread),
            };
            let result = wheel.insert(at(now), at(time), step);
            let outcome = result.map(|_| ()).map_err(|refused| (refused.reason, refused.entry));
            let expected = model.insert(time, step).map_err(|reason| (reason, step));
            assert_eq!(outcome, expected, "seed {seed}, step {step}");
            handles.extend(result.map(|handle| (handle, step)));
        }
        assert_eq!(wheel.len(), model.entries.len(), "seed {seed}, step {step}");
        assert_eq!(wheel.next_deadline(), model.next_deadline().map(at), "seed {seed}, {step}");
    }

    model.now += horizon + width;
    while let Some(entry) = model.pop() {
        assert_eq!(wheel.pop(at(model.now)), Some(entry), "seed {seed}");
    }
    assert!(wheel.is_empty(), "seed {seed}");
}

/// The next `now` to show the wheel, which is sometimes earlier than the last.
fn step_time(model: &mut Model, rng: &mut Pcg64Mcg) -> u64 {
    model.now += match rng.random_range(0..200) {
        0 => rng.random_range(0..=model.horizon * 3),
        1..4 => return model.now.saturating_sub(rng.random_range(0..=model.horizon)),
        4..20 => model.next_deadline().map_or(0, |deadline| deadline.saturating_sub(model.now)),
        20..50 => rng.random_range(0..=model.width),
        _ => 0,
    };
    model.now
}

#[test]
fn the_wheel_agrees_with_a_sorted_list() {
    let mut seed = 0;
    // The counts lie either side of the edges of each level of the occupancy bitmap.
    for slots in [1, 2, 7, 62, 63, 64, 127, 2048, 4094, 4095, 4096, 262_143, 300_000] {
        for width in [1, 3, 1000, 1024, 7_000_000_001] {
            for beyond in [Horizon::Clamp, Horizon::Refuse] {
                let shape = config(width, slots, beyond);
                for _ in 0..4 {
                    seed += 1;
                    compare(Wheel::new(shape, MAX_ENTRIES), true, seed);
                }
                let mut index = vec![u64::MAX; index_words(slots)];
                let mut blocks = [Block::EMPTY; MAX_ENTRIES];
                let wheel = Wheel::with_storage(shape, &mut index[..], &mut blocks[..]).unwrap();
                compare(wheel, false, seed);
            }
        }
    }
}
