//! The rarer work on the buckets: sorting within one, catching up with time, and changing width.

use core::mem::take;

use super::Buckets;
use crate::Time;
use crate::wheel::block::{Block, List};
use crate::wheel::index::Index;

impl Buckets {
    /// Links `block`, which has one entry, into an occupied `bucket` that spans several slots.
    /// It goes after every block that is due no later.
    #[inline(never)]
    pub(super) fn sort_in<T>(
        &mut self,
        now: Time,
        block: u32,
        bucket: usize,
        words: &mut [u64],
        blocks: &mut [Block<T>],
    ) {
        let (list, time) = (List(words[bucket]), blocks[block as usize].time);
        let (mut other, mut steps) = (list.tail(), 1);
        while blocks[other as usize].time > time && other != list.head() {
            (other, steps) = (blocks[other as usize].prev, steps + 1);
        }
        words[bucket] = if blocks[other as usize].time > time {
            if time < self.first_time {
                self.lead_with(block, time, bucket);
            }
            List::closed(block).joined(list, blocks).0
        } else if other == list.tail() {
            list.joined(List::started(block), blocks).0
        } else {
            let next = blocks[other as usize].next;
            blocks[other as usize].next = block;
            blocks[next as usize].prev = block;
            (blocks[block as usize].prev, blocks[block as usize].next) = (other, next);
            list.0
        };
        if self.grain.narrow_after(steps, self.pool.generation()) {
            self.relink(now, words, blocks);
        }
    }

    /// Frees the ring for a whole horizon from `now`. This happens at least once in each lap that
    /// sees an insertion, which makes it the place to ask whether `entries` need so many buckets.
    #[inline(never)]
    pub(super) fn catch_up<T>(
        &mut self,
        now: Time,
        entries: usize,
        words: &mut [u64],
        blocks: &mut [Block<T>],
    ) {
        if self.grain.widen(self.index.buckets(), entries, self.pool.generation()) {
            self.relink(now, words, blocks);
        } else {
            self.sweep(now, words, blocks);
        }
    }

    /// Moves the buckets before that of `now` to the overdue list.
    #[inline(never)]
    pub(super) fn sweep<T>(&mut self, now: Time, words: &mut [u64], blocks: &mut [Block<T>]) {
        let shift = self.grain.shift();
        let current = self.ticks.current(now).number >> shift;
        let start = self.ticks.tick(current << shift);
        // Relinking may have made blocks overdue from within the current bucket.
        self.overdue_before = self.overdue_before.max(start.time);
        while let Some(bucket) = self.index.next(words, self.first_bucket)
            && blocks[List(words[bucket]).head() as usize].time < start.time
        {
            self.overdue = self.overdue.joined(self.take_bucket(bucket, words), blocks);
        }
        let buckets = self.index.buckets() as u64;
        if current - self.lap_start >= buckets {
            self.lap_start = current - current % buckets;
        }
        if !self.overdue.is_empty() {
            self.first_bucket = self.bucket_of(start);
        }
    }

    /// Puts every block of the ring where it belongs now that the grain has changed.
    #[cold]
    fn relink<T>(&mut self, now: Time, words: &mut [u64], blocks: &mut [Block<T>]) {
        let mut all = List::EMPTY;
        while let Some(bucket) = self.index.next(words, self.first_bucket) {
            all = all.joined(self.take_bucket(bucket, words), blocks);
        }
        let current = self.ticks.current(now);
        let number = current.number >> self.grain.shift();
        self.index = Index::new(self.slots >> self.grain.shift());
        self.lap_start = number - number % self.index.buckets() as u64;
        self.first_bucket = self.bucket_of(current);
        self.overdue_before = current.time;
        while !all.is_empty() {
            let block = all.head();
            let Block { time, next, .. } = blocks[block as usize];
            all = all.without_head(next);
            if time < current.time {
                self.overdue = self.overdue.joined(List::closed(block), blocks);
            } else {
                let bucket = self.bucket_of(self.ticks.at_or_after(time));
                words[bucket] = List(words[bucket]).joined(List::closed(block), blocks).0;
                self.index.mark(words, bucket);
            }
        }
        self.find_first(words, blocks);
    }

    /// Empties `bucket`, which is the first that is occupied.
    fn take_bucket(&mut self, bucket: usize, words: &mut [u64]) -> List {
        self.index.unmark(words, bucket);
        self.first_bucket = bucket;
        List(take(&mut words[bucket]))
    }
}
