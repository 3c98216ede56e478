//! The store: hash tables behind locks, under one memory limit.

mod entry;
mod hint;
#[allow(unsafe_code)]
mod memory;

use std::hash::{BuildHasher, Hasher};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;

use crate::Error;
use entry::Entry;
use hint::Hint;
use memory::HugePages;

/// Enough that threads seldom meet and that resizing one is a short pause; few enough that each
/// fills huge pages.
const SHARDS: usize = 32;

type Table = HashTable<Entry, HugePages>;

/// Aligned so that no two locks share a cache line, or a pair that is fetched together.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Table>);

/// Binary keys and values in memory, shared by any number of threads. Each operation is atomic.
///
/// A key is charged 291 bytes against the limit, the most that it can cost its table. That covers
/// a key and value of up to 93 bytes together; longer ones are charged their length and 24 bytes
/// besides. While a table is resized or a value replaced, the old one briefly lives on.
///
/// ```
/// let store = rondo_kv::Store::new(1 << 20);
/// store.put(b"hits", b"41")?;
/// assert_eq!(store.incr(b"hits", 1)?, 42);
/// assert_eq!(store.get(b"hits", |value| value.map(<[u8]>::to_vec)), Some(b"42".to_vec()));
/// # Ok::<(), rondo_kv::Error>(())
/// ```
pub struct Store {
    shards: Box<[Shard; SHARDS]>,
    /// Apart from the shards, whose cache lines move between the threads that lock them.
    hints: Box<[Hint; SHARDS]>,
    hasher: foldhash::fast::RandomState,
    limit: usize,
    used: AtomicUsize,
}

/// How much a [`Store`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The number of keys.
    pub keys: usize,
    /// What they are charged.
    pub bytes: usize,
    /// The most that may be charged.
    pub limit_bytes: usize,
}

impl Store {
    /// The longest key.
    pub const MAX_KEY_BYTES: usize = u16::MAX as usize;

    /// An empty store that refuses to hold more than `limit_bytes`.
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            shards: Box::default(),
            hints: Box::default(),
            hasher: Default::default(),
            limit: limit_bytes,
            used: AtomicUsize::new(0),
        }
    }

    /// Lends the key's value to `read`, which holds a lock and so must not use the store.
    #[inline]
    pub fn get<R>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> R) -> R {
        let hash = self.hash(key);
        read(self.lock(hash).find(hash, |entry| entry.key() == key).map(Entry::value))
    }

    /// Sets the key's value.
    ///
    /// # Errors
    /// [`Error::Full`] or [`Error::KeyTooLong`].
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        let hash = self.hash(key);
        let mut table = self.lock(hash);
        match table.find_mut(hash, |entry| entry.key() == key) {
            Some(entry) => self.replace(entry, key, value),
            None => self.insert(&mut table, hash, key, value),
        }
    }

    /// Removes the key, and says whether it was there.
    pub fn delete(&self, key: &[u8]) -> bool {
        let hash = self.hash(key);
        let mut table = self.lock(hash);
        let Ok(found) = table.find_entry(hash, |entry| entry.key() == key) else { return false };
        self.used.fetch_sub(found.remove().0.cost(), Relaxed);
        if table.len() * 3 < table.num_buckets() {
            // If the smaller table cannot be had, the present one still serves.
            let _ = self.resize(&mut table, shard_of(hash));
        }
        true
    }

    /// Adds `amount` to the decimal integer under the key, taking a missing one as zero, and
    /// returns the sum.
    ///
    /// # Errors
    /// [`Error::NotACounter`], [`Error::Overflow`], or as [`put`](Self::put).
    pub fn incr(&self, key: &[u8], amount: i64) -> Result<i64, Error> {
        let hash = self.hash(key);
        let mut table = self.lock(hash);
        let mut text = [0; 20];
        let Some(entry) = table.find_mut(hash, |entry| entry.key() == key) else {
            return self.insert(&mut table, hash, key, decimal(amount, &mut text)).map(|()| amount);
        };
        let count = str::from_utf8(entry.value()).ok().and_then(|text| text.parse::<i64>().ok());
        let sum = count.ok_or(Error::NotACounter)?.checked_add(amount).ok_or(Error::Overflow)?;
        self.replace(entry, key, decimal(sum, &mut text)).map(|()| sum)
    }

    /// Starts fetching the key's entry into the cache. Doing so for several keys before using any
    /// makes their cache misses overlap.
    #[inline]
    pub(crate) fn prefetch(&self, key: &[u8]) {
        let hash = self.hash(key);
        self.hints[shard_of(hash)].prefetch(hash);
    }

    /// How much the store holds.
    pub fn usage(&self) -> Usage {
        let keys = self.shards.iter().map(|shard| shard.lock().len()).sum();
        Usage { keys, bytes: self.used.load(Relaxed), limit_bytes: self.limit }
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    #[inline]
    fn lock(&self, hash: u64) -> MutexGuard<'_, Table> {
        self.shards[shard_of(hash)].lock()
    }

    /// Makes an entry and charges so much for it, or does neither.
    fn new_entry(&self, key: &[u8], value: &[u8], charge: usize) -> Result<Entry, Error> {
        let add = |used: usize| used.checked_add(charge).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).map_err(|_| Error::Full)?;
        Entry::new(key, value).ok_or_else(|| {
            self.used.fetch_sub(charge, Relaxed);
            Error::Full
        })
    }

    fn replace(&self, entry: &mut Entry, key: &[u8], value: &[u8]) -> Result<(), Error> {
        if entry.value().len() == value.len() {
            entry.value_mut().copy_from_slice(value);
            return Ok(());
        }
        let (old, new) = (entry.cost(), Entry::cost_of(key, value));
        *entry = self.new_entry(key, value, new.saturating_sub(old))?;
        self.used.fetch_sub(old.saturating_sub(new), Relaxed);
        Ok(())
    }

    fn insert(&self, table: &mut Table, hash: u64, key: &[u8], value: &[u8]) -> Result<(), Error> {
        if key.len() > Self::MAX_KEY_BYTES {
            return Err(Error::KeyTooLong);
        }
        if table.len() == table.capacity() {
            // A refusal must not cost a resize, or a full store would thrash.
            if self.limit - self.used.load(Relaxed) < Entry::cost_of(key, value) {
                return Err(Error::Full);
            }
            self.resize(table, shard_of(hash))?;
        }
        let entry = self.new_entry(key, value, Entry::cost_of(key, value))?;
        table.insert_unique(hash, entry, |entry| self.hash(entry.key()));
        Ok(())
    }

    /// Moves the entries to a table with an eighth to spare. Left to itself, a table that is full
    /// of deletion marks would double while under half full, and cost more than its keys are charged.
    #[cold]
    fn resize(&self, table: &mut Table, shard: usize) -> Result<(), Error> {
        let hash = |entry: &Entry| self.hash(entry.key());
        let mut resized = Table::default();
        resized.try_reserve(table.len() + table.len() / 8 + 1, hash).map_err(|_| Error::Full)?;
        for entry in table.drain() {
            resized.insert_unique(hash(&entry), entry, hash);
        }
        *table = resized;
        self.hints[shard].follow(table);
        Ok(())
    }
}

impl Shard {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Table> {
        // Only a reader's closure can panic under the lock, and it changes nothing.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.usage()).finish()
    }
}

/// A table takes its slot from the low bits of a hash, and its tag from the top seven.
#[inline]
fn shard_of(hash: u64) -> usize {
    (hash >> 48) as usize % SHARDS
}

fn decimal(number: i64, text: &mut [u8; 20]) -> &[u8] {
    let mut rest = &mut text[..];
    write!(rest, "{number}").expect("an i64 has at most 20 characters");
    let unused = rest.len();
    &text[..text.len() - unused]
}

#[test]
fn the_tables_never_outgrow_what_their_keys_are_charged() {
    let store = Store::new(usize::MAX);
    let check = || {
        let tables: usize = store.shards.iter().map(|shard| shard.lock().allocation_size()).sum();
        // The smallest table has four slots.
        assert!(tables <= store.usage().bytes + SHARDS * 512, "{tables} for {store:?}");
    };
    // A sliding window of keys leaves deletion marks; then the window empties.
    const WINDOW: u32 = 15_000;
    for step in 0..200_000_u32 {
        if step < 200_000 - WINDOW {
            store.put(&step.to_le_bytes(), b"value").unwrap();
        }
        store.delete(&step.wrapping_sub(WINDOW).to_le_bytes());
        if step % 100 == 0 {
            check();
        }
    }
    assert_eq!(store.usage().bytes, 0);
    check();
    assert_eq!(Entry::cost_of(&[0; 29], &[0; 64]), 291);
}
