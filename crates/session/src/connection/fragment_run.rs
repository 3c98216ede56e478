//! Consecutive fragments of one long message, sent as a run.
//!
//! Between two packets of a long message almost nothing changes. So the window, the credit and the
//! order of messages are turned once into a number of packets that may go, and each of those is only
//! written and logged. They are the packets that would otherwise be chosen one by one.

use packet_codec::wire::{Flags, Header, Writer};
use rtt_clock::Instant;

use super::Connection;
use super::write::pad_if_full;
use crate::calls::{Calls, Source, Stretch};
use crate::congestion::Controller;
use crate::recovery::{SentLog, SentPacket, Written};
use crate::settings::{Settings, WIRE_OVERHEAD};
use crate::storage::Store;

/// Fewer packets than this would not repay working out a run.
const SHORTEST: usize = 4;

/// A run that is being written.
pub(crate) struct FragmentRun<'a, S: Store, D> {
    stretch: Stretch<'a, S, D>,
    sent: &'a mut SentLog<S>,
    /// The next packet's.
    header: Header,
    max_datagram: usize,
    pads: bool,
    now: Instant,
}

impl<S: Store, D: Default> FragmentRun<'_, S, D> {
    /// Writes the next packet and gives its length, which is zero where the run must end.
    #[inline(always)]
    pub(crate) fn write(&mut self, buffer: &mut [u8], source: &impl Source<D>) -> usize {
        let Some(buffer) = buffer.get_mut(..self.max_datagram) else { return 0 };
        let mut writer = Writer::new(buffer, false);
        let Some(frame) = self.stretch.write_next(&mut writer, source) else { return 0 };
        if self.pads {
            pad_if_full(&mut writer);
        }
        let len = writer.finish(&self.header);
        self.header.number += 1;
        self.sent.frames().push_back(frame);
        let frames_end = self.sent.frames().tail();
        self.sent.record(SentPacket {
            sent_at: self.now,
            frames_end,
            frame_count: 1,
            wire_bytes: (len as u32 + WIRE_OVERHEAD) as u16,
            ack_eliciting: true,
            needs_ack_report: true,
            written: Written::Following,
            in_flight: true,
        });
        len
    }
}

impl<S: Store, C: Controller> Connection<S, C> {
    /// Lends `send` a run, if there is one, with the number of packets that it may write: up to
    /// `most`. A packet of data must have just been sent, and another must be free to follow.
    #[inline(always)]
    pub(crate) fn with_fragment_run<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        (most, settings, now): (usize, &Settings, Instant),
        send: impl FnOnce(FragmentRun<'_, S, D>, usize),
    ) {
        let is_paced = self.controller.rate().is_some() || self.throttle.has_limit();
        if is_paced || !self.is_open() || self.lifecycle.has_crc() {
            return;
        }
        let in_window = self.controller.window().saturating_sub(self.sent.bytes_in_flight());
        let mut most =
            most.min(in_window.div_ceil(self.packet_bytes()) as usize).min(self.sent.room());
        if self.is_scheduled() {
            most = most.min(self.asking.packets_until_due(calls, &self.sent));
        }
        let Some((stretch, lead)) = calls.stretch().filter(|(_, lead)| most.min(*lead) >= SHORTEST)
        else {
            return;
        };
        let (first, bytes) = (self.sent.next_number(), self.sent.bytes_in_flight());
        let header = self.lifecycle.header(Flags::TRACKED | Flags::ACK_NOW, first);
        let (sent, max_datagram) = (&mut self.sent, self.lifecycle.max_datagram());
        send(
            FragmentRun { stretch, sent, header, max_datagram, pads: settings.pack, now },
            most.min(lead),
        );

        // The packet before the run has already restarted the timers, at this same time.
        let count = self.sent.next_number() - first;
        calls.end_stretch(count as usize);
        self.traffic.datagrams_sent += count;
        self.traffic.wire_bytes_sent += u64::from(self.sent.bytes_in_flight() - bytes);
    }
}
