//! One extract and one insert, in a queue that stays at a given size.
//!
//! Each queue takes out its earliest entry, jumps to that time, and puts the entry back later.
//! Every entry has been round about twice before the timing starts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::black_box;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use carousel_wheel::{Config, Horizon, Span, Time, Wheel};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion};
use tokio::runtime::{Builder, Runtime};
use tokio_util::time::DelayQueue;

const SIZES: [u32; 4] = [1000, 10_000, 100_000, 1_000_000];
const SLOT_NANOS: u64 = 1000;

pub fn bench(criterion: &mut Criterion) {
    // A horizon of 2 ms, as an endpoint needs, and Carousel's million slots.
    for (name, slots, paced) in [
        ("paced, 2048 slots", 2048, true),
        ("random, 2048 slots", 2048, false),
        ("random, 1000000 slots", 1_000_000, false),
    ] {
        let mut group = criterion.benchmark_group(name);
        let delays = Delays { slots, paced, state: 1 };
        for size in SIZES {
            measure(&mut group, "Wheel", size, || wheel(size, delays));
            measure(&mut group, "BinaryHeap", size, || heap(size, delays));
            let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
            let runtime = runtime.expect("a runtime without I/O");
            let _context = runtime.enter();
            measure(&mut group, "DelayQueue", size, || delay_queue(size, delays, &runtime));
        }
    }
}

/// Fills a queue only if its benchmark is selected, and then only once.
fn measure<Turn: FnMut() -> u32>(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    size: u32,
    fill: impl Fn() -> Turn,
) {
    let mut turn = None;
    group.bench_function(BenchmarkId::new(name, size), |bencher| {
        bencher.iter(turn.get_or_insert_with(|| {
            let mut turn = fill();
            for _ in 0..2 * size {
                black_box(turn());
            }
            turn
        }));
    });
}

/// How many slots ahead an entry goes.
#[derive(Clone, Copy)]
struct Delays {
    slots: u32,
    /// Whether the entries are evenly spread flows of one rate, rather than timers set at random.
    paced: bool,
    state: u64,
}

impl Delays {
    fn first(&mut self, entry: u32, size: u32) -> u64 {
        let even = 1 + u64::from(entry) * u64::from(self.slots) / u64::from(size);
        if self.paced { even } else { self.draw() }
    }

    fn draw(&mut self) -> u64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let random = 1 + (((self.state >> 32) * u64::from(self.slots)) >> 32);
        if self.paced { self.slots.into() } else { random }
    }
}

fn wheel(size: u32, mut delays: Delays) -> impl FnMut() -> u32 {
    let config = Config::new(Span::from_nanos(SLOT_NANOS), delays.slots, Horizon::Refuse).unwrap();
    let mut wheel = Wheel::new(config, size as usize);
    for entry in 0..size {
        let at = Time::from_nanos(delays.first(entry, size) * SLOT_NANOS);
        wheel.insert(Time::ZERO, at, entry).unwrap();
    }
    move || {
        let now = wheel.next_deadline().unwrap();
        let entry = wheel.pop(now).unwrap();
        wheel.insert(now, now + Span::from_nanos(delays.draw() * SLOT_NANOS), entry).unwrap();
        entry
    }
}

fn heap(size: u32, mut delays: Delays) -> impl FnMut() -> u32 {
    let mut heap: BinaryHeap<_> =
        (0..size).map(|entry| Reverse((delays.first(entry, size), entry))).collect();
    // Changing the top in place sifts once, where `pop` and `push` would sift twice.
    move || {
        let Reverse((time, entry)) = &mut *heap.peek_mut().unwrap();
        *time += delays.draw();
        *entry
    }
}

/// A `DelayQueue` counts in milliseconds, so one of those stands for a slot. The runtime's paused
/// clock is put far ahead, so that the queue never waits and the runtime is not what is timed.
fn delay_queue(size: u32, mut delays: Delays, runtime: &Runtime) -> impl FnMut() -> u32 + use<> {
    let mut queue = DelayQueue::with_capacity(size as usize);
    let start = tokio::time::Instant::now();
    runtime.block_on(tokio::time::sleep(Duration::from_secs(700 * 86_400)));
    for entry in 0..size {
        queue.insert_at(entry, start + Duration::from_millis(delays.first(entry, size)));
    }
    move || {
        let polled = queue.poll_expired(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Some(expired)) = polled else { panic!("the queue caught up with time") };
        let at = expired.deadline() + Duration::from_millis(delays.draw());
        let entry = expired.into_inner();
        queue.insert_at(entry, at);
        entry
    }
}
