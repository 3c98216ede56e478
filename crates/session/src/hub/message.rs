//! The bytes of requests and replies, and the buffers that hold the long ones.

use core::fmt;
use core::ops::{Deref, Range};

/// Owns the bytes of one message. The default is empty.
pub trait Buffer: Default + AsRef<[u8]> {
    /// A buffer of `len` bytes, or `None` if there is no memory for one. What they hold does not
    /// matter: the hub writes every one before it shows the message.
    fn with_len(len: usize) -> Option<Self>;

    /// Overwrites a part of a buffer that [`with_len`](Self::with_len) made.
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// A part to send. Parts are mostly asked for in order, so a buffer can prefetch here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn read(&self, range: Range<usize>) -> &[u8] {
        &self.as_ref()[range]
    }

    /// Adds bytes to a message that is about to be sent, and says whether there was the memory. If
    /// it is too long for any datagram, only [`read`](Self::read) need show them.
    fn append(&mut self, tail: &[u8]) -> bool {
        joined(&[self.as_ref(), tail]).map(|longer| *self = longer).is_some()
    }

    /// Cuts a buffer that [`with_len`](Self::with_len) made to `len` bytes, and says whether there was the memory.
    fn truncate(&mut self, len: usize) -> bool {
        joined(&[&self.as_ref()[..len]]).map(|shorter| *self = shorter).is_some()
    }

    /// Whether other buffers may refer to the same memory, which then must not move. On the heap,
    /// such a buffer of over 2 KiB counts against a budget once, however many calls hold it.
    #[inline]
    fn is_shared(&self) -> bool {
        false
    }
}

/// A buffer that holds `parts` one after another, unless there is no memory for it.
pub(super) fn joined<B: Buffer>(parts: &[&[u8]]) -> Option<B> {
    let mut buffer = B::with_len(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().fold(0, |offset, part| {
        buffer.write(offset, part);
        offset + part.len()
    });
    Some(buffer)
}

/// The first `len` bytes of a message that has arrived, unless there is no memory for them.
pub(super) fn shortened<B: Buffer>(message: Message<'_, B>, len: usize) -> Option<Message<'_, B>> {
    match message {
        Message::Borrowed(bytes) => Some(Message::Borrowed(&bytes[..len])),
        Message::Owned(mut buffer) => buffer.truncate(len).then_some(Message::Owned(buffer)),
    }
}

#[cfg(feature = "alloc")]
impl Buffer for alloc::vec::Vec<u8> {
    fn with_len(len: usize) -> Option<Self> {
        let mut bytes = Self::new();
        bytes.try_reserve_exact(len).ok()?;
        bytes.resize(len, 0);
        Some(bytes)
    }

    #[inline]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn append(&mut self, tail: &[u8]) -> bool {
        self.try_reserve_exact(tail.len()).map(|()| self.extend_from_slice(tail)).is_ok()
    }

    fn truncate(&mut self, len: usize) -> bool {
        Self::truncate(self, len);
        true
    }
}

/// The [`Buffer`] of [`Bounded`](super::Bounded) storage: up to `KIB` kibibytes, held in place.
#[derive(Clone, Debug)]
pub struct InlineBuffer<const KIB: usize> {
    len: usize,
    bytes: [[u8; 1024]; KIB],
}

impl<const KIB: usize> Default for InlineBuffer<KIB> {
    fn default() -> Self {
        Self { len: 0, bytes: [[0; 1024]; KIB] }
    }
}

impl<const KIB: usize> AsRef<[u8]> for InlineBuffer<KIB> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes.as_flattened()[..self.len]
    }
}

impl<const KIB: usize> Buffer for InlineBuffer<KIB> {
    fn with_len(len: usize) -> Option<Self> {
        (len <= KIB * 1024).then(|| Self { len, ..Self::default() })
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.as_flattened_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// A request or a reply. It reads as a `[u8]`.
pub enum Message<'a, B> {
    /// Sending it copies it. A message that arrives in one packet is borrowed from that packet.
    Borrowed(&'a [u8]),
    /// Sending it moves it. A message that arrives in fragments owns its buffer.
    Owned(B),
}

impl<B: Buffer> Message<'_, B> {
    /// The bytes in a buffer of their own. It copies only a borrowed message.
    ///
    /// # Errors
    /// The message comes back if there is no memory for the copy.
    #[inline]
    pub fn into_buffer(self) -> Result<B, Self> {
        match self {
            Self::Borrowed(bytes) => {
                let mut buffer = B::with_len(bytes.len()).ok_or(self)?;
                buffer.write(0, bytes);
                Ok(buffer)
            }
            Self::Owned(buffer) => Ok(buffer),
        }
    }
}

impl<B> Default for Message<'_, B> {
    #[inline]
    fn default() -> Self {
        Self::Borrowed(&[])
    }
}

impl<B: AsRef<[u8]>> Deref for Message<'_, B> {
    type Target = [u8];

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(buffer) => buffer.as_ref(),
        }
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for Message<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self[..self.len().min(32)];
        write!(f, "Message({} bytes: \"{}\")", self.len(), shown.escape_ascii())
    }
}
