//! The fill loop's progress through one message.

use core::ops::Range;

use crate::{Level, Levels};

/// One packet of fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fill {
    /// Where it starts in the message: a multiple of the packet payload size.
    pub offset: u32,
    /// Its bytes: the packet payload size, or fewer for the message's last packet.
    pub len: u32,
    /// Its priority.
    pub level: Level,
}

impl Fill {
    /// The bytes of the message that it carries.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.len as usize
    }
}

/// Walks a message from its tail to meet the cautious loop, which comes from its head.
///
/// [`peek`](Self::peek) says what goes next, and [`advance`](Self::advance) records that it went,
/// so a packet that finds no room is not lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// Everything from here on has gone as fill.
    frontier: u32,
    /// Where the next packet starts. It ends at `frontier`.
    next: u32,
    payload: u32,
    sent: u32,
}

impl Cursor {
    /// A cursor at the tail of `message_len` bytes, cut from the head into packets of
    /// `packet_payload` bytes. If either is zero there is no fill, as with the default cursor.
    #[inline]
    pub const fn new(message_len: u32, packet_payload: u32) -> Self {
        let next = if message_len == 0 || packet_payload == 0 {
            message_len
        } else {
            (message_len - 1) / packet_payload * packet_payload
        };
        Self { frontier: message_len, next, payload: packet_payload, sent: 0 }
    }

    /// The next packet of fill, given that the cautious loop has sent the first `cautious` bytes.
    ///
    /// `None` once the two have met. A packet that the cautious loop has begun is left to it.
    #[inline]
    pub fn peek(&self, levels: &Levels, cautious: u32) -> Option<Fill> {
        (cautious <= self.next && self.next < self.frontier).then(|| Fill {
            offset: self.next,
            len: self.frontier - self.next,
            level: levels.level_of(self.sent),
        })
    }

    /// Records that the packet from [`peek`](Self::peek) was sent. At the head it does nothing.
    #[inline]
    pub fn advance(&mut self) {
        if self.next < self.frontier {
            self.frontier = self.next;
            self.next = self.next.saturating_sub(self.payload);
            self.sent += 1;
        }
    }

    /// The lowest offset that has gone as fill, or the message's length if none has. From there
    /// on, the cautious loop sends only what was not acknowledged.
    #[inline]
    pub const fn frontier(&self) -> u32 {
        self.frontier
    }

    /// How many packets have gone as fill.
    #[inline]
    pub const fn packets_sent(&self) -> u32 {
        self.sent
    }
}
