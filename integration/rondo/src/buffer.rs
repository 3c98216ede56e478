//! Contiguous buffers for large messages, and the per-thread cache that recycles them.
//!
//! The allocator returns large blocks to the kernel, and faulting them in again costs more than
//! receiving them does. So a thread that polls keeps the buffers that it drops.

use std::cell::RefCell;

/// The most that one thread keeps.
const CACHE_BYTES: usize = 256 << 20;
const SMALLEST: usize = 128;

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache { classes: Vec::new(), bytes: 0 }) };
}

struct Cache {
    /// Empty until the thread takes a buffer: a thread that only drops them keeps none.
    classes: Vec<Class>,
    bytes: usize,
}

#[derive(Default)]
struct Class {
    spare: Vec<Vec<u8>>,
    /// The fewest spares there have been since the last trim: so many went unused.
    unused: usize,
}

/// The class of a length, and that class's size: sixteen steps to each doubling.
#[inline]
fn class_of(len: usize) -> (usize, usize) {
    let last = len.max(SMALLEST) - 1;
    let shift = last.ilog2() as usize - 4;
    let steps = last >> shift;
    ((shift - 2) * 16 + steps - 16, (steps + 1) << shift)
}

#[derive(Debug)]
pub(crate) struct Buffer {
    /// All initialised, and perhaps longer than the message.
    storage: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// A buffer that may hold an earlier message. All of it must be written before it is shown.
    pub(crate) fn unwritten(len: usize) -> Self {
        let (index, size) = class_of(len);
        let spare = CACHE.try_with(|cache| {
            let cache = &mut *cache.borrow_mut();
            if cache.classes.len() <= index {
                cache.classes.resize_with(index + 1, Class::default);
            }
            let class = &mut cache.classes[index];
            let storage = class.spare.pop()?;
            class.unused = class.unused.min(class.spare.len());
            cache.bytes -= size;
            Some(storage)
        });
        Self { storage: spare.ok().flatten().unwrap_or_else(|| vec![0; size]), len }
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::unwritten(bytes.len());
        buffer.as_mut().copy_from_slice(bytes);
        buffer
    }

    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.storage);
        bytes.truncate(self.len);
        bytes
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(storage: Vec<u8>) -> Self {
        Self { len: storage.len(), storage }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.storage[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.len]
    }
}

impl Drop for Buffer {
    #[inline(never)]
    fn drop(&mut self) {
        let (index, size) = class_of(self.storage.len());
        if (size, size) != (self.storage.len(), self.storage.capacity()) {
            return;
        }
        // This fails only while the thread is exiting, when freeing is the right thing.
        let _ = CACHE.try_with(|cache| {
            let cache = &mut *cache.borrow_mut();
            let fits = cache.bytes + size <= CACHE_BYTES;
            if let Some(class) = cache.classes.get_mut(index).filter(|_| fits) {
                class.spare.push(std::mem::take(&mut self.storage));
                cache.bytes += size;
            }
        });
    }
}

/// Frees this thread's buffers that went unused since the last trim. Says whether any remain.
pub(crate) fn trim() -> bool {
    let remain = CACHE.try_with(|cache| {
        let cache = &mut *cache.borrow_mut();
        for class in &mut cache.classes {
            cache.bytes -=
                class.spare.drain(..class.unused).map(|spare| spare.len()).sum::<usize>();
            class.unused = class.spare.len();
        }
        cache.bytes > 0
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
    fn a_dropped_buffer_is_reused_until_two_trims_pass_it_by() {
        let address = Buffer::unwritten(100_000).as_ref().as_ptr();
        assert!(trim());
        assert_eq!(Buffer::unwritten(99_000).as_ref().as_ptr(), address);
        assert!(trim());
        assert!(!trim());
    }
}
