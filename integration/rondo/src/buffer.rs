//! Contiguous buffers for large messages, and the per-thread cache that recycles them.
//!
//! The allocator returns large blocks to the kernel, and faulting them in again costs more than
//! receiving them does. So a thread that polls keeps the buffers that it drops: as many of each
//! size as it has itself asked for. It has no use for more, such as the vectors that it only sends.

use std::cell::RefCell;
use std::ops::Range;

use bytes::Bytes;
use rondo_session::MAX_DATAGRAM;
use rondo_session::hub::{self, Buffer as _};
use rtt_clock::{Instant, Nanos};

use crate::{hint, memory};

/// The most that one thread keeps.
const CACHE_BYTES: usize = 256 << 20;
const SMALLEST: usize = 128;
/// The class of the bodies that have no storage of their own.
const SHELLS: usize = 0;
/// A thread that does not poll keeps so many buffers of the smallest size, for the replies of its tasks.
const FEW: usize = 8;

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache::EMPTY) };
}

struct Cache {
    /// Empty until the thread polls: a thread that mostly drops buffers would only hoard them.
    classes: Vec<Class>,
    #[expect(clippy::vec_box, reason = "the boxes are recycled too")]
    few: Vec<Box<Body>>,
    bytes: usize,
    trimmed_at: Option<Instant>,
}

impl Cache {
    const EMPTY: Self = Self { classes: Vec::new(), few: Vec::new(), bytes: 0, trimmed_at: None };

    fn is_in_use(&self) -> bool {
        self.bytes > 0 || self.classes.iter().any(|class| class.wanted > 0)
    }
}

#[derive(Default)]
struct Class {
    #[expect(clippy::vec_box, reason = "the boxes are recycled too")]
    spare: Vec<Box<Body>>,
    /// The fewest spares there have been since the last trim: so many went unused.
    unused: usize,
    /// How many this thread has asked for and not got back, and so how many more are worth keeping.
    wanted: usize,
    /// How many it has asked for since the last trim.
    recent: usize,
}

/// The class of a length, and that class's size: sixteen steps to each doubling.
#[inline]
fn class_of(len: usize) -> (usize, usize) {
    let last = len.max(SMALLEST) - 1;
    let shift = last.ilog2() as usize - 4;
    let steps = last >> shift;
    ((shift - 2) * 16 + steps - 16, (steps + 1) << shift)
}

/// One pointer, so that a [`Message`](crate::Message) is two words and travels in registers. A wider
/// one is copied through the stack, where wide loads stall on the narrow stores before them.
/// `None` is the empty buffer.
#[derive(Default)]
pub(crate) struct Buffer(Option<Box<Body>>);

#[derive(Default)]
struct Body {
    /// All initialised, and perhaps longer than the message.
    storage: Vec<u8>,
    len: usize,
    /// In place of `storage`.
    shared: Option<Bytes>,
    /// What has been appended to a long message, after a copy of the last [`MAX_DATAGRAM`] bytes of
    /// that. So any fragment lies wholly in one of the two, and the message need not move.
    tail: Option<Box<[u8]>>,
}

impl Body {
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.storage.len()
    }
}

impl Buffer {
    /// A buffer that may hold an earlier message. All of it must be written before it is shown.
    /// Gives `None` if memory is short.
    fn unwritten(len: usize) -> Option<Self> {
        let (index, size) = class_of(len);
        let mut body = spare(index).or_else(|| allocate(size))?;
        body.len = len;
        Some(Self(Some(body)))
    }

    /// If memory is short this aborts, as cloning a `Vec` does.
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let Some(mut buffer) = Self::unwritten(bytes.len()) else { return bytes.to_vec().into() };
        buffer.write(0, bytes);
        buffer
    }

    #[cold]
    fn read_tail(&self, range: Range<usize>) -> &[u8] {
        let tail = self.0.as_ref().and_then(|body| body.tail.as_deref()).unwrap_or_default();
        &tail[range.start + MAX_DATAGRAM - self.as_ref().len()..][..range.len()]
    }

    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        let Some(body) = &mut self.0 else { return Vec::new() };
        body.storage.truncate(body.len);
        body.shared.take().map_or_else(|| std::mem::take(&mut body.storage), Vec::from)
    }

    pub(crate) fn into_bytes(mut self) -> Bytes {
        let shared = self.0.as_mut().and_then(|body| body.shared.take());
        shared.unwrap_or_else(|| Bytes::from_owner(self))
    }
}

impl hub::Buffer for Buffer {
    #[inline]
    fn with_len(len: usize) -> Option<Self> {
        Self::unwritten(len)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if let Some(body) = &mut self.0 {
            hint::prefetch_after(&body.storage, offset, bytes.len());
            body.storage[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn read(&self, range: Range<usize>) -> &[u8] {
        let message = self.as_ref();
        hint::prefetch_after(message, range.start, range.len());
        message.get(range.clone()).unwrap_or_else(|| self.read_tail(range))
    }

    fn append(&mut self, tail: &[u8]) -> bool {
        let (message, len) = (self.as_ref(), self.as_ref().len());
        if len > 2 * MAX_DATAGRAM {
            let tail = [&message[len - MAX_DATAGRAM..], tail].concat();
            self.0.get_or_insert_default().tail = Some(tail.into());
            return true;
        }
        let Some(mut longer) = Self::unwritten(len + tail.len()) else { return false };
        longer.write(0, message);
        longer.write(len, tail);
        *self = longer;
        true
    }

    fn truncate(&mut self, len: usize) -> bool {
        self.0.iter_mut().for_each(|body| body.len = len);
        true
    }

    #[inline]
    fn is_shared(&self) -> bool {
        // Nobody can clone the only handle while the endpoint has it.
        let shared = self.0.as_ref().and_then(|body| body.shared.as_ref());
        shared.is_some_and(|bytes| !bytes.is_unique())
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(storage: Vec<u8>) -> Self {
        let mut body = spare(SHELLS).unwrap_or_default();
        (body.len, body.storage) = (storage.len(), storage);
        Self(Some(body))
    }
}

impl From<Bytes> for Buffer {
    fn from(bytes: Bytes) -> Self {
        let mut body = spare(SHELLS).unwrap_or_default();
        body.shared = Some(bytes);
        Self(Some(body))
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        let Some(body) = &self.0 else { return &[] };
        body.shared.as_deref().unwrap_or_else(|| body.storage.get(..body.len).unwrap_or_default())
    }
}

impl Drop for Buffer {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop(&mut self) {
        if let Some(body) = self.0.take() {
            recycle(body);
        }
    }
}

/// The cache of a task that polls an endpoint on one thread after another. Left with each of those,
/// the spares would never be trimmed.
#[cfg(feature = "tokio")]
pub(crate) struct TaskCache(Cache);

#[cfg(feature = "tokio")]
impl TaskCache {
    pub(crate) fn new() -> Self {
        Self(Cache::EMPTY)
    }

    /// Makes it the thread's cache while `poll` runs. After a panic there, the thread keeps it.
    pub(crate) fn lend<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        self.swap();
        let outcome = poll();
        self.swap();
        outcome
    }

    fn swap(&mut self) {
        CACHE.with_borrow_mut(|cache| std::mem::swap(cache, &mut self.0));
    }
}

/// Keeps the cache of the thread that polls an endpoint: starts it when messages move, and trims
/// it each second until it is empty.
#[derive(Debug, Default)]
pub(crate) struct Trimmer(Option<Instant>);

impl Trimmer {
    const INTERVAL: Nanos = Nanos::from_secs(1);

    pub(crate) fn deadline(&self) -> Instant {
        self.0.unwrap_or(Instant::MAX)
    }

    /// `active_at` is when a message last moved.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn run(&mut self, now: Instant, active_at: Instant) {
        if self.0.map_or(now - active_at < Self::INTERVAL, |due| now >= due) {
            adopt_thread();
            self.0 = (self.0.is_none() || trim(now)).then_some(now + Self::INTERVAL);
        }
    }
}

fn adopt_thread() {
    // This and the others fail only while the thread is exiting, when no cache is the right thing.
    let _ = CACHE.try_with(|cache| {
        let classes = &mut cache.borrow_mut().classes;
        classes.resize_with(class_of(1 << 30).0 + 1, Class::default);
    });
}

#[cold]
fn allocate(size: usize) -> Option<Box<Body>> {
    let storage = memory::try_zeroed(size).or_else(|| {
        free_spares();
        memory::try_zeroed(size)
    });
    let Some(mut storage) = storage else {
        memory::warn_of_shortage(size);
        return None;
    };
    hint::prefer_huge_pages(&mut storage);
    Some(Box::new(Body { storage, ..Body::default() }))
}

fn free_spares() {
    let _ = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        cache.bytes = 0;
        for class in &mut cache.classes {
            (class.spare, class.unused) = (Vec::new(), 0);
        }
    });
}

fn spare(index: usize) -> Option<Box<Body>> {
    let spare = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        let Some(class) = cache.classes.get_mut(index) else {
            return (index == class_of(SMALLEST).0).then(|| cache.few.pop())?;
        };
        (class.wanted, class.recent) = (class.wanted + 1, class.recent + 1);
        let body = class.spare.pop()?;
        class.unused = class.unused.min(class.spare.len());
        cache.bytes -= body.footprint();
        Some(body)
    });
    spare.ok().flatten()
}

#[inline(never)]
fn recycle(mut body: Box<Body>) {
    // Outside the cache's borrow: the owner of shared bytes may be another buffer.
    (body.shared, body.tail) = (None, None);
    let (index, size) = class_of(body.storage.len());
    let is_of_class = (size, size) == (body.storage.len(), body.storage.capacity());
    let _ = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        let is_wanted = |index: usize, footprint| {
            cache.bytes + footprint <= CACHE_BYTES
                && cache.classes.get(index).is_some_and(|class| class.wanted > 0)
        };
        let index = if is_of_class && is_wanted(index, body.footprint()) {
            index
        } else if is_wanted(SHELLS, size_of::<Body>()) {
            body.storage = Vec::new();
            SHELLS
        } else {
            if is_of_class && size == SMALLEST && cache.classes.is_empty() && cache.few.len() < FEW
            {
                cache.few.push(body);
            }
            return;
        };
        cache.bytes += body.footprint();
        cache.classes[index].wanted -= 1;
        cache.classes[index].spare.push(body);
    });
}

/// Frees this thread's buffers that went unused since the last trim. Says whether any remain,
/// or may yet come back.
fn trim(now: Instant) -> bool {
    let remain = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        // Several endpoints may share the thread, and each asks.
        if cache.trimmed_at.is_some_and(|last| (last..last + Trimmer::INTERVAL).contains(&now)) {
            return cache.is_in_use();
        }
        cache.trimmed_at = Some(now);
        for class in &mut cache.classes {
            cache.bytes -=
                class.spare.drain(..class.unused).map(|body| body.footprint()).sum::<usize>();
            if class.recent == 0 {
                class.spare.shrink_to_fit();
            }
            class.unused = class.spare.len();
            // Buffers that left for good, to another thread or as vectors, are not awaited for ever.
            class.wanted = class.wanted.min(std::mem::take(&mut class.recent));
        }
        cache.is_in_use()
    });
    remain.unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_wastes_at_most_a_sixteenth() {
        for len in (SMALLEST..70_000).chain([4 << 20, (4 << 20) + 1, 1 << 30]) {
            let (index, size) = class_of(len);
            assert!(len <= size && size <= len + len / 16, "{len} got {size}");
            assert_eq!(class_of(size), (index, size));
            assert_eq!(class_of(size + 1).0, index + 1);
        }
    }

    #[test]
    fn a_thread_keeps_no_more_buffers_than_it_has_asked_for() {
        adopt_thread();
        let made_elsewhere =
            std::thread::spawn(|| [(); 5].map(|()| Buffer::unwritten(4096).unwrap()));
        // These two leave for good, so two others may take their place.
        let _gone = [(); 2].map(|()| Buffer::unwritten(4096).unwrap().into_vec());
        drop(made_elsewhere.join().unwrap());
        assert_eq!(CACHE.with_borrow(|cache| cache.classes[class_of(4096).0].spare.len()), 2);
    }

    #[test]
    fn a_buffer_that_is_dropped_after_the_last_trim_is_freed() {
        adopt_thread();
        let kept = Buffer::unwritten(100_000).unwrap();
        assert!((1..5).any(|seconds| !trim(Instant::ZERO + Nanos::from_secs(seconds))));
        drop(kept);
        assert_eq!(CACHE.with_borrow(|cache| cache.bytes), 0);
    }

    #[test]
    fn a_dropped_buffer_is_reused_until_two_trims_pass_it_by() {
        adopt_thread();
        let trim_at = |seconds| trim(Instant::ZERO + Nanos::from_secs(seconds));
        let address = Buffer::unwritten(100_000).unwrap().as_ref().as_ptr();
        assert!(trim_at(1) && trim_at(1));
        assert_eq!(Buffer::unwritten(99_000).unwrap().as_ref().as_ptr(), address);
        assert!(trim_at(2));
        assert!(!trim_at(3));
    }
}
