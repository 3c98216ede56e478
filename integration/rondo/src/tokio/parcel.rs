//! A message on its way between a task and its node.

use crate::{Bytes, Message};

/// As much as a slot holds in place.
const INLINE: usize = 90;
/// A request that may be repeated is copied for each try up to this length, and shared above it.
const COPIED: usize = 8 << 10;

/// A short message lies in the parcel itself, so that a small call allocates nothing on its way.
pub(super) enum Parcel {
    Inline(u8, [u8; INLINE]),
    Held(Message<'static>),
    Shared(Bytes),
}

impl Default for Parcel {
    fn default() -> Self {
        Self::Held(Message::default())
    }
}

impl Parcel {
    /// `None` if there is no memory for the copy.
    #[inline]
    pub(super) fn of(message: Message<'_>) -> Option<Self> {
        let mut inline = [0; INLINE];
        match inline.get_mut(..message.len()) {
            Some(place) => place.copy_from_slice(&message),
            None => return message.try_into_owned().map(Self::Held),
        }
        Some(Self::Inline(message.len() as u8, inline))
    }

    #[inline]
    pub(super) fn into_message(self) -> Message<'static> {
        match self {
            Self::Inline(len, bytes) => Message::from(&bytes[..len.into()]).into_owned(),
            Self::Held(message) => message,
            Self::Shared(bytes) => bytes.into(),
        }
    }

    /// Lets `send` have the message, and takes it back if that refuses it. If it `keeps` the message,
    /// the parcel can be sent again even after success.
    #[inline]
    pub(super) fn lend<T>(
        &mut self,
        keeps: bool,
        send: impl for<'a> FnOnce(Message<'a>) -> Result<T, crate::Refused<'a>>,
    ) -> Result<T, crate::Refusal> {
        let lent = match self {
            Self::Inline(len, bytes) => Message::from(&bytes[..usize::from(*len)]),
            Self::Shared(bytes) => bytes.clone().into(),
            Self::Held(message) if keeps && message.len() <= COPIED => Message::from(&message[..]),
            Self::Held(message) if keeps => {
                let bytes = std::mem::take(message).into_shared();
                *self = Self::Shared(bytes.clone());
                bytes.into()
            }
            Self::Held(message) => {
                return send(std::mem::take(message)).map_err(|refused| {
                    *message = refused.message;
                    refused.reason
                });
            }
        };
        send(lent).map_err(|refused| refused.reason)
    }
}
