//! Writing the datagram that was chosen.

use packet_codec::wire::{
    BLOCK, CRC_LEN, CallRef, Direction, Flags, Fragment, Frame, Header, Label, Status, Whole,
    Writer,
};
use rc3_fill::Fill;
use rtt_clock::Instant;

use super::Connection;
use super::transmit::{Kind, Occasion, Transmit};
use crate::calls::{Calls, Packed, SlotId, Source};
use crate::congestion::Controller;
use crate::recovery::{AckOwed, SentPacket, Written};
use crate::settings::{Grant, Settings, WIRE_OVERHEAD};
use crate::storage::Store;

/// A full datagram with less room than this is padded, so that it can share a GSO batch.
const PAD_BELOW: usize = 128;

impl<S: Store, C: Controller> Connection<S, C> {
    /// Writes the datagram that [`poll_transmit`](Self::poll_transmit) has just given, and returns
    /// its length. That is zero where the messages that it was for have ended.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        transmit: Transmit,
        buffer: &mut [u8],
        occasion: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        let len = if transmit.kind == Kind::Data {
            self.write_normal::<true, D>(calls, Kind::Data, buffer, occasion, source)
        } else {
            self.write_other(calls, transmit, buffer, occasion, source)
        };
        self.count_sent(len)
    }

    /// Writes the data that [may follow](Self::may_follow), and returns the datagram's length.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write_follower<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        buffer: &mut [u8],
        occasion: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        let len = self.write_normal::<false, D>(calls, Kind::Data, buffer, occasion, source);
        self.count_sent(len)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count_sent(&mut self, len: usize) -> usize {
        if len > 0 {
            self.traffic.datagrams_sent += 1;
            self.traffic.wire_bytes_sent += len as u64 + u64::from(WIRE_OVERHEAD);
        }
        len
    }

    #[inline(never)]
    fn write_other<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        transmit: Transmit,
        buffer: &mut [u8],
        occasion: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        match transmit.kind {
            Kind::Fill => self.write_fill(calls, buffer, occasion, source),
            Kind::FillAcks => self.write_fill_acks(buffer, transmit.level, occasion.grant),
            Kind::Probe => self.write_probe(calls, buffer, occasion),
            Kind::Connect | Kind::Close => self.write_handshake(transmit.kind, buffer, occasion),
            kind => self.write_normal::<true, D>(calls, kind, buffer, occasion, source),
        }
    }

    /// Only the `FIRST` of a run of datagrams looks for an `ACK`, a grant or a probe that is due.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn write_normal<const FIRST: bool, D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        kind: Kind,
        buffer: &mut [u8],
        occasion @ Occasion { settings, now, grant, .. }: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        let mut writer = self.lifecycle.writer(buffer);
        self.lifecycle.write_confirm(&mut writer);
        let owed = if FIRST { self.received.owed() } else { AckOwed::Nothing };
        let mut is_probe = FIRST && self.liveness.take_probe();
        let has_grant = FIRST && self.granting.has_news();
        if has_grant {
            is_probe |= self.granting.needs_ping(owed > AckOwed::Nothing, self.received.largest());
        }
        if owed > AckOwed::Nothing || has_grant || (is_probe && self.received.has_any()) {
            self.write_ack(&mut writer, grant.credit, now);
        }
        let mut has_ping = is_probe && writer.push(&self.ping(calls, settings, now));

        let with_data = matches!(kind, Kind::Data | Kind::AskWithData);
        let mut has_demand = false;
        if matches!(kind, Kind::Ask | Kind::AskWithData)
            || (with_data && self.is_scheduled() && self.asking.may_be_due(calls, &self.sent))
        {
            self.make_room_in_log(calls, settings, now);
            // By value, so that the writer of the usual datagram can stay in registers.
            (writer, has_demand) = self.write_demand(calls, writer, with_data, occasion);
        }

        let frames_start = self.sent.frames().tail();
        let mut packed = Packed::default();
        if with_data {
            packed =
                calls.pack(&mut writer, kind == Kind::Data, self.sent.frames(), settings, source);
        }
        let frames_end = self.sent.frames().tail();
        let frame_count = (frames_end - frames_start) as u16;
        if frame_count == 0 && !(has_ping || has_demand) {
            if owed == AckOwed::Nothing && !has_grant {
                return 0;
            }
            // Replies sent without `ACK_NOW` rely on the peer's probe timer for repair. A bare ACK
            // stops that timer, so add a PING, whose own acknowledgement shows what is missing.
            has_ping =
                self.sent.relies_on_peer_timer() && writer.push(&self.ping(calls, settings, now));
            if !has_ping {
                return writer.finish(&self.header(Flags::NONE));
            }
        }
        let has_more = calls.has_data();
        if has_more && settings.pack {
            pad_if_full(&mut writer);
        }

        let window = (self.sent.bytes_in_flight(), self.controller.window());
        let credit = (self.sent.data_packets_in_flight(), self.sent.credit());
        let ack_eliciting =
            has_ping || has_demand || has_more || needs_ack_now((owed, packed), window, credit);
        let flags = if ack_eliciting { Flags::TRACKED | Flags::ACK_NOW } else { Flags::TRACKED };
        let len = writer.finish(&self.header(flags));
        self.sent.record(SentPacket {
            sent_at: now,
            frames_end,
            frame_count,
            wire_bytes: (len as u32 + WIRE_OVERHEAD) as u16,
            ack_eliciting,
            needs_ack_report: packed.needs_ack_report(),
            written: if FIRST { Written::First } else { Written::Following },
            in_flight: true,
        });
        if ack_eliciting {
            self.liveness.elicited(now);
        }
        if frame_count > 0 {
            self.liveness.message_sent();
            self.tidy.postpone(now);
            self.throttle.book(now, len, self.controller.rate(), has_more);
        }
        len
    }

    /// The `PING` for the next packet, for which it makes room in the log.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn ping(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> Frame<'static> {
        self.make_room_in_log(calls, settings, now);
        Frame::Ping { settled: self.tidy.ping(self.sent.next_number()) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn make_room_in_log(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) {
        if self.sent.is_full() {
            self.lose_oldest(calls, settings, now);
        }
    }

    #[cold]
    fn write_handshake(&mut self, kind: Kind, buffer: &mut [u8], occasion: Occasion<'_>) -> usize {
        let Occasion { settings, now, grant, .. } = occasion;
        self.liveness.take_probe();
        self.liveness.elicited(now);
        match kind {
            Kind::Connect => self.lifecycle.write_connect(buffer, settings, grant, now),
            _ => self.lifecycle.write_close(buffer, self.sent.next_number()),
        }
    }

    /// Refuses, as overloaded, a call that has no slot. No log keeps this answer: the request's
    /// packet must go unacknowledged, so that the request comes again if the answer is lost.
    pub(crate) fn write_overloaded(&self, call: CallRef, buffer: &mut [u8]) -> usize {
        let (direction, label) = (Direction::Reply, Label { status: Status::OVERLOADED, code: 0 });
        self.write_signal(&Frame::Whole(Whole { direction, call, label, bytes: &[] }), buffer)
    }

    /// The packet of fill that may go next, and its message.
    pub(super) fn next_fill(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> Option<(SlotId, Fill)> {
        let levels = settings.rc3?;
        self.cold.harm.as_ref().filter(|harm| harm.allows_fill(now))?;
        let next = calls.peek_fill(&levels, self.fill_payload(), self.cold.fill_credit.into())?;
        self.throttle.is_within_limit(now).then_some(next)
    }

    #[inline(never)]
    fn write_fill<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        buffer: &mut [u8],
        Occasion { settings, now, .. }: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        let Some((id, fill)) = self.next_fill(calls, settings, now) else { return 0 };
        let mut writer = self.lifecycle.writer(buffer);
        calls.write_fill(&mut writer, (id, fill), source);
        let len = writer.finish(&self.header(Flags::at_level(fill.level.get())));
        self.cold.rare.fill_sent += 1;
        self.throttle.book_limit(now, len);
        len
    }

    #[inline(never)]
    fn write_fill_acks(&mut self, buffer: &mut [u8], level: u8, grant: Grant) -> usize {
        let mut writer = self.lifecycle.writer(buffer);
        self.fill_acks.write(&mut writer, level, grant.fill_credit);
        writer.finish(&self.header(Flags::at_level(level)))
    }

    /// How many bytes of a message a packet of fill carries.
    pub(super) fn fill_payload(&self) -> u32 {
        let crc = if self.lifecycle.has_crc() { CRC_LEN } else { 0 };
        let overhead = Header::LEN + Fragment::OVERHEAD + crc;
        (self.lifecycle.max_datagram() - overhead) as u32 / BLOCK * BLOCK
    }
}

/// Pads a datagram that has too little room left for the messages that wait.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn pad_if_full(writer: &mut Writer<'_>) {
    if writer.room() < PAD_BELOW {
        writer.pad();
    }
}

/// Whether the last packet of a turn must bear `ACK_NOW`, if it holds only messages and the `ACK`
/// that was `owed`. So many `bytes` and `packets` are in flight before it.
///
/// A packet of replies that carries the first `ACK` of their requests need not. If it is lost, so is
/// that `ACK`, and the caller's probe timer fires. A call is then two packets. Past half the window
/// or the credit, an `ACK` is needed soon anyway.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn needs_ack_now(
    (owed, packed): (AckOwed, Packed),
    (bytes, window): (u32, u32),
    (packets, credit): (u32, u32),
) -> bool {
    owed != AckOwed::Elicited
        || !packed.has_only_whole_replies()
        || (packets > 0 && (bytes >= window / 2 || packets >= credit / 2))
}
