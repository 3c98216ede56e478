//! A request on its way from a task to its node's endpoint.

use std::ops::Range;

use crate::{Bytes, Message, Refusal, Refused};

/// A request up to this long travels among the bytes of its batch of orders, and needs no buffer.
pub(super) const SHORT: usize = 256;
/// One that may be repeated is copied for each try up to this length, and shared above it.
const COPIED: usize = 8 << 10;

pub(super) enum Parcel {
    /// It lasts only while its batch is being followed.
    InBatch(Range<u32>),
    Held(Message<'static>),
    Shared(Box<Bytes>),
}

impl Parcel {
    /// The request, if it is among these bytes of its batch.
    #[inline(always)]
    pub(super) fn in_batch<'a>(&self, batch: &'a [u8]) -> Option<&'a [u8]> {
        let Self::InBatch(range) = self else { return None };
        Some(&batch[range.start as usize..range.end as usize])
    }

    /// Frees it from its batch, whose bytes these are.
    #[inline]
    pub(super) fn keep(&mut self, batch: &[u8]) {
        if let Some(request) = self.in_batch(batch) {
            *self = Self::Held(Message::from(request).into_owned());
        }
    }

    /// Lets `send` have the message, and takes it back if that refuses it. If it `keeps` the message,
    /// the parcel can be sent again even after success.
    #[inline]
    pub(super) fn lend<T>(
        &mut self,
        (batch, keeps): (&[u8], bool),
        send: impl for<'a> FnOnce(Message<'a>) -> Result<T, Refused<'a>>,
    ) -> Result<T, Refusal> {
        let lent = match self {
            Self::InBatch(_) => Message::from(self.in_batch(batch).unwrap_or_default()),
            Self::Shared(bytes) => Bytes::clone(bytes).into(),
            Self::Held(message) if keeps && message.len() <= COPIED => Message::from(&message[..]),
            Self::Held(message) if keeps => {
                let bytes = std::mem::take(message).into_shared();
                *self = Self::Shared(Box::new(bytes.clone()));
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
