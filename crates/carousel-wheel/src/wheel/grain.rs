//! How many slots share a bucket.
//!
//! With a bucket for each slot, a few entries in a million slots are scattered over 8 MB, and
//! nearly every one misses the cache. Wider buckets make the index small, but slots that meet in a
//! bucket must be sorted there. So buckets start wide, narrow when sorting becomes common, and
//! widen again when most have long been empty. Entries leave at the same times at any width.
//!
//! The clock for these decisions is the pool's generation: the count of blocks taken into use.

/// A wheel starts with about this many buckets, whose index stays in the fastest cache.
#[cfg(feature = "alloc")]
const FIRST_BUCKETS: u32 = 2048;

/// With this few, the next occupied bucket is nearly always close, so fewer would gain nothing.
#[cfg(feature = "alloc")]
const FEWEST_BUCKETS: u32 = 128;

/// Buckets narrow if sorting looks at more than one block for this many that are taken.
const BLOCKS_PER_STEP: u64 = 3;

/// How many steps sorting may run ahead of that rate. It lets chance clusters pass, and it bounds
/// the length of any one sort.
const BURST_STEPS: u64 = 64;

/// Buckets widen if there are more than this many for each entry. It is far enough from the
/// load at which they narrow that an even spread settles at one width.
const SPARSE_BUCKETS_PER_ENTRY: usize = 32;

/// A change of width relinks every block, so buckets widen only after this many blocks have
/// been taken for each entry held. That keeps the average cost constant.
const BLOCKS_PER_RELINK: u64 = 16;

#[derive(Clone, Debug)]
pub(super) struct Grain {
    /// A bucket spans 2 to the power of this many slots.
    shift: u32,
    max_shift: u32,
    /// The generation by which the sorting done so far will be within the allowed rate.
    paid_at: u64,
    changed_at: u64,
}

impl Grain {
    /// A bucket for each slot, always. Nothing is ever sorted or relinked.
    pub(super) const FINEST: Self = Self { shift: 0, max_shift: 0, paid_at: 0, changed_at: 0 };

    #[cfg(feature = "alloc")]
    pub(super) fn adaptive(slots: u32) -> Self {
        let shift_for = |buckets: u32| (slots / buckets).max(1).ilog2();
        Self {
            shift: shift_for(FIRST_BUCKETS),
            max_shift: shift_for(FEWEST_BUCKETS),
            ..Self::FINEST
        }
    }

    #[inline]
    pub(super) fn shift(&self) -> u32 {
        self.shift
    }

    /// Records a sort that looked at `steps` blocks, and returns whether that narrowed the buckets.
    #[inline]
    pub(super) fn narrow_after(&mut self, steps: u64, generation: u64) -> bool {
        self.paid_at = self.paid_at.max(generation) + steps * BLOCKS_PER_STEP;
        let narrow = self.paid_at - generation > BURST_STEPS * BLOCKS_PER_STEP;
        if narrow {
            self.change(self.shift - 1, generation);
        }
        narrow
    }

    /// Widens the buckets if they are too many for `entries`, and returns whether it did.
    pub(super) fn widen(&mut self, buckets: usize, entries: usize, generation: u64) -> bool {
        let widen = self.shift < self.max_shift
            && buckets / SPARSE_BUCKETS_PER_ENTRY > entries
            && (generation - self.changed_at) / BLOCKS_PER_RELINK > entries as u64;
        if widen {
            self.change(self.shift + 1, generation);
        }
        widen
    }

    fn change(&mut self, shift: u32, generation: u64) {
        (self.shift, self.paid_at, self.changed_at) = (shift, generation, generation);
    }
}
