//! Counting shared memory once, however many calls hold it.

use core::ops::Range;

/// Whose total is being counted. Accounts are independent of one another.
pub(super) type Account = u64;

/// The memory that each account holds, by address. Every function gives a number of bytes.
pub trait Ledger: Default {
    /// How much [`hold`](Self::hold) would add to the account.
    fn growth(&self, account: Account, memory: Range<usize>) -> usize;

    /// Adds a holder of `memory`, which is not empty. Gives what that adds to the account.
    fn hold(&mut self, account: Account, memory: Range<usize>) -> usize;

    /// Undoes one `hold`. Gives what that takes from the account.
    fn release(&mut self, account: Account, memory: Range<usize>) -> usize;
}

/// The ledger of fixed storage, which has no room to remember addresses: every holder pays.
#[derive(Default)]
pub struct ChargeInFull;

impl Ledger for ChargeInFull {
    fn growth(&self, _: Account, memory: Range<usize>) -> usize {
        memory.len()
    }

    fn hold(&mut self, _: Account, memory: Range<usize>) -> usize {
        memory.len()
    }

    fn release(&mut self, _: Account, memory: Range<usize>) -> usize {
        memory.len()
    }
}

#[cfg(feature = "alloc")]
pub(super) mod extents {
    use alloc::collections::BTreeMap;

    use super::{Account, Ledger, Range};

    /// Disjoint extents of memory, by account and first address.
    ///
    /// Ranges that overlap merge into one extent, which stays until the last of them is released.
    /// They are parts of one allocation, and any of them keeps all of that alive.
    #[derive(Default)]
    pub struct Extents(BTreeMap<(Account, usize), Extent>);

    #[derive(Clone, Copy)]
    struct Extent {
        end: usize,
        holders: usize,
    }

    impl Extents {
        /// The last extent that starts at or below an address.
        fn at_or_below(
            &mut self,
            account: Account,
            address: usize,
        ) -> Option<(usize, &mut Extent)> {
            let (&(found, start), extent) = self.0.range_mut(..=(account, address)).next_back()?;
            (found == account).then_some((start, extent))
        }

        /// The extents that share a byte with `memory`, the highest first.
        fn overlapping(
            &self,
            account: Account,
            memory: Range<usize>,
        ) -> impl Iterator<Item = (usize, Extent)> {
            let below_end = self.0.range((account, 0)..(account, memory.end)).rev();
            below_end
                .map(|(&(_, start), &extent)| (start, extent))
                .take_while(move |(_, extent)| extent.end > memory.start)
        }
    }

    impl Ledger for Extents {
        fn growth(&self, account: Account, memory: Range<usize>) -> usize {
            let overlaps = self.overlapping(account, memory.clone());
            let held =
                overlaps.map(|(start, old)| old.end.min(memory.end) - start.max(memory.start));
            memory.len() - held.sum::<usize>()
        }

        fn hold(&mut self, account: Account, memory: Range<usize>) -> usize {
            if let Some((_, extent)) = self.at_or_below(account, memory.start)
                && extent.end >= memory.end
            {
                extent.holders += 1;
                return 0;
            }
            let (mut first, mut held) = (memory.start, 0);
            let mut merged = Extent { end: memory.end, holders: 1 };
            loop {
                let Some((start, old)) = self.overlapping(account, memory.clone()).next() else {
                    break;
                };
                (first, held) = (first.min(start), held + old.end - start);
                merged =
                    Extent { end: merged.end.max(old.end), holders: merged.holders + old.holders };
                if start <= memory.start {
                    // The merged extent takes this one's key, and none lower can overlap.
                    break;
                }
                self.0.remove(&(account, start));
            }
            self.0.insert((account, first), merged);
            merged.end - first - held
        }

        fn release(&mut self, account: Account, memory: Range<usize>) -> usize {
            let Some((start, extent)) = self.at_or_below(account, memory.start) else { return 0 };
            extent.holders -= 1;
            if extent.holders > 0 {
                return 0;
            }
            self.0.remove(&(account, start)).map_or(0, |extent| extent.end - start)
        }
    }
}
