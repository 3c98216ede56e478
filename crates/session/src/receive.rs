//! Taking a datagram in: its header, each frame, and its end.

use packet_codec::wire::{Direction, Flags, Frame, Header, Label};

use crate::congestion::Controller;
use crate::received::Arrival;
use crate::session::{Phase, Session};
use crate::slot::SlotId;
use crate::storage::Store;

/// What the host is to do about a frame.
///
/// [`Request`](Self::Request), [`Announced`](Self::Announced) and [`Abandoned`](Self::Abandoned)
/// also end whatever the slot held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// Nothing.
    Nothing,
    /// Run this request, and [`reply`](Session::reply), now or later.
    Request {
        /// The callee's slot.
        slot: u16,
        /// The method.
        method: u16,
        /// The request.
        bytes: &'a [u8],
    },
    /// Complete this call. Its slot is free again.
    Reply {
        /// The caller's slot.
        slot: u16,
        /// How the call ended.
        label: Label,
        /// The reply.
        bytes: &'a [u8],
    },
    /// A message in fragments begins. Find room and [`admit`](Session::admit) it; or else
    /// [`reply`](Session::reply) with a refusal, or [`cancel`](Session::cancel).
    Announced {
        /// Its slot.
        id: SlotId,
        /// Its length.
        len: u32,
    },
    /// Copy these bytes into an admitted message. They lie within its length.
    Store {
        /// Its slot.
        id: SlotId,
        /// Where they go.
        offset: u32,
        /// The bytes.
        bytes: &'a [u8],
        /// Set if the message is now whole: treat it as a request or a reply.
        completes: Option<Label>,
    },
    /// Nobody waits for what this slot of the callee held.
    Abandoned {
        /// The slot.
        slot: u16,
    },
    /// Nobody waits for what any slot of the callee held, and the slots are gone.
    Settled,
    /// The cookie came: the [`receive_token`](Session::receive_token), the
    /// [`slot_limit`](Session::slot_limit) and [`max_outgoing`](Session::max_outgoing) have changed.
    Challenged,
    /// The peer has ended the session. Answer with [`write_reset`](crate::write_reset).
    Goodbye,
    /// The frame breaks the protocol. Drop the rest of the datagram, and skip
    /// [`handle_end`](Session::handle_end).
    Invalid,
}

/// Why a session does not read a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Discard {
    /// Its packet number has been seen, or is far from the present ones.
    #[error("the packet is a duplicate or a replay")]
    Replayed,
    /// It lacks the CRC that the session requires.
    #[error("the packet lacks the session's CRC")]
    NoCrc,
    /// It makes no sense in the session's state.
    #[error("the session expects no such packet")]
    Unexpected,
}

impl<S: Store> Session<S> {
    /// Starts on a datagram.
    ///
    /// # Errors
    /// If its frames must not be read.
    #[inline]
    pub fn handle_header(&mut self, header: &Header, arrival: &Arrival) -> Result<(), Discard> {
        let is_control = header.flags.contains(Flags::CONTROL);
        if (self.crc || is_control) && !header.flags.contains(Flags::CRC) {
            return Err(Discard::NoCrc);
        }
        if is_control {
            return Ok(());
        }
        let is_fresh = if header.flags.contains(Flags::TRACKED) {
            self.received.is_new(header.number)
        } else {
            self.received.is_recent(header.number)
        };
        match self.phase {
            _ if !is_fresh => return Err(Discard::Replayed),
            Phase::Open | Phase::Closing => {}
            Phase::Confirming => (self.phase, self.hello) = (Phase::Open, None),
            Phase::Connecting | Phase::Closed => return Err(Discard::Unexpected),
        }
        self.fill.arriving_level = header.flags.level();
        // While a probe is unanswered only an acknowledgement counts: the peer may talk and not hear.
        if self.sent.rtt.back_offs() == 0 {
            self.liveness.heard(arrival.now);
        }
        self.counters.datagrams_received += 1;
        Ok(())
    }

    /// Reads one frame. `released` is told of each callee slot whose reply the peer now has.
    #[inline(always)]
    pub fn handle_frame<'a>(
        &mut self,
        header: &Header,
        frame: &Frame<'a>,
        arrival: &Arrival,
        controller: &mut impl Controller,
        mut released: impl FnMut(u16),
    ) -> Verdict<'a> {
        if header.flags.contains(Flags::CONTROL) {
            return self.handle_control(header, *frame, arrival, controller);
        }
        match *frame {
            Frame::Whole(whole) => match whole.direction {
                Direction::Request => self.handle_request(&whole),
                Direction::Reply => self.handle_reply(&whole),
            },
            Frame::Fragment(part) => match part.direction {
                Direction::Request => self.handle_request_fragment(&part),
                Direction::Reply => self.handle_reply_fragment(&part),
            },
            Frame::Ack(ack) => {
                self.handle_ack(&ack, arrival, controller, &mut released);
                Verdict::Nothing
            }
            Frame::FillAck(ack) => {
                self.handle_fill_ack(ack, arrival.at, &mut released);
                Verdict::Nothing
            }
            Frame::Ping { settled } => self.handle_settled(settled),
            Frame::Cancel(call) => self.handle_cancel(call),
            Frame::Close(code) => self.handle_close(code),
            Frame::Confirm(_) | Frame::Unknown(_) => Verdict::Nothing,
            _ => Verdict::Invalid,
        }
    }

    /// Ends a datagram whose frames were all acted on, so that it is acknowledged. Skipping this
    /// makes the peer send them again, which is always safe.
    #[inline]
    pub fn handle_end(&mut self, header: &Header, arrival: &Arrival) {
        if header.flags.contains(Flags::TRACKED) && !header.flags.contains(Flags::CONTROL) {
            self.received.record(header.number, header.flags.contains(Flags::ACK_NOW), arrival);
            if self.received.has_window() {
                self.liveness.tidy_soon(arrival.now);
            }
        }
    }
}
