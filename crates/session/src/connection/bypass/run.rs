//! Writing the datagrams of one turn in a bypass.

use packet_codec::wire::{Ack, Flags, Frame, Header, Writer};
use rtt_clock::Instant;

use crate::calls::{Calls, Source};
use crate::congestion::Controller;
use crate::connection::grants::UNGRANTED_BYTES;
use crate::connection::write::{needs_ack_now, pad_if_full};
use crate::connection::{Connection, Occasion};
use crate::recovery::AckOwed;
use crate::settings::{MIN_DATAGRAM, WIRE_OVERHEAD};
use crate::storage::Store;

/// The longest datagram that needs no credit: a few short messages, and an `ACK`.
const UNGRANTED_DATAGRAM: usize = Header::LEN + Ack::OVERHEAD + UNGRANTED_BYTES as usize;
const _: () = assert!(UNGRANTED_DATAGRAM <= MIN_DATAGRAM);

/// Whether one message waits, or a few that are short enough together to go without a grant.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn is_one_datagram<S: Store>(calls: &Calls<S, impl Default>) -> bool {
    match calls.wholes_queued() {
        0 => false,
        1 => true,
        _ => calls.whole_bytes() <= UNGRANTED_BYTES,
    }
}

/// The datagrams of one turn, as they are being written.
#[derive(Clone, Copy)]
pub(crate) struct BypassRun {
    /// What the tally will hold once they have been added to it.
    packets: u16,
    bytes: u32,
    most_packets: u16,
    /// The next one's, but for its flags.
    header: Header,
    max_datagram: usize,
    ack_eliciting: bool,
}

impl<S: Store, C: Controller> Connection<S, C> {
    /// Starts on a turn's datagrams, unless the controller has come to want them paced.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_run(
        &mut self,
        calls: &Calls<S, impl Default>,
        now: Instant,
    ) -> Option<BypassRun> {
        if self.tally.has_paused(now) && !self.resume_in_bypass(now) {
            return None;
        }
        let (packets, bytes) = (self.tally.packets(), self.tally.bytes());
        let (most_packets, max_datagram) = match self.tally.credit() {
            0 => (is_one_datagram(calls).into(), UNGRANTED_DATAGRAM),
            credit => (credit.min(Self::MOST_PACKETS), self.lifecycle.max_datagram()),
        };
        let header = self.lifecycle.header(Flags::TRACKED, self.sent.next_number());
        Some(BypassRun { packets, bytes, most_packets, header, max_datagram, ack_eliciting: false })
    }

    /// Tells the controller of a pause in sending, and says whether it still allows the bypass.
    #[inline(never)]
    fn resume_in_bypass(&mut self, now: Instant) -> bool {
        let (rtt, awaits_ack) = (self.rtt.smoothed(), self.tally.probe_at() != Instant::MAX);
        let idle = now - self.tally.sent_at() - rtt;
        if !awaits_ack && idle > rtt {
            self.controller.on_idle(idle);
            self.tally.end_pause(self.controller.window(), now);
        }
        self.controller.rate().is_none()
    }

    /// Whether the window and the peer's credit let another datagram join a run.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_room_in(&self, run: &BypassRun) -> bool {
        run.packets < run.most_packets && run.bytes < self.tally.window()
    }

    /// Whether its datagrams go without a CRC.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_plain_datagrams(&self) -> bool {
        !self.lifecycle.has_crc()
    }

    /// Writes the next datagram of a run, and gives its length. That is zero if the next message
    /// needs the log. Only the `FIRST` looks for an `ACK` that is owed, and can have a CRC. `pack` is the
    /// setting, apart so that a caller can make it a constant.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write_in_run<const FIRST: bool, D: Default>(
        &mut self,
        (calls, run): (&mut Calls<S, D>, &mut BypassRun),
        (buffer, pack): (&mut [u8], bool),
        Occasion { settings, now, grant, .. }: Occasion<'_>,
        source: &impl Source<D>,
    ) -> usize {
        let most = buffer.len().min(run.max_datagram);
        let mut writer = Writer::new(&mut buffer[..most], FIRST && self.lifecycle.has_crc());
        let owed = if FIRST { self.received.owed() } else { AckOwed::Nothing };
        if owed > AckOwed::Nothing {
            let credit = match self.is_scheduled() {
                true => self.granting.credit(self.received.largest(), grant.credit),
                false => grant.credit,
            };
            let Some(ack) = self.received.plain_ack(now, credit) else { return 0 };
            writer.push(&Frame::Ack(ack));
        }
        let packed = calls.pack_unlogged(&mut writer, (run.header.number, pack), settings, source);
        if packed.is_empty() {
            return 0;
        }
        if FIRST {
            self.received.note_ack_sent();
        }
        let has_more = calls.wholes_queued() > 0;
        if pack && has_more {
            pad_if_full(&mut writer);
        }
        let (window, credit) = (self.tally.window(), self.tally.credit().into());
        let ack_now = !FIRST
            || has_more
            || needs_ack_now((owed, packed), (run.bytes, window), (run.packets.into(), credit));
        let flags = if ack_now { Flags::TRACKED | Flags::ACK_NOW } else { Flags::TRACKED };
        let len = writer.finish(&Header { flags, ..run.header });
        (run.packets, run.bytes) = (run.packets + 1, run.bytes + len as u32 + WIRE_OVERHEAD);
        run.header.number += 1;
        run.ack_eliciting |= ack_now;
        len
    }

    /// Counts a run's datagrams as sent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end_run(&mut self, run: BypassRun, now: Instant) {
        let (packets, bytes) = (run.packets - self.tally.packets(), run.bytes - self.tally.bytes());
        if packets > 0 {
            self.tally.add((packets, bytes), run.ack_eliciting, now);
            self.sent.add_unlogged(packets);
            self.traffic.datagrams_sent += u64::from(packets);
            self.traffic.wire_bytes_sent += u64::from(bytes);
            if run.ack_eliciting {
                self.liveness.elicited(now);
            }
        }
    }
}
