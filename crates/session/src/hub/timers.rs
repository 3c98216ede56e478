//! The hub's Carousel wheel, which holds one timer for each session and at most one for each call.

use carousel_wheel::{Span, TieredWheel, Time, TimerHandle};
use rtt_clock::{Instant, Nanos};

use super::host::{Host, Owned};
use super::ids::SessionId;
use super::storage::Tables;

/// Fine enough to pace with: a full packet takes 480 ns at 25 Gbit/s.
const RESOLUTION: Span = Span::from_nanos(256);

/// A timer is cancelled when its session or its call ends, so it always names a live one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    Session(SessionId),
    Call(SessionId, u16, CallTimer),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum CallTimer {
    /// Due at once. The hub's time may be stale when a call is made, so its deadline is set here.
    StartDeadline(Nanos),
    Deadline(Instant),
    /// Due at once. Whoever cancels a call has no handler to complete it with.
    Cancel,
}

/// A session's timer, as the session keeps it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alarm {
    at: Instant,
    handle: Option<TimerHandle>,
}

impl Alarm {
    pub(super) const OFF: Self = Self { at: Instant::MAX, handle: None };

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn at(&self) -> Instant {
        self.at
    }
}

type Wheel<H> = TieredWheel<Timer, <<H as Host>::Storage as Tables>::Timers<Timer>>;

pub(super) struct Timers<H: Host> {
    /// No later than the first timer.
    next: Instant,
    wheel: Owned<H, Wheel<H>>,
}

impl<H: Host> Timers<H> {
    pub(super) fn new() -> Self {
        let wheel = TieredWheel::with_storage(RESOLUTION, Default::default());
        Self { next: Instant::MAX, wheel: wheel.into() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn next(&self) -> Instant {
        self.next
    }

    pub(super) fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Makes sure that a session is woken no later than `at`. An alarm that is too early stays:
    /// moving it for every packet would cost more than a needless wake-up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn wake_by(&mut self, alarm: &mut Alarm, id: SessionId, at: Instant, now: Instant) {
        if at < alarm.at {
            self.stop(alarm);
            if let Some(handle) = self.insert(Timer::Session(id), at, now) {
                *alarm = Alarm { at, handle: Some(handle) };
            }
        }
    }

    pub(super) fn stop(&mut self, alarm: &mut Alarm) {
        if let Some(handle) = core::mem::replace(alarm, Alarm::OFF).handle {
            self.cancel(handle);
        }
    }

    /// Gives `None` only if the allocator fails.
    #[inline(never)]
    pub(super) fn insert(
        &mut self,
        timer: Timer,
        at: Instant,
        now: Instant,
    ) -> Option<TimerHandle> {
        let handle = self.wheel.insert(time(now), time(at), timer).ok();
        self.read_next();
        handle
    }

    #[inline(never)]
    pub(super) fn cancel(&mut self, handle: TimerHandle) {
        self.wheel.cancel(handle);
        self.read_next();
    }

    /// How long the call that has this timer may still take.
    pub(super) fn time_left(&mut self, handle: TimerHandle, now: Instant) -> Nanos {
        match self.wheel.get_mut(handle) {
            Some(Timer::Call(_, _, CallTimer::StartDeadline(timeout))) => *timeout,
            Some(Timer::Call(_, _, CallTimer::Deadline(at))) => *at - now,
            _ => Nanos::MAX,
        }
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<Timer> {
        let timer = self.wheel.pop(time(now));
        self.read_next();
        timer
    }

    fn read_next(&mut self) {
        let next = self.wheel.next_deadline();
        self.next = next.map_or(Instant::MAX, |time| Instant::from_nanos(time.as_nanos()));
    }
}

fn time(instant: Instant) -> Time {
    Time::from_nanos(instant.as_nanos())
}
