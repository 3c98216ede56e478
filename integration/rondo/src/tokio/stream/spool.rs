//! A queue of messages between a task and an endpoint.

use std::collections::VecDeque;

use crate::{Message, Refusal, Refused};

/// A message below this length is copied to the spool's own bytes, and needs no buffer.
pub(super) const SHORT: usize = 2048;
/// A spool is full once it holds this much, each message counting its entry too.
const FULL: usize = 256 << 10;

enum Entry {
    /// So many of the spool's bytes.
    Short(usize),
    Long(Message<'static>),
}

/// `bytes`, from `read` on, holds the short messages in order.
#[derive(Default)]
pub(super) struct Spool {
    entries: VecDeque<Entry>,
    bytes: Vec<u8>,
    read: usize,
    /// What has been pushed since it was last empty.
    weight: usize,
}

impl Spool {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.weight >= FULL
    }

    #[inline]
    pub(super) fn push(&mut self, message: Message<'_>) {
        self.weight += message.len() + size_of::<Entry>();
        if message.len() < SHORT {
            self.bytes.extend_from_slice(&message);
            self.entries.push_back(Entry::Short(message.len()));
        } else {
            self.entries.push_back(Entry::Long(message.into_owned()));
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Message<'static>> {
        let mut popped = None;
        self.offer_first(|message| {
            popped = Some(message.into_owned());
            Ok(())
        })?
        .ok()?;
        popped
    }

    /// Lends the first message to `take`, and keeps it if that refuses it.
    #[inline]
    pub(super) fn offer_first(
        &mut self,
        take: impl for<'a> FnOnce(Message<'a>) -> Result<(), Refused<'a>>,
    ) -> Option<Result<(), Refusal>> {
        let outcome = match self.entries.front_mut()? {
            &mut Entry::Short(len) => {
                let taken =
                    take(self.bytes[self.read..][..len].into()).map_err(|refused| refused.reason);
                taken.map(|()| self.read += len)
            }
            Entry::Long(message) => take(std::mem::take(message)).map_err(|refused| {
                *message = refused.message;
                refused.reason
            }),
        };
        if outcome.is_ok() {
            self.entries.pop_front();
            if self.entries.is_empty() {
                self.bytes.clear();
                (self.read, self.weight) = (0, 0);
            }
        }
        Some(outcome)
    }
}
