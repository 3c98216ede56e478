//! The tiered wheel. Tick `k` is the time `k` resolutions after the origin.

mod list;
mod storage;
mod tiers;

use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroU32;

use storage::NONE;
pub use storage::{HeapTimers, Timer, TimerStorage};
use tiers::Tiers;

use crate::{Reason, Refused, Span, Time};

/// Names one entry in the [`TieredWheel`] that gave it out, until that entry leaves.
///
/// After that it names nothing, unless it is kept while 2³² − 1 more entries use the same place.
/// An `Option<TimerHandle>` takes 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerHandle {
    index: u32,
    generation: NonZeroU32,
}

/// Holds entries until their times, however far off, at one resolution.
///
/// An entry leaves at the first multiple of the resolution at or after its time: never early, and
/// less than one resolution late. Entries leave in the order of those multiples, and then in the
/// order that they came. One whose time has already come is due at once, behind the others that are.
/// If `now` goes back, what was due stays due.
///
/// ```
/// use carousel_wheel::{Span, TieredWheel, Time};
///
/// let mut wheel = TieredWheel::new(Span::from_millis(1), 100_000);
/// let now = Time::ZERO;
/// let tomorrow = now + Span::from_millis(24 * 60 * 60 * 1000);
/// wheel.insert(now, tomorrow, "renew")?;
/// let retry = wheel.insert(now, now + Span::from_millis(3), "retry")?;
/// assert_eq!(wheel.cancel(retry), Some("retry"));
///
/// assert_eq!(wheel.next_deadline(), Some(tomorrow));
/// assert_eq!(wheel.pop(tomorrow - Span::from_millis(1)), None);
/// assert_eq!(wheel.pop(tomorrow), Some("renew"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Cost
///
/// Each tier has 64 slots, 64 times as wide as those of the tier below. Inserting and cancelling
/// take constant time. When the first entry of a slot falls due, that one call moves all the others
/// of the slot to lower tiers, so an entry moves at most once for each tier. Empty time costs
/// nothing. The wheel itself takes 11 KiB, and each entry one [`Timer`].
#[derive(Clone)]
pub struct TieredWheel<T, S = HeapTimers<T>> {
    storage: S,
    len: usize,
    /// `advance_at`, or some time that has come if an entry is due.
    deadline: Time,
    /// The time of [`Tiers::earliest`], or [`Time::MAX`] if there is none.
    advance_at: Time,
    resolution: u64,
    /// 2⁶⁴ / `resolution`, to divide by multiplying.
    reciprocal: u64,
    /// Places that were used and are free again, linked by `next`.
    free: u32,
    tiers: Tiers,
    entries: PhantomData<T>,
}

#[cfg(feature = "alloc")]
impl<T> TieredWheel<T> {
    /// A wheel on the heap that holds up to `max_entries`. Room for them is allocated as it is
    /// first needed, and then kept. A `resolution` of zero is taken as 1 ns.
    pub fn new(resolution: Span, max_entries: usize) -> Self {
        Self::with_storage(resolution, HeapTimers::new(max_entries))
    }
}

impl<T, S> TieredWheel<T, S> {
    /// How many entries it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// When to call [`pop`](Self::pop) next, or `None` if the wheel is empty.
    ///
    /// That is when the first entry leaves, or a time that has come if one is due already. It may
    /// also be the time of an entry that was cancelled, and so too early. Once `pop(now)` has
    /// returned `None`, it is later than `now`.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        (self.len != 0).then_some(self.deadline)
    }

    /// The last tick can lie past the end of time, and is then due at [`Time::MAX`].
    #[inline]
    fn time_of(&self, tick: Option<u64>) -> Time {
        tick.map_or(Time::MAX, |tick| Time::from_nanos(tick.saturating_mul(self.resolution)))
    }

    #[inline]
    fn tick_at_or_after(&self, at: Time) -> u64 {
        // The reciprocal is rounded down, so the quotient may be one short.
        let ticks = ((u128::from(at.as_nanos()) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = at.as_nanos() - ticks * self.resolution;
        ticks + u64::from(rest != 0) + u64::from(rest > self.resolution)
    }
}

impl<T, S: TimerStorage<T>> TieredWheel<T, S> {
    /// A wheel in the caller's memory, which it clears. A `resolution` of zero is taken as 1 ns.
    ///
    /// ```
    /// use carousel_wheel::{Span, TieredWheel, Time, Timer};
    ///
    /// let mut wheel = TieredWheel::with_storage(Span::from_micros(1), [Timer::EMPTY; 16]);
    /// wheel.insert(Time::ZERO, Time::from_nanos(3_500), 'a')?;
    /// assert_eq!(wheel.pop(Time::from_nanos(4_000)), Some('a'));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_storage(resolution: Span, mut storage: S) -> Self {
        storage.timers().fill_with(Timer::default);
        let resolution = resolution.as_nanos().max(1);
        Self {
            storage,
            len: 0,
            deadline: Time::MAX,
            advance_at: Time::MAX,
            resolution,
            reciprocal: u64::MAX / resolution,
            free: NONE,
            tiers: Tiers::new(),
            entries: PhantomData,
        }
    }

    /// Holds `entry` until `at`, which may be in the past.
    ///
    /// # Errors
    /// The entry comes back if the wheel is full.
    #[inline]
    pub fn insert(&mut self, now: Time, at: Time, entry: T) -> Result<TimerHandle, Refused<T>> {
        if self.free == NONE && !self.free_unused_place() {
            return Err(Refused { entry, reason: Reason::Full });
        }
        let tick = if at > now {
            let tick = self.tick_at_or_after(at);
            let time = self.time_of(Some(tick));
            self.advance_at = self.advance_at.min(time);
            self.deadline = self.deadline.min(time);
            tick
        } else {
            // Entries that have fallen due in their slots must queue ahead of this one.
            if now >= self.advance_at {
                self.advance(now);
            }
            self.deadline = self.deadline.min(at);
            0
        };
        let (index, timers) = (self.free, self.storage.timers());
        let timer = &mut timers[index as usize];
        self.free = timer.next;
        timer.entry = Some(entry);
        timer.tick = tick;
        let handle = TimerHandle { index, generation: timer.generation };
        self.tiers.link(index, timers);
        self.len += 1;
        Ok(handle)
    }

    /// The entry that `handle` names, unless it has left.
    pub fn get_mut(&mut self, handle: TimerHandle) -> Option<&mut T> {
        let timer = self.storage.timers().get_mut(handle.index as usize)?;
        timer.entry.as_mut().filter(|_| timer.generation == handle.generation)
    }

    /// Takes out the entry that `handle` names, unless it has left already.
    #[inline]
    pub fn cancel(&mut self, handle: TimerHandle) -> Option<T> {
        let timers = self.storage.timers();
        let timer = timers.get(handle.index as usize)?;
        if timer.generation != handle.generation || timer.entry.is_none() {
            return None;
        }
        let emptied = self.tiers.unlink(handle.index, timers);
        let entry = self.release(handle.index);
        if emptied {
            self.advance_at = self.time_of(self.tiers.earliest());
            self.update_deadline();
        }
        entry
    }

    /// Takes out the next entry that is due at `now`.
    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<T> {
        if !self.tiers.has_due() {
            if now < self.advance_at {
                return None;
            }
            self.advance(now);
        }
        let index = self.tiers.pop_due(self.storage.timers());
        let entry = index.and_then(|index| self.release(index));
        self.update_deadline();
        entry
    }

    #[inline(never)]
    fn advance(&mut self, now: Time) {
        let resolution = self.resolution;
        let has_come = |tick: u64| tick.saturating_mul(resolution) <= now.as_nanos();
        let earliest = self.tiers.advance(has_come, self.storage.timers());
        self.advance_at = self.time_of(earliest);
    }

    #[inline]
    fn update_deadline(&mut self) {
        if !self.tiers.has_due() {
            self.deadline = self.advance_at;
        }
    }

    /// Puts a place that was never used on the free list, which is empty. False if there is none.
    #[cold]
    fn free_unused_place(&mut self) -> bool {
        // Places are taken into use in order, and with none free each of them holds an entry.
        let index = self.len;
        if index >= NONE as usize {
            return false;
        }
        if index == self.storage.timers().len() {
            self.storage.grow();
        }
        let Some(timer) = self.storage.timers().get_mut(index) else { return false };
        *timer = Timer::EMPTY;
        self.free = index as u32;
        true
    }

    /// Frees a place that is in no list, and returns its entry.
    #[inline(always)]
    fn release(&mut self, index: u32) -> Option<T> {
        let timer = &mut self.storage.timers()[index as usize];
        timer.generation = timer.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        timer.next = self.free;
        self.free = index;
        self.len -= 1;
        timer.entry.take()
    }
}

impl<T, S> fmt::Debug for TieredWheel<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TieredWheel")
            .field("resolution", &Span::from_nanos(self.resolution))
            .field("len", &self.len)
            .field("next_deadline", &self.next_deadline())
            .finish_non_exhaustive()
    }
}
