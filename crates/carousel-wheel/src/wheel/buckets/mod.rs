//! Blocks in the order of their times: a ring of buckets, each a sorted list of blocks.
//!
//! A bucket is one slot or, in a sparse wheel, several neighbours. Entries are taken straight from
//! the first occupied bucket. If the caller falls so far behind that a new entry could lap the
//! ring, the buckets that time has passed are joined to one overdue list. The horizon thus always
//! counts from the present.

mod upkeep;

use core::hint::{black_box, cold_path};

use super::block::{Block, List, NO_BLOCK};
use super::grain::Grain;
use super::index::Index;
use super::pool::Pool;
use super::storage::Storage;
use super::ticks::{Tick, Ticks};
use super::{Config, Handle};
use crate::{Span, Time};

/// Up to this many blocks are expected to stay in the cache.
const CACHED_BLOCKS: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Buckets {
    ticks: Ticks,
    slots: u32,
    horizon: Span,
    grain: Grain,
    index: Index,
    pool: Pool,
    /// Counting buckets from the origin of time, the one at which the ring last started over.
    /// Every block in the ring lies less than two laps after it.
    lap_start: u64,
    /// The earliest block and its time, or [`NO_BLOCK`] and [`Time::MAX`].
    first_block: u32,
    first_time: Time,
    /// The bucket of the earliest block. If that block is overdue, the bucket of `overdue_before`.
    /// Either way, going round the ring from here meets the blocks in order.
    first_bucket: usize,
    /// The blocks of all times before `overdue_before`, and no others.
    overdue: List,
    overdue_before: Time,
}

impl Buckets {
    pub(super) fn new(config: Config, grain: Grain) -> Self {
        Self {
            ticks: Ticks::new(config.slot_width),
            slots: config.slots,
            horizon: config.horizon(),
            index: Index::new(config.slots >> grain.shift()),
            grain,
            pool: Pool::UNUSED,
            lap_start: 0,
            first_block: NO_BLOCK,
            first_time: Time::MAX,
            first_bucket: 0,
            overdue: List::EMPTY,
            overdue_before: Time::ZERO,
        }
    }

    #[inline]
    pub(super) fn ticks(&self) -> Ticks {
        self.ticks
    }

    #[inline]
    pub(super) fn horizon(&self) -> Span {
        self.horizon
    }

    /// The time of the first entry, or [`Time::MAX`] if there is none.
    #[inline]
    pub(super) fn first(&self) -> Time {
        self.first_time
    }

    /// Adds an entry at `tick`, which is the current tick or one within the horizon. It comes back
    /// if there is no block for it. `held` is how many entries the wheel holds.
    #[inline(always)]
    pub(super) fn insert<T>(
        &mut self,
        now: Time,
        tick: Tick,
        entry: T,
        held: usize,
        storage: &mut impl Storage<T>,
    ) -> Result<Handle, T> {
        let could_lap = tick.time > self.first_time && tick.time - self.first_time > self.horizon;
        if could_lap || self.since_lap_start(tick) >= 2 * self.index.buckets() as u64 {
            cold_path();
            let (words, blocks) = storage.parts();
            self.catch_up(now, held, words, blocks);
        }
        let bucket = self.bucket_of(tick);
        let (words, blocks) = storage.parts();
        if !self.index.is_marked(words, bucket) {
            let handle = self.pool.start_block(tick.time, entry, storage)?;
            let words = storage.parts().0;
            words[bucket] = List::started(handle.block).0;
            self.index.mark(words, bucket);
            if tick.time <= self.first_time {
                cold_path();
                self.lead_with(handle.block, tick.time, bucket);
            }
            return Ok(handle);
        }
        let list = List(words[bucket]);
        let same_slot = self.grain.shift() == 0 || blocks[list.tail() as usize].time == tick.time;
        if same_slot && list.room() != 0 {
            let (handle, list) = self.fill(list, entry, blocks);
            words[bucket] = list.0;
            return Ok(handle);
        }
        let handle = self.pool.start_block(tick.time, entry, storage)?;
        let (words, blocks) = storage.parts();
        if same_slot {
            words[bucket] = list.joined(List::started(handle.block), blocks).0;
        } else {
            self.sort_in(now, handle.block, bucket, words, blocks);
        }
        Ok(handle)
    }

    /// Adds an entry of the `current` tick to the last block of an earlier slot, if it has room and
    /// no other block is due after it. That saves a block when the caller is behind, which matters
    /// where blocks are few. Otherwise the entry comes back.
    #[inline]
    pub(super) fn insert_overdue<T>(
        &mut self,
        current: Tick,
        entry: T,
        storage: &mut impl Storage<T>,
    ) -> Result<Handle, T> {
        if self.first_time >= current.time || self.grain.shift() != 0 {
            return Err(entry);
        }
        let (words, blocks) = storage.parts();
        if self.overdue_before != current.time {
            self.sweep(current.time, words, blocks);
        }
        if self.overdue.room() == 0 || self.index.is_marked(words, self.bucket_of(current)) {
            return Err(entry);
        }
        let handle;
        (handle, self.overdue) = self.fill(self.overdue, entry, blocks);
        Ok(handle)
    }

    /// Takes out the first entry, if there is one.
    #[inline(always)]
    pub(super) fn pop<T>(&mut self, storage: &mut impl Storage<T>) -> Option<T> {
        let (words, blocks) = storage.parts();
        let index = self.first_block;
        let block = blocks.get_mut(index as usize)?;
        let (entry, emptied) = block.take_first();
        if !emptied {
            return entry;
        }
        let next = block.next;
        self.pool.release(index, blocks);
        if !self.overdue.is_empty() {
            cold_path();
            self.overdue = self.overdue.without_head(next);
            self.find_first(words, blocks);
            return entry;
        }
        let bucket = self.first_bucket;
        let list = List(words[bucket]);
        if list.head() != list.tail() {
            words[bucket] = list.without_head(next).0;
            self.set_first(next, blocks);
            return entry;
        }
        words[bucket] = 0;
        self.index.unmark(words, bucket);
        if let Some(next) = self.index.next_nearby(words, bucket) {
            self.first_bucket = next;
            self.set_first(List(words[next]).head(), blocks);
        } else {
            cold_path();
            self.find_first(words, blocks);
        }
        if blocks.len() > CACHED_BLOCKS && self.first_bucket / 64 != bucket / 64 {
            self.warm_up_group(words, blocks);
        }
        entry
    }

    pub(super) fn cancel<T>(&mut self, handle: Handle, storage: &mut impl Storage<T>) -> Option<T> {
        let (words, blocks) = storage.parts();
        let block = blocks.get_mut(handle.block as usize)?;
        if block.generation > handle.generation {
            return None;
        }
        let entry = block.entries[usize::from(handle.place.get() - 1)].take()?;
        block.has_gaps = true;
        if !block.skip_gaps() {
            let time = block.time;
            if time < self.overdue_before {
                self.overdue = self.overdue.without(handle.block, blocks);
            } else {
                let bucket = self.bucket_of(self.ticks.at_or_after(time));
                words[bucket] = List(words[bucket]).without(handle.block, blocks).0;
                if words[bucket] == 0 {
                    self.index.unmark(words, bucket);
                }
            }
            self.pool.release(handle.block, blocks);
            if handle.block == self.first_block {
                self.find_first(words, blocks);
            }
        }
        Some(entry)
    }

    /// Puts `entry` in the last block of `list`, which has room, and returns what the list becomes.
    #[inline(always)]
    fn fill<T>(&self, list: List, entry: T, blocks: &mut [Block<T>]) -> (Handle, List) {
        let (place, rest) = list.take_place();
        blocks[list.tail() as usize].entries[place] = Some(entry);
        (Handle::in_block(self.pool.generation(), list.tail(), place), rest)
    }

    #[inline]
    fn lead_with(&mut self, block: u32, time: Time, bucket: usize) {
        (self.first_block, self.first_time, self.first_bucket) = (block, time, bucket);
    }

    #[inline]
    fn set_first<T>(&mut self, block: u32, blocks: &[Block<T>]) {
        (self.first_block, self.first_time) = (block, blocks[block as usize].time);
    }

    /// Finds the earliest block after the one that was has gone.
    #[inline(never)]
    fn find_first<T>(&mut self, words: &[u64], blocks: &[Block<T>]) {
        if !self.overdue.is_empty() {
            self.set_first(self.overdue.head(), blocks);
        } else if let Some(bucket) = self.index.next(words, self.first_bucket) {
            self.first_bucket = bucket;
            self.set_first(List(words[bucket]).head(), blocks);
        } else {
            (self.first_block, self.first_time) = (NO_BLOCK, Time::MAX);
        }
    }

    /// Reads the blocks of the first bucket's group of 64.
    ///
    /// In a large wheel they have left the cache since they were filled. Reading them all at once
    /// lets the misses overlap, where `pop` would wait for each in turn.
    #[inline(never)]
    fn warm_up_group<T>(&self, words: &[u64], blocks: &[Block<T>]) {
        let mut occupied = self.index.group(words, self.first_bucket);
        while occupied != 0 {
            let bucket = self.first_bucket / 64 * 64 + occupied.trailing_zeros() as usize;
            let block = &blocks[List(words[bucket]).head() as usize];
            black_box((block.time, block.entries[1].is_some()));
            occupied &= occupied - 1;
        }
    }

    #[inline]
    fn since_lap_start(&self, tick: Tick) -> u64 {
        (tick.number >> self.grain.shift()) - self.lap_start
    }

    /// The bucket of a tick that is less than two laps after `lap_start`.
    #[inline]
    fn bucket_of(&self, tick: Tick) -> usize {
        let bucket = self.since_lap_start(tick) as usize;
        bucket.min(bucket.wrapping_sub(self.index.buckets()))
    }
}
