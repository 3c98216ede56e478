//! A guess at where a key lies in its table, made without the table's lock.
//!
//! Taking a lock waits for every earlier load, so prefetches under locks would not overlap. The
//! guess follows hashbrown's layout: slots downwards from some address, and their control bytes
//! upwards from it. It is only ever prefetched, so a stale or wrong one costs time and nothing else.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Entry, Table, memory};

const SLOT: usize = size_of::<Entry>();
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(super) struct Hint {
    origin: AtomicUsize,
    mask: AtomicUsize,
}

impl Hint {
    /// Notes where a table that has just been resized lies.
    pub(super) fn follow(&self, table: &Table) {
        let Some(index) = table.iter_buckets().next() else { return };
        let address = table.get_bucket(index).map_or(0, |entry| std::ptr::from_ref(entry).addr());
        self.origin.store(address + (index + 1) * SLOT, Relaxed);
        self.mask.store(table.num_buckets() - 1, Relaxed);
    }

    /// The addresses of the control byte and of the slot that a key with this hash tries first.
    #[inline]
    fn home(&self, hash: u64) -> (usize, usize) {
        let (origin, index) = (self.origin.load(Relaxed), hash as usize & self.mask.load(Relaxed));
        (origin.wrapping_add(index), origin.wrapping_sub((index + 1) * SLOT))
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        let (control, slot) = self.home(hash);
        // The last is where a key that found its home taken most likely went.
        for address in [control, slot, slot.wrapping_add(SLOT - 1), slot.wrapping_sub(CACHE_LINE)] {
            memory::prefetch(address);
        }
    }
}

#[test]
fn most_keys_lie_where_the_hint_says() {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    let store = super::Store::new(usize::MAX);
    // The store's hash has a random seed, and a few seeds make consecutive numbers collide.
    let scatter = BuildHasherDefault::<DefaultHasher>::new();
    let keys = || (0..20_000).map(|number| scatter.hash_one(number).to_le_bytes());
    keys().for_each(|key| store.put(&key, b"").unwrap());
    let at_home = keys().filter(|key| {
        let hash = store.hash(key);
        let home = store.hints[super::shard_of(hash)].home(hash).1;
        store.get(key, |value| (home..home + SLOT).contains(&value.unwrap().as_ptr().addr()))
    });
    assert!(at_home.count() > 10_000);
}
