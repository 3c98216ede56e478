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
use block::{BLOCK_LEN, List};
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
    /// block, and up to eight where entries share slots.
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
    #[inline]
    pub fn insert(&mut self, now: Time, mut at: Time, entry: T) -> Result<Handle, Refused<T>> {
        self.advance(now);
        if at - self.now > self.horizon {
            match self.config.beyond {
                Horizon::Clamp => at = self.now + self.horizon,
                Horizon::Refuse => return Err(Refused { entry, reason: Reason::BeyondHorizon }),
            }
        }
        let tick = self.tick_at_or_after(at);
        let Some(index) = self.block_with_room(tick) else {
            return Err(Refused { entry, reason: Reason::Full });
        };
        let block = &mut self.storage.parts().1[index as usize];
        let place = block.used % BLOCK_LEN as u8;
        block.entries[usize::from(place)] = Some(entry);
        block.live |= 1 << place;
        block.used = place + 1;
        self.len += 1;
        let place = NonZeroU8::MIN.saturating_add(place);
        Ok(Handle { generation: block.generation, block: index, place })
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
        let entry = block.entries[block.live.trailing_zeros() as usize % BLOCK_LEN].take();
        block.live &= block.live - 1;
        self.len -= 1;
        if block.live == 0 {
            self.due = self.due.without(index, blocks);
            self.release(index);
        }
        entry
    }

    /// Takes out the entry that `handle` names, unless it has left already.
    pub fn cancel(&mut self, handle: Handle) -> Option<T> {
        let blocks = self.storage.parts().1;
        let block = blocks.get_mut(handle.block as usize)?;
        if block.generation != handle.generation {
            return None;
        }
        let place = handle.place.get() - 1;
        let entry = block.entries[usize::from(place)].take()?;
        block.live &= !(1 << place);
        self.len -= 1;
        if block.live == 0 {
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
    fn turn(&mut self) {
        // The last tick can lie past the end of time, and its entries must not be stranded.
        let tick = match self.now {
            Time::MAX => self.tick_at_or_after(Time::MAX),
            now => self.divide(now.as_nanos()).0,
        };
        while self.first_tick <= tick && self.len != 0 {
            let slot = self.slot_of(self.first_tick);
            let (words, blocks) = self.storage.parts();
            let Some(word) = words.get_mut(slot).filter(|word| **word != 0) else { break };
            self.due = self.due.joined(List(core::mem::take(word)), blocks);
            self.vacate(slot, self.first_tick);
        }
        // After a whole turn every slot is empty, so any of them can be the current one.
        self.slot = self.slot_of(tick);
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

    /// The last block of the list for `tick`, after adding one if that has no room.
    #[inline]
    fn block_with_room(&mut self, tick: u64) -> Option<u32> {
        if self.len >= self.max_len {
            return None;
        }
        let slot = (tick > self.tick).then(|| self.slot_of(tick));
        let (words, blocks) = self.storage.parts();
        let list = slot.map_or(self.due, |slot| List(words[slot]));
        if blocks.get(list.tail() as usize).is_some_and(|tail| usize::from(tail.used) < BLOCK_LEN) {
            return Some(list.tail());
        }
        let index = self.acquire()?;
        let (words, blocks) = self.storage.parts();
        blocks[index as usize].tick = tick;
        let list = list.joined(List::new(index, index), blocks);
        if let Some(slot) = slot {
            words[slot] = list.0;
            self.layout.mark(words, slot);
            self.first_tick = self.first_tick.min(tick);
        } else {
            self.due = list;
        }
        Some(index)
    }

    #[inline]
    fn acquire(&mut self) -> Option<u32> {
        let index = self.free;
        match self.storage.parts().1.get(index as usize) {
            Some(block) if index != NO_BLOCK => {
                self.free = block.next;
                Some(index)
            }
            _ => self.acquire_fresh(),
        }
    }

    #[cold]
    fn acquire_fresh(&mut self) -> Option<u32> {
        let index = self.fresh;
        if index as usize == self.storage.parts().1.len() {
            self.storage.grow();
        }
        self.storage.parts().1.get(index as usize)?;
        self.fresh = index.checked_add(1)?;
        Some(index)
    }

    #[inline]
    fn release(&mut self, index: u32) {
        let block = &mut self.storage.parts().1[index as usize];
        block.generation += 1;
        block.used = 0;
        block.next = self.free;
        self.free = index;
    }

    /// The slot of a tick that is not before the current one. Past a whole turn it is the current.
    #[inline]
    fn slot_of(&self, tick: u64) -> usize {
        let slots = self.layout.slots();
        let slot = self.slot + (tick - self.tick).min(slots as u64) as usize;
        slot.min(slot.wrapping_sub(slots))
    }

    #[inline]
    fn tick_at_or_after(&self, at: Time) -> u64 {
        let (ticks, rest) = self.divide(at.as_nanos());
        ticks + u64::from(rest != 0)
    }

    /// The quotient and remainder of `nanos` by the slot width.
    #[inline]
    fn divide(&self, nanos: u64) -> (u64, u64) {
        // The estimate is exact or one too low.
        let estimate = ((u128::from(nanos) * u128::from(self.reciprocal)) >> 64) as u64;
        let rest = nanos - estimate * self.width;
        (estimate + u64::from(rest >= self.width), rest.min(rest.wrapping_sub(self.width)))
    }
}
