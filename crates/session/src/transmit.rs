//! Choosing the next datagram, and writing it.

use packet_codec::wire::{CRC_LEN, Flags, Frame, Header, Hello, Whole, Writer};
use rtt_clock::Instant;

use crate::congestion::Controller;
use crate::outbox::Queue;
use crate::received::Owed;
use crate::sent::{Packet, WIRE_OVERHEAD};
use crate::session::{Phase, Session};
use crate::settings::Grant;
use crate::slot::SlotId;
use crate::storage::Store;

/// A full datagram with less room than this is padded, so that it can share a GSO batch.
const PAD_BELOW: usize = 128;

/// The longest message that fits in one frame of any datagram, a confirming one included.
pub(crate) const fn whole_limit(max_datagram: usize) -> u32 {
    (max_datagram - Header::LEN - CRC_LEN - Hello::FRAME_LEN - Whole::OVERHEAD) as u32
}

/// Where the host keeps the messages that it has given to [`Session::call`] and [`Session::reply`].
pub trait Payloads {
    /// The message that is being sent from a slot. It must be at least as long as the host said.
    fn message(&self, id: SlotId) -> &[u8];

    /// A part of that message. Parts are mostly asked for in order, so a host can prefetch here.
    #[inline(always)]
    fn part(&self, id: SlotId, range: core::ops::Range<usize>) -> &[u8] {
        &self.message(id)[range]
    }
}

/// What the host has room to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allow {
    /// Only acknowledgements, pings and the handshake.
    Signals,
    /// Messages too, at normal priority.
    Data,
    /// RC3 fill and its acknowledgements too.
    Fill,
}

/// A datagram that a session is ready to [`write`](Session::write).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    kind: Kind,
    level: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Connect,
    Close,
    Signals,
    Data,
    Fill,
    FillAcks,
}

impl Transmit {
    /// Its RC3 level; 0 is normal priority.
    #[inline]
    pub fn level(self) -> u8 {
        self.level
    }

    /// Whether it carries messages, and so counts against a rate limit.
    #[inline]
    pub fn carries_data(self) -> bool {
        matches!(self.kind, Kind::Data | Kind::Fill)
    }
}

impl<S: Store> Session<S> {
    /// The datagram that should go next, if any. Asking commits to nothing.
    #[inline(always)]
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        allow: Allow,
        controller: &mut impl Controller,
    ) -> Option<Transmit> {
        let normal = |kind| Some(Transmit { kind, level: 0 });
        self.pacing.wake_at = Instant::MAX;
        if self.draining {
            self.close_if_drained(now);
        }
        match self.phase {
            Phase::Open | Phase::Confirming => {}
            Phase::Connecting if self.liveness.probe_due => return normal(Kind::Connect),
            Phase::Closing if self.liveness.probe_due => return normal(Kind::Close),
            _ => return None,
        }
        if allow >= Allow::Data && self.outbox.has_work() && self.may_send(now, controller) {
            return normal(Kind::Data);
        }
        if self.received.owed >= Owed::Gap || self.liveness.probe_due {
            return normal(Kind::Signals);
        }
        if allow < Allow::Fill {
            return None;
        }
        if let Some(level) = self.fill.level_to_acknowledge() {
            return Some(Transmit { kind: Kind::FillAcks, level });
        }
        if !self.outbox.holds(Queue::Fill) {
            return None;
        }
        let (_, fill) = self.next_fill(now)?;
        Some(Transmit { kind: Kind::Fill, level: fill.level.get() })
    }

    /// Whether messages wait, so that a host that withheld [`Allow::Data`] should ask again.
    #[inline]
    pub fn has_data(&self) -> bool {
        self.outbox.has_work()
    }

    /// The same for [`Allow::Fill`].
    #[inline]
    pub fn has_fill(&self) -> bool {
        self.outbox.holds(Queue::Fill) | self.fill.level_to_acknowledge().is_some()
    }

    /// Whether so much has arrived that it should be acknowledged before more is read.
    #[inline]
    pub fn should_acknowledge(&self) -> bool {
        self.received.is_backlogged() || self.fill.is_backlogged()
    }

    /// Writes the datagram that [`poll_transmit`](Self::poll_transmit) has just given, and returns
    /// its length. That is zero where the messages that it was for have ended.
    ///
    /// `buffer` is as long as the path allows: the same each time, and at least
    /// [`MIN_DATAGRAM`](crate::MIN_DATAGRAM).
    #[inline(always)]
    pub fn write(
        &mut self,
        transmit: Transmit,
        buffer: &mut [u8],
        now: Instant,
        grant: Grant,
        controller: &impl Controller,
        payloads: &impl Payloads,
    ) -> usize {
        let len = if transmit.kind == Kind::Connect {
            self.write_connect(buffer, now, grant)
        } else {
            let most = buffer.len().min(self.max_datagram);
            let writer = Writer::new(&mut buffer[..most], self.crc);
            match transmit.kind {
                Kind::Fill => self.write_fill(writer, now, payloads),
                Kind::FillAcks => self.write_fill_acks(writer, transmit.level, grant.fill_credit),
                Kind::Close => self.write_close(writer, now),
                kind => self.write_normal(writer, kind, now, grant, controller, payloads),
            }
        };
        if len > 0 {
            self.counters.datagrams_sent += 1;
            self.counters.wire_bytes_sent += len as u64 + u64::from(WIRE_OVERHEAD);
        }
        len
    }

    #[inline(always)]
    fn write_normal(
        &mut self,
        mut writer: Writer<'_>,
        kind: Kind,
        now: Instant,
        grant: Grant,
        controller: &impl Controller,
        payloads: &impl Payloads,
    ) -> usize {
        if self.phase == Phase::Confirming
            && let Some(hello) = self.hello.as_deref()
        {
            writer.push(&Frame::Confirm(*hello));
        }
        let owed = self.received.owed;
        let probing = core::mem::take(&mut self.liveness.probe_due);
        if owed > Owed::Nothing || (probing && self.received.has_any()) {
            self.received.write_ack(&mut writer, now, grant.credit);
        }
        // A bare acknowledgement stops the peer's timer, which our unasked packets relied on.
        let uncovered = self.sent.packets_in_flight > 0 && self.sent.asked_in_flight == 0;
        let mut pinging = probing && self.write_ping(&mut writer, now);

        let first_piece = self.sent.pieces.tail();
        let packed =
            if kind == Kind::Data { self.pack(&mut writer, payloads) } else { Default::default() };
        let piece_count = (self.sent.pieces.tail() - first_piece) as u16;
        if piece_count == 0 && !pinging {
            if owed == Owed::Nothing {
                return 0;
            }
            pinging = uncovered && self.write_ping(&mut writer, now);
            if !pinging {
                return writer.finish(&self.header(Flags::NONE));
            }
        }
        let more = self.outbox.has_work();
        if more && self.settings.pack && writer.room() < PAD_BELOW {
            writer.pad();
        }

        // Replies that carry the acknowledgement of their requests need no answer of their own: if
        // they are lost, so is that, and the caller's timer notices. So a call is two packets.
        let covered = owed == Owed::Asked
            && packed.only_whole_replies()
            && !(pinging || more)
            && self.sent.bytes_in_flight < controller.window() / 2
            && self.sent.packets_in_flight < self.sent.credit / 2;
        let flags = if covered { Flags::TRACKED } else { Flags::TRACKED | Flags::ACK_NOW };
        let len = writer.finish(&self.header(flags));
        self.sent.record(Packet {
            sent_at: now,
            pieces_end: self.sent.pieces.tail(),
            piece_count,
            wire_bytes: (len as u32 + WIRE_OVERHEAD) as u16,
            asked: !covered,
            matters: packed.matters(),
            settled: false,
        });
        if !covered {
            self.liveness.asked_at = now;
        }
        if piece_count > 0 {
            self.liveness.active(now);
            self.book(now, len, controller);
        }
        len
    }

    #[cold]
    fn write_ping(&mut self, writer: &mut Writer<'_>, now: Instant) -> bool {
        if self.sent.packets.is_full() {
            self.lose_oldest(now);
        }
        self.liveness.last_ping = self.sent.next_number();
        writer.push(&Frame::Ping { settled: self.liveness.settled })
    }
}
