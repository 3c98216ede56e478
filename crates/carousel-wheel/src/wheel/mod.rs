//! The timing wheel.
//!
//! An entry is due at the first slot boundary that is not before its time. Entries that come in
//! order wait in a plain queue, the `Fifo`, and all others in blocks that `Buckets` keeps in order.
//! `pop` takes from whichever has the earlier entry.

mod block;
mod buckets;
mod config;
mod fifo;
mod grain;
mod index;
mod pool;
mod refused;
mod storage;
mod ticks;

use core::hint::cold_path;
use core::marker::PhantomData;
use core::num::NonZeroU8;

pub use block::Block;
use block::NO_BLOCK;
use buckets::Buckets;
pub use config::{Config, ConfigError, Horizon};
use fifo::Fifo;
use grain::Grain;
pub use index::index_words;
pub use refused::{Reason, Refused};
pub use storage::{Fixed, Heap, Storage};
use ticks::Tick;

use crate::Time;

/// Names one entry in the wheel that gave it out. Once that entry has left, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    /// The wheel's generation when the entry came. A block of a later one has been used again.
    /// For an entry in the `Fifo`, its serial number.
    generation: u64,
    /// [`NO_BLOCK`] for an entry in the `Fifo`.
    block: u32,
    /// The place in the block, plus one.
    place: NonZeroU8,
}

impl Handle {
    #[inline]
    fn in_block(generation: u64, block: u32, place: usize) -> Self {
        Self { generation, block, place: NonZeroU8::MIN.saturating_add(place as u8) }
    }

    #[inline]
    fn in_fifo(serial: u64) -> Self {
        Self { generation: serial, block: NO_BLOCK, place: NonZeroU8::MIN }
    }
}

/// Holds entries until their times, at a constant cost for each.
///
/// An entry leaves at the first slot boundary at or after its time: never early, unless
/// [clamped](Horizon::Clamp), and less than one slot late. Entries of one slot leave in the order
/// that they came, and one that is already due when it comes queues behind the others that are.
/// The wheel's time never goes back: an earlier `now` counts as the latest that it has seen.
///
/// In the caller's memory the cost of inserting and cancelling is constant for every call. On the
/// heap it is constant on average: a rare call grows the storage, fits the index to the number of
/// entries, or steps over a run of cancelled ones.
#[derive(Clone, Debug)]
pub struct Wheel<T, S = Heap<T>> {
    storage: S,
    config: Config,
    now: Time,
    fifo: Fifo,
    buckets: Buckets,
    len: usize,
    max_len: usize,
    entries: PhantomData<T>,
}

#[cfg(feature = "alloc")]
impl<T> Wheel<T> {
    /// A wheel on the heap that holds up to `max_entries`. Room for them is allocated as it is
    /// first needed, and then kept.
    pub fn new(config: Config, max_entries: usize) -> Self {
        let storage = Heap::new(index_words(config.slots));
        Self::build(config, storage, Grain::adaptive(config.slots), max_entries)
    }
}

impl<T, I: AsMut<[u64]>, B: AsMut<[Block<T>]>> Wheel<T, Fixed<I, B>> {
    /// A wheel in the caller's memory, which it clears. It holds at least one entry for each
    /// block, and up to sixteen where entries share slots.
    ///
    /// ```
    /// use carousel_wheel::{Block, Config, Horizon, Span, Time, Wheel, index_words};
    ///
    /// let config = Config::new(Span::from_micros(2), 500, Horizon::Refuse)?;
    /// let mut wheel = Wheel::with_storage(config, [0; index_words(500)], [Block::EMPTY; 16])?;
    /// wheel.insert(Time::ZERO, Time::from_nanos(4_000), 'a')?;
    /// assert_eq!(wheel.pop(Time::from_nanos(4_000)), Some('a'));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If `index` has fewer than [`index_words`] words.
    pub fn with_storage(config: Config, mut index: I, mut blocks: B) -> Result<Self, ConfigError> {
        let needed = index_words(config.slots);
        index.as_mut().get_mut(..needed).ok_or(ConfigError::IndexTooShort { needed })?.fill(0);
        blocks.as_mut().fill_with(|| Block::EMPTY);
        Ok(Self::build(config, Fixed { index, blocks }, Grain::FINEST, usize::MAX))
    }
}

impl<T, S: Storage<T>> Wheel<T, S> {
    fn build(config: Config, storage: S, grain: Grain, max_len: usize) -> Self {
        Self {
            storage,
            config,
            now: Time::ZERO,
            fifo: Fifo::EMPTY,
            buckets: Buckets::new(config, grain),
            len: 0,
            max_len,
            entries: PhantomData,
        }
    }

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

    /// Its shape.
    #[inline]
    pub fn config(&self) -> Config {
        self.config
    }

    /// The earliest time at which [`pop`](Self::pop) gives an entry. If one is due already, that
    /// is the start of the current slot.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        let first = self.fifo.first().min(self.buckets.first());
        (self.len != 0).then(|| {
            if first >= self.now { first } else { self.buckets.ticks().current(self.now).time }
        })
    }

    /// Holds `entry` until `at`, which may be in the past.
    ///
    /// # Errors
    /// The entry comes back if the wheel is full, or if `at` lies beyond a horizon that refuses.
    #[inline(always)]
    pub fn insert(&mut self, now: Time, at: Time, entry: T) -> Result<Handle, Refused<T>> {
        let now = self.advance(now);
        if at > now
            && at - now <= self.buckets.horizon()
            && self.len < self.max_len
            && let Some(tick) = self.buckets.ticks().ordinary(at)
        {
            return self.hold(tick, true, entry);
        }
        cold_path();
        self.insert_at_edge(at, entry)
    }

    /// Takes out the next entry that is due at `now`. Empty time is skipped in one step.
    #[inline(always)]
    pub fn pop(&mut self, now: Time) -> Option<T> {
        let now = self.advance(now);
        if let Some(ring) = self.storage.ring()
            && self.fifo.first() <= self.buckets.first()
            && self.fifo.first() <= now
            && let Some(entry) = self.fifo.pop(ring)
        {
            self.len -= 1;
            return Some(entry);
        }
        if self.buckets.first() > now {
            return None;
        }
        let entry = self.buckets.pop(&mut self.storage)?;
        self.len -= 1;
        Some(entry)
    }

    /// Takes out the entry that `handle` names, unless it has left already.
    pub fn cancel(&mut self, handle: Handle) -> Option<T> {
        let entry = match handle.block {
            NO_BLOCK => self.fifo.cancel(handle.generation, self.storage.ring()?)?,
            _ => self.buckets.cancel(handle, &mut self.storage)?,
        };
        self.len -= 1;
        Some(entry)
    }

    /// Inserts in the cases that `insert` leaves out to stay short: a full wheel, and a time that
    /// has come, lies beyond the horizon, or is near the end of time.
    #[inline(never)]
    fn insert_at_edge(&mut self, mut at: Time, mut entry: T) -> Result<Handle, Refused<T>> {
        let (now, horizon, ticks) = (self.now, self.buckets.horizon(), self.buckets.ticks());
        if at - now > horizon {
            match self.config.beyond {
                Horizon::Clamp => at = now + horizon,
                Horizon::Refuse => return Err(Refused { entry, reason: Reason::BeyondHorizon }),
            }
        }
        if self.len >= self.max_len {
            return Err(Refused { entry, reason: Reason::Full });
        }
        let current = ticks.current(now);
        let is_due = at <= current.time;
        let tick = if is_due { current } else { ticks.at_or_after(at) };
        // Joining an earlier slot's block must not take the entry past any in the `Fifo`.
        if is_due && !self.fifo.has_due(now) {
            match self.buckets.insert_overdue(tick, entry, &mut self.storage) {
                Ok(handle) => {
                    self.fifo.pass(tick.time);
                    return Ok(self.count(handle));
                }
                Err(refused) => entry = refused,
            }
        }
        self.hold(tick, tick.time != Time::MAX, entry)
    }

    /// Holds `entry` until `tick`: in the `Fifo` if it `may_queue` and is in order, or in a block.
    #[inline(always)]
    fn hold(&mut self, tick: Tick, may_queue: bool, entry: T) -> Result<Handle, Refused<T>> {
        if self.storage.ring().is_some() {
            if may_queue
                && self.fifo.wants(tick.time)
                && let Some(ring) = self.fifo.reserve(&mut self.storage)
            {
                let serial = self.fifo.push(tick.time, entry, ring);
                return Ok(self.count(Handle::in_fifo(serial)));
            }
            self.fifo.pass(tick.time);
        }
        match self.buckets.insert(self.now, tick, entry, self.len, &mut self.storage) {
            Ok(handle) => Ok(self.count(handle)),
            Err(entry) => Err(Refused { entry, reason: Reason::Full }),
        }
    }

    /// Returns the wheel's time, which never goes back.
    #[inline]
    fn advance(&mut self, now: Time) -> Time {
        self.now = self.now.max(now);
        self.now
    }

    /// Counts the entry that `handle` names as held.
    #[inline]
    fn count(&mut self, handle: Handle) -> Handle {
        self.len += 1;
        handle
    }
}
