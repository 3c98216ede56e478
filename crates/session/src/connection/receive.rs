//! Taking a datagram in: its header, one function for each kind of frame, and its end.

use packet_codec::wire::{CloseCode, Flags, Fragment, Frame, Header};
use rtt_clock::{Instant, Nanos};

use super::Connection;
use crate::calls::{Calls, Rejection};
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Control, Phase};
use crate::recovery::Arrival;
use crate::settings::Settings;
use crate::storage::Store;

/// The answer to a flight of TLS waits for public-key work, however short the path.
const SHORTEST_FLIGHT_RTT: Nanos = Nanos::from_micros(700);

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

impl<S: Store, C: Controller> Connection<S, C> {
    /// Starts on a datagram, unless its frames must not be read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_header(
        &mut self,
        calls: &mut Calls<S, impl Default>,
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
        self.begin_packet(calls, (is_late, header.flags.level()), arrival);
        Ok(())
    }

    /// Whether a tracked packet at normal priority and without a CRC is the one that the session
    /// expects next. Nearly all are, and need only [`begin_next`](Self::begin_next) and
    /// [`end_next`](Self::end_next) in place of `handle_header` and `handle_end`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn expects(&self, number: u64) -> bool {
        self.received.is_next(number) && self.is_open() && !self.lifecycle.has_crc()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_next(&mut self, calls: &mut Calls<S, impl Default>, arrival: &Arrival) {
        self.begin_packet(calls, (false, 0), arrival);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end_next(&mut self, header: &Header, arrival: &Arrival) {
        self.received.record_next(header.flags.contains(Flags::ACK_NOW), arrival);
    }

    /// The packets that follow at the same time, up to this number, need only
    /// [`end_follower`](Self::end_follower) if they bear `ACK_NOW` and no ECN mark.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn followers_end(&self) -> u64 {
        self.received.backlogged_at()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end_follower(&mut self, arrival: &Arrival) {
        self.traffic.datagrams_received += 1;
        self.received.record_follower(arrival);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn begin_packet(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        (is_late, level): (bool, u8),
        arrival: &Arrival,
    ) {
        calls.begin_packet(is_late);
        self.fill_acks.begin_packet(level);
        // While a probe is unanswered, only an acknowledgement shows that the peer lives. Behind a
        // one-way partition it may go on sending, and hear nothing.
        if self.rtt.back_offs() == 0 {
            self.liveness.heard(arrival.now);
        }
        if arrival.is_marked && self.uses_ecn {
            self.marks.count();
        }
        self.traffic.datagrams_received += 1;
    }

    /// A session's packet arrives while the session opens or closes.
    #[cold]
    #[inline(never)]
    fn handle_header_in_handshake(&mut self) -> Result<(), Discard> {
        match self.lifecycle.phase() {
            Phase::Open | Phase::Closing => {}
            Phase::Confirming => self.lifecycle.confirmed(),
            Phase::Connecting | Phase::Securing | Phase::Closed => return Err(Discard::Unexpected),
        }
        Ok(())
    }

    /// Ends a datagram whose frames were all acted on, so that it is acknowledged.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_end(&mut self, header: &Header, arrival: &Arrival) {
        if header.flags.contains(Flags::TRACKED) && !header.flags.contains(Flags::CONTROL) {
            self.received.record(header.number, header.flags.contains(Flags::ACK_NOW), arrival);
            if self.received.has_window() {
                self.tidy.schedule(arrival.now);
            }
        }
    }

    /// Whether so much has arrived that it should be acknowledged before more is read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn should_acknowledge(&self) -> bool {
        self.received.is_backlogged() || self.fill_acks.is_backlogged()
    }

    /// A fragment has been stored, or was needless. If it came as fill, no `ACK` will report it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_fragment(&mut self, fragment: &Fragment<'_>) {
        if self.fill_acks.is_reading_fill() {
            self.fill_acks.record(*fragment);
        }
    }

    /// The peer's count of ECN marks. The `ACK` that follows it takes the news to the controller.
    pub(crate) fn handle_marks(&mut self, count: u32, now: Instant) {
        self.give_up_bypass(now);
        self.marks.handle_report(count);
    }

    pub(crate) fn handle_close(&mut self, calls: &mut Calls<S, impl Default>, code: CloseCode) {
        self.end(calls, CloseReason::from_code(code));
    }

    /// A frame of a control datagram. Says whether it brought the cookie, which changes the
    /// receive token and may lower the limits on calls.
    #[cold]
    pub(crate) fn handle_control(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        (header, frame): (&Header, &Frame<'_>),
        arrival: &Arrival,
        settings: &Settings,
    ) -> Result<bool, Rejection> {
        match self.lifecycle.handle_control(header, frame, arrival.now) {
            Control::Challenged { sent_at, .. } if self.phase() == Phase::Securing => {
                self.forget_handshake_trouble();
                self.rtt.start((arrival.at - sent_at).max(SHORTEST_FLIGHT_RTT));
                self.liveness.heard(arrival.now);
                return Ok(true);
            }
            Control::Challenged { peer, sent_at } => {
                self.forget_handshake_trouble();
                self.start(calls, &peer, arrival.at - sent_at, settings, arrival.now);
                self.liveness.heard(arrival.now);
                self.liveness.elicited(arrival.now);
                // `CONFIRM` rides on the first requests, or else on a `PING`.
                self.liveness.take_probe();
                if !calls.has_data() {
                    self.liveness.request_probe();
                }
                return Ok(true);
            }
            Control::Ends(reason) => self.end(calls, reason),
            Control::Ignored => {}
            Control::Invalid => return Err(Rejection::Invalid),
        }
        Ok(false)
    }
}
