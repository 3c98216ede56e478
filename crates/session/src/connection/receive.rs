//! Taking a datagram in: its header, one function for each kind of frame, and its end.

use packet_codec::wire::{
    CallRef, CloseCode, Direction, Flags, Fragment, Frame, Header, Status, Whole,
};

use super::Connection;
use crate::calls::{NewRequest, Rejection, Slot, Stored};
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Control, Phase};
use crate::recovery::Arrival;
use crate::settings::Settings;
use crate::stats::Counters;
use crate::storage::Store;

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

impl<S: Store, D: Default> Connection<S, D> {
    /// Starts on a datagram, unless its frames must not be read.
    #[inline(always)]
    pub(crate) fn handle_header(
        &mut self,
        header: &Header,
        arrival: &Arrival,
    ) -> Result<(), Discard> {
        let is_control = header.flags.contains(Flags::CONTROL);
        if (self.lifecycle.has_crc() || is_control) && !header.flags.contains(Flags::CRC) {
            return Err(Discard::NoCrc);
        }
        if is_control {
            return Ok(());
        }
        let (is_fresh, is_late) = if header.flags.contains(Flags::TRACKED) {
            (self.received.is_new(header.number), self.received.is_overtaken(header.number))
        } else {
            // Untracked packets share a number, so nothing shows their order.
            (self.received.is_recent(header.number), true)
        };
        if !is_fresh {
            return Err(Discard::Replayed);
        }
        if !self.is_open() {
            self.handle_header_in_handshake()?;
        }
        self.calls.begin_packet(is_late);
        self.fill_acks.begin_packet(header.flags.level());
        // While a probe is unanswered, only an acknowledgement shows that the peer lives. Behind a
        // one-way partition it may go on sending, and hear nothing.
        if self.rtt.back_offs() == 0 {
            self.liveness.heard(arrival.now);
        }
        self.counters.datagrams_received += 1;
        Ok(())
    }

    /// A session's packet arrives while the session opens or closes.
    #[cold]
    #[inline(never)]
    fn handle_header_in_handshake(&mut self) -> Result<(), Discard> {
        match self.lifecycle.phase() {
            Phase::Open | Phase::Closing => {}
            Phase::Confirming => self.lifecycle.confirmed(),
            Phase::Connecting | Phase::Closed => return Err(Discard::Unexpected),
        }
        Ok(())
    }

    /// Ends a datagram whose frames were all acted on, so that it is acknowledged.
    #[inline(always)]
    pub(crate) fn handle_end(&mut self, header: &Header, arrival: &Arrival) {
        if header.flags.contains(Flags::TRACKED) && !header.flags.contains(Flags::CONTROL) {
            self.received.record(header.number, header.flags.contains(Flags::ACK_NOW), arrival);
            if self.received.has_window() {
                self.tidy.schedule(arrival.now);
            }
        }
    }

    /// Whether so much has arrived that it should be acknowledged before more is read.
    #[inline(always)]
    pub(crate) fn should_acknowledge(&self) -> bool {
        self.received.is_backlogged() || self.fill_acks.is_backlogged()
    }

    /// A request in one frame. If the callee's table must grow, `may_grow` is asked for so many
    /// more slots.
    #[inline(always)]
    pub(crate) fn handle_request(
        &mut self,
        request: &Whole<'_>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<NewRequest<'_, D>, Rejection> {
        let request = counted(self.calls.handle_request(request, may_grow), &mut self.counters)?;
        self.counters.requests += u64::from(request.refusal.is_none());
        Ok(request)
    }

    /// A reply in one frame. Gives the slot that it has freed.
    #[inline(always)]
    pub(crate) fn handle_reply(&mut self, reply: &Whole<'_>) -> Result<&mut Slot<S, D>, Rejection> {
        counted(self.calls.handle_reply(reply).ok_or(Rejection::Duplicate), &mut self.counters)
    }

    /// A fragment of a message that is not being received. See `Calls::announce`.
    pub(crate) fn announce(
        &mut self,
        fragment: &Fragment<'_>,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<Option<Status>, Rejection> {
        counted(self.calls.announce(fragment, may_grow), &mut self.counters)
    }

    /// A fragment of a message that is being received.
    #[inline(always)]
    pub(crate) fn place(&mut self, fragment: &Fragment<'_>) -> Result<(Stored, &mut D), Rejection> {
        let placed = self.calls.place(fragment);
        if self.fill_acks.is_reading_fill() && !matches!(placed, Err(Rejection::Invalid)) {
            self.fill_acks.record(*fragment);
        }
        let (stored, data) = counted(placed, &mut self.counters)?;
        self.counters.fragment_bytes_received += fragment.bytes.len() as u64;
        if stored == Stored::Complete && fragment.direction == Direction::Request {
            self.counters.requests += 1;
        }
        Ok((stored, data))
    }

    pub(crate) fn handle_cancel(
        &mut self,
        call: CallRef,
        may_grow: impl FnOnce(u16) -> bool,
    ) -> Result<(), Rejection> {
        counted(self.calls.handle_cancel(call, may_grow), &mut self.counters)
    }

    pub(crate) fn handle_close(&mut self, code: CloseCode) {
        self.end(CloseReason::from_code(code));
    }

    /// A frame of a control datagram. Says whether it brought the cookie, which changes the
    /// receive token and may lower the limits on calls.
    #[cold]
    pub(crate) fn handle_control(
        &mut self,
        (header, frame): (&Header, &Frame<'_>),
        arrival: &Arrival,
        settings: &Settings,
        controller: &mut impl Controller,
    ) -> Result<bool, Rejection> {
        match self.lifecycle.handle_control(header, frame, arrival.now) {
            Control::Challenged { peer, sent_at } => {
                self.start(&peer, arrival.at - sent_at, settings, arrival.now, controller);
                self.liveness.heard(arrival.now);
                self.liveness.elicited(arrival.now);
                // `CONFIRM` rides on the first requests, or else on a `PING`.
                self.liveness.take_probe();
                if !self.calls.has_data() {
                    self.liveness.request_probe();
                }
                return Ok(true);
            }
            Control::Ends(reason) => self.end(reason),
            Control::Ignored => {}
            Control::Invalid => return Err(Rejection::Invalid),
        }
        Ok(false)
    }
}

#[inline(always)]
fn counted<T>(result: Result<T, Rejection>, counters: &mut Counters) -> Result<T, Rejection> {
    if let Err(Rejection::Duplicate) = result {
        counters.duplicates += 1;
    }
    result
}
