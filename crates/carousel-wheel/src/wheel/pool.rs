//! Which blocks are free.

use super::Handle;
use super::block::{Block, MAX_BLOCKS, NO_BLOCK};
use super::storage::Storage;
use crate::Time;

#[derive(Clone, Debug)]
pub(super) struct Pool {
    /// Blocks that were used and are free again, linked by `next`. The latest comes first, since
    /// it is still in the cache.
    free: u32,
    /// Blocks from here on have never been used.
    fresh: u32,
    /// How many times a block has been taken into use.
    generation: u64,
}

impl Pool {
    pub(super) const UNUSED: Self = Self { free: NO_BLOCK, fresh: 0, generation: 0 };

    #[inline]
    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// Takes a block into use for `time`, with `entry` in its first place and in no list yet. The
    /// entry comes back if no block is free and the storage cannot grow.
    #[inline(always)]
    pub(super) fn start_block<T>(
        &mut self,
        time: Time,
        entry: T,
        storage: &mut impl Storage<T>,
    ) -> Result<Handle, T> {
        if self.free == NO_BLOCK && !self.free_fresh_block(storage) {
            return Err(entry);
        }
        let index = self.free;
        let block = &mut storage.parts().1[index as usize];
        self.free = block.next;
        self.generation += 1;
        (block.generation, block.time) = (self.generation, time);
        (block.first, block.has_gaps) = (0, false);
        block.entries[0] = Some(entry);
        Ok(Handle::in_block(self.generation, index, 0))
    }

    #[inline]
    pub(super) fn release<T>(&mut self, index: u32, blocks: &mut [Block<T>]) {
        blocks[index as usize].next = self.free;
        self.free = index;
    }

    #[cold]
    fn free_fresh_block<T>(&mut self, storage: &mut impl Storage<T>) -> bool {
        if self.fresh >= MAX_BLOCKS {
            return false;
        }
        if self.fresh as usize == storage.parts().1.len() {
            storage.grow();
        }
        let blocks = storage.parts().1;
        let exists = (self.fresh as usize) < blocks.len();
        if exists {
            self.release(self.fresh, blocks);
            self.fresh += 1;
        }
        exists
    }
}
