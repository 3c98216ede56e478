//! The progress of one message that travels in fragments, in either direction.

use core::ops::Range;

use packet_codec::wire::BLOCK;
use rc3_fill::{Cursor, Fill, Levels};

use super::coverage::Coverage;
use crate::storage::Store;

/// A fragment is not worth its header in less room than this, unless it ends its message.
const LEAST_FRAGMENT: u32 = 128;

/// What the sender can put into the room that a datagram has left.
pub(super) enum Next {
    Fragment(Range<u32>),
    TooLittleRoom,
    /// Every byte is in flight or acknowledged.
    Finished,
}

/// What storing a received fragment did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    /// It brought new bytes, and more are missing.
    Partial,
    /// It brought the last missing bytes.
    Complete,
}

/// For a receiver, `coverage` is what has arrived. For a sender, it is what is in flight or
/// acknowledged, and everything before `cursor` is covered.
pub(super) struct Transfer<S: Store> {
    coverage: Coverage<S>,
    cursor: u32,
    /// The end of the furthest range sent at normal priority.
    frontier: u32,
    fragments_in_flight: u32,
    /// Tells this message's fragments in the sent log from those of the slot's earlier messages.
    /// The call's number cannot: the peer chooses that, and can make its 32 bits repeat.
    serial: u32,
    /// `None` until the first packet of RC3 fill, whose size is not known before the handshake.
    fill: Option<Cursor>,
    /// Packets of fill that are neither acknowledged nor overtaken by one that was.
    fill_in_flight: u32,
    permission: Permission,
}

/// What the receiver has said of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Permission {
    Unsaid,
    Held,
    Resumed,
}

impl<S: Store> Default for Transfer<S> {
    fn default() -> Self {
        Self {
            coverage: Coverage::default(),
            cursor: 0,
            frontier: 0,
            fragments_in_flight: 0,
            serial: 0,
            fill: None,
            fill_in_flight: 0,
            permission: Permission::Unsaid,
        }
    }
}

impl<S: Store> Transfer<S> {
    /// Starts on a message. The last one must have been [ended](Self::end).
    pub(super) fn begin(&mut self, len: u32, serial: u32) {
        self.coverage.reset(len);
        (self.cursor, self.frontier, self.fragments_in_flight) = (0, 0, 0);
        (self.serial, self.fill, self.permission) = (serial, None, Permission::Unsaid);
    }

    /// Lets go of the message, and gives how many packets of its fill were still in flight.
    pub(super) fn end(&mut self) -> u32 {
        self.coverage.release();
        self.stop_fill()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn serial(&self) -> u32 {
        self.serial
    }

    /// Notes a fragment that has arrived. `None` means that all of it had arrived before.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive(&mut self, offset: u32, len: u32) -> Option<Stored> {
        if self.receive_consecutive(offset, len) {
            return Some(Stored::Partial);
        }
        self.coverage.insert(offset..offset + len).then_some(())?;
        if !self.coverage.is_complete() {
            return Some(Stored::Partial);
        }
        self.coverage.release();
        Some(Stored::Complete)
    }

    /// The same for whole blocks that are all new, and leave others missing. Says whether they were.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn receive_consecutive(&mut self, offset: u32, len: u32) -> bool {
        self.coverage.append(offset, len)
    }

    /// Whether none of these bytes has arrived, and others are missing too.
    pub(super) fn is_inner_gap(&mut self, offset: u32, len: u32) -> bool {
        self.coverage.next_gap(offset, len) == Some(offset..offset + len)
            && len.div_ceil(BLOCK) < self.coverage.missing_blocks()
    }

    /// Whether the next range to be sent may be the message's first.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_at_start(&self) -> bool {
        self.cursor == 0
    }

    /// Takes the next `room` bytes for sending, if they follow on from the last fragment and do not
    /// end the message. That is nearly every packet of a long message, and needs no search.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_consecutive(&mut self, room: u32) -> Option<Range<u32>> {
        let (offset, len) = (self.cursor, room / BLOCK * BLOCK);
        self.coverage.append(offset, len).then(|| self.note_sent(offset..offset + len))
    }

    /// The bytes from which such fragments could be taken, one after another.
    pub(super) fn consecutive(&mut self) -> Range<u32> {
        self.cursor..self.cursor + self.coverage.room_to_append(self.cursor)
    }

    /// Takes the first of those bytes, which have gone in so many `fragments`.
    pub(super) fn take_run(&mut self, len: u32, fragments: u32) {
        if self.take_consecutive(len).is_some() {
            self.fragments_in_flight += fragments - 1;
        }
    }

    /// Takes the first range that needs sending, up to `room` bytes, of a message of `len` bytes.
    pub(super) fn take_next(&mut self, room: u32, len: u32) -> Next {
        match self.coverage.next_gap(self.cursor, room) {
            None => Next::Finished,
            Some(range) if room < LEAST_FRAGMENT && range.end < len => Next::TooLittleRoom,
            Some(range) => {
                self.coverage.insert(range.clone());
                Next::Fragment(self.note_sent(range))
            }
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn note_sent(&mut self, range: Range<u32>) -> Range<u32> {
        self.cursor = range.end;
        self.frontier = self.frontier.max(range.end);
        self.fragments_in_flight += 1;
        range
    }

    /// Stops sending until [`resume`](Self::resume), unless that has come first. Gives how many
    /// packets of fill were in flight.
    pub(super) fn hold(&mut self) -> Option<u32> {
        (self.permission == Permission::Unsaid).then(|| {
            self.permission = Permission::Held;
            self.stop_fill()
        })
    }

    /// Gives the [bytes left](Self::bytes_left).
    pub(super) fn resume(&mut self) -> u32 {
        self.permission = Permission::Resumed;
        self.bytes_left()
    }

    pub(super) fn is_held(&self) -> bool {
        self.permission == Permission::Held
    }

    /// About how many bytes are left to send.
    pub(super) fn bytes_left(&self) -> u32 {
        self.coverage.missing_blocks() * BLOCK
    }

    /// Whether nothing is left to send, unless a fragment is lost.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_all_sent(&self) -> bool {
        self.coverage.is_complete()
    }

    /// Whether the peer has acknowledged every byte.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_delivered(&self) -> bool {
        self.fragments_in_flight == 0 && self.is_all_sent()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn fragments_acked(&mut self, count: u32) {
        self.fragments_in_flight -= count;
    }

    pub(super) fn fragment_lost(&mut self, range: Range<u32>) {
        self.cursor = self.cursor.min(range.start);
        self.coverage.remove(range);
        self.fragments_in_flight -= 1;
    }

    /// The next packet of fill, which works backwards from the tail of a message of `len` bytes in
    /// steps of `payload` bytes, until it meets what was sent at normal priority.
    pub(super) fn peek_fill(&mut self, levels: &Levels, len: u32, payload: u32) -> Option<Fill> {
        let cursor = self.fill.get_or_insert(Cursor::new(len, payload));
        // Normal fragments are cut to the room that their datagram has, so they can stop within one
        // of the cursor's steps. Fill takes the rest of that step, or it would cost a round trip.
        let mut fill = cursor.peek(levels, self.frontier - self.frontier % payload)?;
        fill.offset = fill.offset.max(self.frontier);
        fill.len = cursor.frontier().checked_sub(fill.offset).filter(|&len| len > 0)?;
        Some(fill)
    }

    pub(super) fn fill_sent(&mut self) {
        self.fill.iter_mut().for_each(Cursor::advance);
        self.fill_in_flight += 1;
    }

    /// Marks a range as needing no sending, and gives how many packets of fill that takes out of
    /// flight. `None` means that no such range was sent as fill.
    pub(super) fn fill_acked(&mut self, range: Range<u32>, len: u32, payload: u32) -> Option<u32> {
        let before_range = range.start.checked_sub(self.fill?.frontier())?;
        let is_aligned = range.start.is_multiple_of(BLOCK)
            && (range.end.is_multiple_of(BLOCK) || range.end == len);
        if range.end > len || !is_aligned {
            return None;
        }
        self.coverage.insert(range);
        // Fill goes from the tail at falling priorities. So what was sent before this range has
        // arrived or is lost, and only what lies nearer the head can still be in the network.
        let still_out = (before_range / payload).min(self.fill_in_flight);
        Some(core::mem::replace(&mut self.fill_in_flight, still_out) - still_out)
    }

    /// Lets the next packet of fill be cut to another size. None may have been sent.
    pub(super) fn restart_fill(&mut self) {
        self.fill = None;
    }

    /// Sends no more fill, and gives how many packets of it were still in flight.
    pub(super) fn stop_fill(&mut self) -> u32 {
        self.fill = Some(Cursor::default());
        core::mem::take(&mut self.fill_in_flight)
    }
}
