//! The bytes of a request or a reply.

use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use rondo_session::hub::Message as Repr;

use crate::buffer::Buffer;

/// The bytes of a request or a reply, borrowed, owned or shared. It reads as a `[u8]`.
///
/// | Made from | Sending it |
/// |---|---|
/// | `&[u8]`, `&str` | copies it |
/// | `Vec<u8>`, `String` | moves it |
/// | [`Bytes`] | shares it, so one buffer can go to many peers |
///
/// A received message that fits one packet is borrowed from that packet. A longer one owns its
/// buffer, so keeping it, or sending it on, copies nothing.
pub struct Message<'a>(pub(crate) Repr<'a, Buffer>);

impl Message<'_> {
    /// The same bytes, free of any borrow. It copies only a borrowed message.
    pub fn into_owned(self) -> Message<'static> {
        Message(match self.0 {
            Repr::Borrowed([]) => Repr::Borrowed(&[]),
            Repr::Borrowed(bytes) => Repr::Owned(Buffer::copy_of(bytes)),
            Repr::Owned(buffer) => Repr::Owned(buffer),
        })
    }

    /// The same, unless there is no memory for the copy.
    pub(crate) fn try_into_owned(self) -> Option<Message<'static>> {
        match self.0 {
            Repr::Borrowed([]) => Some(Message::default()),
            message => message.into_buffer().ok().map(|buffer| Message(Repr::Owned(buffer))),
        }
    }

    /// The bytes as a vector. It does not copy an owned message.
    pub fn into_vec(self) -> Vec<u8> {
        match self.0 {
            Repr::Borrowed(bytes) => bytes.to_vec(),
            Repr::Owned(buffer) => buffer.into_vec(),
        }
    }

    /// The bytes in a form that clones without copying. It copies only a borrowed message.
    pub fn into_shared(self) -> Bytes {
        match self.0 {
            Repr::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
            Repr::Owned(buffer) => buffer.into_bytes(),
        }
    }
}

impl Default for Message<'_> {
    #[inline]
    fn default() -> Self {
        Self(Repr::Borrowed(&[]))
    }
}

impl Deref for Message<'_> {
    type Target = [u8];

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Message<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Message<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Message<'_> {}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'a> From<&'a [u8]> for Message<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Repr::Borrowed(bytes))
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Message<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Repr::Borrowed(bytes))
    }
}

impl<'a> From<&'a Vec<u8>> for Message<'a> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self(Repr::Borrowed(bytes))
    }
}

impl<'a> From<&'a str> for Message<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self(Repr::Borrowed(text.as_bytes()))
    }
}

impl From<Vec<u8>> for Message<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Repr::Owned(bytes.into()))
    }
}

impl From<String> for Message<'_> {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Message<'_> {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Repr::Owned(bytes.into()))
    }
}
