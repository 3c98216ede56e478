//! Calibration and the checked clock, on a synthetic counter that misbehaves to order.

use std::cell::Cell;

use rtt_clock::{Calibration, CheckedClock, Counter, Fallback, Instant, Source};

const MILLI: u64 = 1_000_000;
const READ_NANOS: u64 = 20;

#[derive(Default)]
struct Machine {
    nanos: Cell<u64>,
    /// The counter in thousandths of a tick.
    milliticks: Cell<i128>,
    megahertz: Cell<i64>,
    reference_reads: Cell<u64>,
    /// Every this many reads of the reference, the thread loses the processor for 3 ms.
    interrupt_every: Cell<u64>,
}

impl Machine {
    fn at(megahertz: i64) -> Self {
        // The counter wraps a few milliseconds after it starts.
        let milliticks = Cell::new(i128::from(u64::MAX - 10_000_000) * 1000);
        Self { megahertz: Cell::new(megahertz), milliticks, ..Self::default() }
    }

    fn pass(&self, nanos: u64) {
        self.nanos.update(|now| now + nanos);
        self.milliticks.update(|now| now + i128::from(nanos) * i128::from(self.megahertz.get()));
    }

    fn step(&self, ticks: i64) {
        self.milliticks.update(|now| now + i128::from(ticks) * 1000);
    }

    fn clock(&self) -> CheckedClock<&Self> {
        CheckedClock::new(self, Calibration::measure(&mut &*self))
    }

    /// Reads the clock each microsecond or so, and gives its worst error in nanoseconds.
    fn run(&self, clock: &mut CheckedClock<&Self>, nanos: u64) -> u64 {
        let end = self.nanos.get() + nanos;
        let (mut worst, mut last) = (0, Instant::ZERO);
        while self.nanos.get() < end {
            self.pass(1000);
            let before = self.nanos.get();
            let now = clock.now();
            assert!(now >= last, "time went back");
            last = now;
            let truth = now.as_nanos().clamp(before, self.nanos.get());
            worst = worst.max(now.as_nanos().abs_diff(truth));
        }
        worst
    }
}

impl Counter for &Machine {
    fn ticks(&mut self) -> u64 {
        self.pass(READ_NANOS / 2);
        (self.milliticks.get() / 1000) as u64
    }

    fn reference(&mut self) -> Instant {
        self.reference_reads.update(|reads| reads + 1);
        let interrupted = self.reference_reads.get().is_multiple_of(self.interrupt_every.get());
        self.pass(if interrupted { 3 * MILLI } else { READ_NANOS });
        Instant::from_nanos(self.nanos.get())
    }
}

fn assert_counts_at(clock: &CheckedClock<&Machine>, megahertz: i64) {
    let Source::Counter { hertz } = clock.source() else { panic!("{}", clock.source()) };
    let expected = megahertz as u64 * 1_000_000;
    assert!(hertz.abs_diff(expected) < expected / 5000, "{hertz} Hz for {megahertz} MHz");
}

#[test]
fn a_sound_counter_is_calibrated_in_milliseconds_and_seldom_checked() {
    for megahertz in [24, 1000, 2596, 5800] {
        let machine = Machine::at(megahertz);
        let mut clock = machine.clock();
        assert!(machine.nanos.get() < 3 * MILLI);
        assert_counts_at(&clock, megahertz);
        machine.reference_reads.set(0);
        assert!(machine.run(&mut clock, 100 * MILLI) < 100);
        assert!(machine.reference_reads.get() <= 1002);
    }
}

#[test]
fn a_broken_counter_falls_back_and_says_why() {
    for (megahertz, interrupt_every, why, words) in [
        (0, 0, Fallback::Frozen, "stood still"),
        (-3000, 0, Fallback::Reversed, "backwards"),
        (3000, 1, Fallback::Interrupted, "interrupted"),
    ] {
        let machine = Machine::at(megahertz);
        machine.interrupt_every.set(interrupt_every);
        let mut clock = machine.clock();
        assert_eq!(clock.source(), Source::Reference(why));
        assert!(clock.source().to_string().contains(words));
        assert_eq!(machine.run(&mut clock, 10 * MILLI), 0);
    }
}

#[test]
fn calibration_ends_even_if_the_reference_is_frozen() {
    struct Stopped(u64);
    impl Counter for Stopped {
        fn ticks(&mut self) -> u64 {
            self.0 += 1;
            self.0
        }
        fn reference(&mut self) -> Instant {
            Instant::ZERO
        }
    }
    assert_eq!(Calibration::measure(&mut Stopped(0)).err(), Some(Fallback::Unsteady));
}

#[test]
fn interruptions_now_and_then_do_no_harm() {
    let machine = Machine::at(3000);
    machine.interrupt_every.set(7);
    let mut clock = machine.clock();
    assert!(machine.run(&mut clock, 200 * MILLI) < 100);
    assert_counts_at(&clock, 3000);
}

#[test]
fn steps_of_seconds_never_show() {
    let machine = Machine::at(3000);
    let mut clock = machine.clock();
    for seconds in [5, -5, -3600, 1, 86_400] {
        assert!(machine.run(&mut clock, 5 * MILLI + 50_000) < 100);
        machine.step(seconds * 3_000_000_000);
    }
    assert!(machine.run(&mut clock, 5 * MILLI) < 100);
    assert_counts_at(&clock, 3000);
}

#[test]
fn a_small_step_is_worked_off_without_stopping_the_clock() {
    let machine = Machine::at(3000);
    let mut clock = machine.clock();
    let mut last = clock.now();
    machine.step(150 * 3000);
    for _ in 0..1000 {
        // A check may repeat one reading, but never two in a row.
        machine.pass(1000);
        clock.now();
        machine.pass(1000);
        let now = clock.now();
        assert!((now - last).as_nanos() >= 500);
        last = now;
    }
    machine.run(&mut clock, 3 * MILLI);
    assert!(machine.run(&mut clock, MILLI) < 100);
}

#[test]
fn a_new_rate_is_learnt() {
    for megahertz in [1000, 2900, 3100, 6000, 300_000] {
        let machine = Machine::at(3000);
        let mut clock = machine.clock();
        machine.run(&mut clock, 2 * MILLI);
        machine.megahertz.set(megahertz);
        assert!(machine.run(&mut clock, 15 * MILLI) <= 410_000, "{megahertz} MHz");
        assert!(machine.run(&mut clock, 5 * MILLI) < 100, "{megahertz} MHz");
        assert_counts_at(&clock, megahertz);
    }
}

#[test]
fn a_counter_that_all_but_stops_is_noticed() {
    let machine = Machine::at(3000);
    let mut clock = machine.clock();
    machine.run(&mut clock, MILLI + 10_000);
    machine.megahertz.set(4);
    assert!(machine.run(&mut clock, 200 * MILLI) < 2 * MILLI);
}

#[test]
fn a_counter_that_freezes_does_not_freeze_time() {
    let machine = Machine::at(3000);
    let mut clock = machine.clock();
    machine.run(&mut clock, MILLI);
    machine.megahertz.set(0);
    assert!(machine.run(&mut clock, 30 * MILLI) < 2000);
    assert_eq!(clock.source(), Source::Reference(Fallback::Frozen));
}

#[test]
fn an_erratic_counter_is_given_up() {
    let machine = Machine::at(3000);
    let mut clock = machine.clock();
    for round in 0..50 {
        machine.megahertz.set(2000 + round * 50);
        assert!(machine.run(&mut clock, MILLI) < 400_000);
    }
    assert_eq!(clock.source(), Source::Reference(Fallback::Unsteady));
}

#[test]
fn an_hour_without_a_reading_is_an_hour() {
    let machine = Machine::at(2596);
    let mut clock = machine.clock();
    clock.now();
    machine.pass(3_600_000 * MILLI);
    assert!(machine.run(&mut clock, MILLI) < 100);
}
