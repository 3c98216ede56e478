//! The timing wheel.
//!
//! Tick `k` is the time `k` slot widths after the origin, and an entry is due at the first tick
//! that is not before its time. The slots hold only the ticks after the current one: as time
//! passes, their lists are joined to one list of due entries. The horizon thus always counts from
//! the present, however far behind the caller is with taking entries out.

mod block;
mod config;
mod index;
mod refused;
mod storage;

use core::marker::PhantomData;
use core::num::NonZeroU8;

pub use block::Block;
use block::{List, MAX_BLOCKS};
pub use config::{Config, ConfigError, Horizon};
use index::Layout;
pub use index::index_words;
pub use refused::{Reason, Refused};
pub use storage::{Fixed, Heap, Storage};

use crate::{Span, Time};

const NO_BLOCK: u32 = u32::MAX;

/// Names one entry in the wheel that gave it out. Once that entry has left, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    /// The wheel's generation when the entry came. A block of a later one has been used again.
    generation: u64,
    block: u32,
    /// The place in the block, plus one.
    place: NonZeroU8,
}

/// Holds entries until their times, at a constant cost for each.
///
/// An entry leaves at the first slot boundary at or after its time: never early, unless
/// [clamped](Horizon::Clamp), and less than one slot late. Entries of one slot leave in the order
/// that they came, and one that is already due when it comes queues behind the others that are.
/// The wheel's time never goes back: an earlier `now` counts as the latest that it has seen.
#[derive(Clone, Debug)]
pub struct Wheel<T, S = Heap<T>> {
    storage: S,
    config: Config,
    layout: Layout,
    width: u64,
    /// 2⁶⁴ / `width`, to divide by multiplying.
    reciprocal: u64,
    horizon: Span,
    now: Time,
    /// The last tick at or before `now`, its slot, and the time of the tick after.
    tick: u64,
    slot: usize,
    next_tick_at: Time,
    /// The tick of the first occupied slot. With none it is `u64::MAX`.
    first_tick: u64,
    due: List,
    /// Blocks that were used and are free again, linked by `next`.
    free: u32,
    /// Blocks from here on have never been used.
    fresh: u32,
    /// How many times a block has been taken into use.
    generation: u64,
    len: usize,
    max_len: usize,
    entries: PhantomData<T>,
}

#[cfg(feature = "alloc")]
impl<T> Wheel<T> {
    /// A wheel on the heap that holds up to `max_entries`. Room for them is allocated as it is
    /// first needed, and then kept.
    pub fn new(config: Config, max_entries: usize) -> Self {
        Self::build(config, Heap::new(index_words(config.slots)), max_entries)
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
        Ok(Self::build(config, Fixed { index, blocks }, usize::MAX))
    }
}

impl<T, S: Storage<T>> Wheel<T, S> {
    fn build(config: Config, storage: S, max_len: usize) -> Self {
        let width = config.slot_width.as_nanos();
        Self {
            storage,
            config,
            layout: Layout::new(config.slots),
            width,
            reciprocal: u64::MAX / width,
            horizon: config.horizon(),
            now: Time::ZERO,
            tick: 0,
            slot: 0,
            next_tick_at: Time::from_nanos(width),
            first_tick: u64::MAX,
            due: List::EMPTY,
            free: NO_BLOCK,
            fresh: 0,
            generation: 0,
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
        let tick = if self.due.is_empty() { self.first_tick } else { self.tick };
        (self.len != 0).then(|| Time::from_nanos(tick.saturating_mul(self.width)))
    }

    /// Holds `entry` until `at`, which may be in the past.
    ///
    /// # Errors
    /// The entry comes back if the wheel is full, or if `at` lies beyond a horizon that refuses.
    #[inline(always)]
    pub fn insert(&mut self, now: Time, mut at: Time, entry: T) -> Result<Handle, Refused<T>> {
        self.advance(now);
        if at - self.now > self.horizon {
            match self.config.beyond {
                Horizon::Clamp => at = self.now + self.horizon,
                Horizon::Refuse => return Err(Refused { entry, reason: Reason::BeyondHorizon }),
            }
        }
        let tick = self.tick_at_or_after(at);
        if self.len >= self.max_len {
            return Err(Refused { entry, reason: Reason::Full });
        }
        let slot = (tick > self.tick).then(|| self.slot_of(tick));
        let mut list =
            slot.map_or(self.due, |slot| List(self.layout.read(self.storage.parts().0, slot)));
        if list.room() == 0 {
            let Some(longer) = self.extended(list, tick) else {
                return Err(Refused { entry, reason: Reason::Full });
            };
            list = longer;
        }
        let (place, list) = list.take_place();
        let (words, blocks) = self.storage.parts();
        match slot {
            Some(slot) => words[slot] = list.0,
            None => self.due = list,
        }
        blocks[list.tail() as usize].entries[place] = Some(entry);
        self.len += 1;
        let place = NonZeroU8::MIN.saturating_add(place as u8);
        Ok(Handle { generation: self.generation, block: list.tail(), place })
    }

    /// Takes out the next entry that is due at `now`. Empty time is skipped in one step.
    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<T> {
        self.advance(now);
        if self.due.is_empty() {
            return None;
        }
        let index = self.due.head();
        let blocks = self.storage.parts().1;
        let block = &mut blocks[index as usize];
        let (entry, emptied) = block.take_first();
        self.len -= 1;
        if emptied {
            self.due = self.due.without_head(block.next);
            self.release(index);
        }
        entry
    }

    /// Takes out the entry that `handle` names, unless it has left already.
    pub fn cancel(&mut self, handle: Handle) -> Option<T> {
        let blocks = self.storage.parts().1;
        let block = blocks.get_mut(handle.block as usize)?;
        if block.generation > handle.generation {
            return None;
        }
        let place = handle.place.get() - 1;
        let entry = block.entries[usize::from(place)].take()?;
        block.has_gaps = true;
        self.len -= 1;
        if !block.skip_gaps() {
            let tick = block.tick;
            if tick <= self.tick {
                self.due = self.due.without(handle.block, blocks);
            } else {
                self.unlink_from_slot(handle.block, tick);
            }
            self.release(handle.block);
        }
        Some(entry)
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        self.now = self.now.max(now);
        if now >= self.next_tick_at {
            self.turn();
        }
    }

    /// Moves every slot that `self.now` has reached to the due list.
    #[inline(never)]
    fn turn(&mut self) {
        // The last tick can lie past the end of time, and its entries must not be stranded.
        let tick = match self.now {
            Time::MAX => self.tick_at_or_after(Time::MAX),
            now => {
                let (ticks, rest) = self.divide(now);
                ticks + u64::from(rest >= self.width)
            }
        };
        while self.first_tick <= tick {
            // At the end of time, `u64::MAX` can also be a real tick.
            if self.first_tick == u64::MAX && self.layout.is_empty(self.storage.parts().0) {
                break;
            }
            let slot = self.slot_of(self.first_tick);
            let (words, blocks) = self.storage.parts();
            self.due = self.due.joined(List(core::mem::take(&mut words[slot])), blocks);
            self.vacate(slot, self.first_tick);
        }
        // After a whole turn every slot is empty, so any of them can be the current one.
        if tick - self.tick < self.layout.slots() as u64 {
            self.slot = self.slot_of(tick);
        }
        self.tick = tick;
        self.next_tick_at = Time::from_nanos(tick.saturating_add(1).saturating_mul(self.width));
    }

    /// Records that `slot`, which holds `tick`, has become empty.
    #[inline]
    fn vacate(&mut self, slot: usize, tick: u64) {
        let words = self.storage.parts().0;
        self.layout.unmark(words, slot);
        if tick == self.first_tick {
            let distance = self.layout.distance_to_next(words, slot);
            self.first_tick = distance.map_or(u64::MAX, |distance| tick + distance as u64);
        }
    }

    fn unlink_from_slot(&mut self, block: u32, tick: u64) {
        let slot = self.slot_of(tick);
        let (words, blocks) = self.storage.parts();
        words[slot] = List(words[slot]).without(block, blocks).0;
        if words[slot] == 0 {
            self.vacate(slot, tick);
        }
    }

    /// `list`, which is that of `tick`, with one more block.
    #[inline(never)]
    fn extended(&mut self, list: List, tick: u64) -> Option<List> {
        let index = self.acquire()?;
        if tick > self.tick {
            let slot = self.slot_of(tick);
            self.layout.mark(self.storage.parts().0, slot);
            self.first_tick = self.first_tick.min(tick);
        }
        self.generation += 1;
        let blocks = self.storage.parts().1;
        let block = &mut blocks[index as usize];
        (block.generation, block.tick) = (self.generation, tick);
        (block.first, block.has_gaps) = (0, false);
        Some(list.joined(List::of(index), blocks))
    }

    #[inline]
    fn acquire(&mut self) -> Option<u32> {
        let index = self.free;
        if index == NO_BLOCK {
            return self.acquire_fresh();
        }
        self.free = self.storage.parts().1[index as usize].next;
        Some(index)
    }

    #[cold]
    fn acquire_fresh(&mut self) -> Option<u32> {
        let index = Some(self.fresh).filter(|&index| index < MAX_BLOCKS)?;
        if index as usize == self.storage.parts().1.len() {
            self.storage.grow();
        }
        self.storage.parts().1.get(index as usize)?;
        self.fresh += 1;
        Some(index)
    }

    #[inline]
    fn release(&mut self, index: u32) {
        self.storage.parts().1[index as usize].next = self.free;
        self.free = index;
    }

    /// The slot of a tick that is at most one turn after the current one.
    #[inline]
    fn slot_of(&self, tick: u64) -> usize {
        let slots = self.layout.slots();
        let slot = self.slot + (tick - self.tick) as usize;
        slot.min(slot.wrapping_sub(slots))
    }

    #[inline]
    fn tick_at_or_after(&self, at: Time) -> u64 {
        let (ticks, rest) = self.divide(at);
        ticks + u64::from(rest != 0) + u64::from(rest > self.width)
    }

    /// A number of slot widths and a rest of less than two, which add up to `time`.
    #[inline]
    fn divide(&self, time: Time) -> (u64, u64) {
        let ticks = ((u128::from(time.as_nanos()) * u128::from(self.reciprocal)) >> 64) as u64;
        (ticks, time.as_nanos() - ticks * self.width)
    }
}
