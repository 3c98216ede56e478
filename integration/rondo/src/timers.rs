//! The endpoint's Carousel wheels: a fine one for pacing, and two coarser ones for timeouts.

use carousel_wheel::{Config, Handle, Horizon, Span, Time, Wheel};
use rtt_clock::Instant;

use crate::SessionId;

/// The slot width in nanoseconds, and the slots, of each wheel. Two slots of one fit well within
/// the horizon of the one before.
const SHAPES: [(u64, u32); 3] = [(1 << 8, 4096), (1 << 18, 2048), (1 << 27, 512)];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Timer {
    Session(SessionId),
    Deadline(SessionId, u16),
}

/// A timer as its owner keeps it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Armed {
    pub(crate) at: Instant,
    place: Option<(u8, Handle)>,
}

impl Default for Armed {
    fn default() -> Self {
        Self { at: Instant::MAX, place: None }
    }
}

#[derive(Debug)]
pub(crate) struct Timers {
    wheels: [Wheel<Timer>; 3],
    /// No later than the first timer.
    next: Instant,
}

impl Timers {
    pub(crate) fn new() -> Self {
        // Each session and each call has at most one timer, which is what bounds the wheels.
        let wheel = |(width, slots)| {
            let config = Config::new(Span::from_nanos(width), slots, Horizon::Clamp);
            Wheel::new(config.expect("the shapes are valid"), usize::MAX)
        };
        Self { wheels: SHAPES.map(wheel), next: Instant::MAX }
    }

    /// Sets or moves a timer. One that is far off fires early, and its owner sets it again.
    pub(crate) fn set(&mut self, armed: &mut Armed, timer: Timer, at: Instant, now: Instant) {
        self.cancel(armed);
        let ahead = (at - now).as_nanos();
        let reaches = |&(width, slots): &(u64, u32)| ahead < width * (u64::from(slots) - 2);
        let level = SHAPES.iter().position(reaches).unwrap_or(SHAPES.len() - 1);
        let early = if level == 0 { 0 } else { SHAPES[level].0 };
        let wheel = &mut self.wheels[level];
        let inserted = wheel.insert(time(now), Time::from_nanos(at.as_nanos() - early), timer);
        *armed = Armed { at, place: inserted.ok().map(|handle| (level as u8, handle)) };
        self.next = self.next.min(deadline(wheel));
    }

    pub(crate) fn cancel(&mut self, armed: &mut Armed) {
        if let Some((level, handle)) = std::mem::take(armed).place {
            self.wheels[usize::from(level)].cancel(handle);
        }
    }

    #[inline(always)]
    pub(crate) fn next(&self) -> Instant {
        self.next
    }

    pub(crate) fn pop(&mut self, now: Instant) -> Option<Timer> {
        let timer = self.wheels.iter_mut().find_map(|wheel| wheel.pop(time(now)));
        if timer.is_none() {
            self.next = self.wheels.iter().map(deadline).fold(Instant::MAX, Instant::min);
        }
        timer
    }
}

fn time(instant: Instant) -> Time {
    Time::from_nanos(instant.as_nanos())
}

fn deadline(wheel: &Wheel<Timer>) -> Instant {
    wheel.next_deadline().map_or(Instant::MAX, |time| Instant::from_nanos(time.as_nanos()))
}
