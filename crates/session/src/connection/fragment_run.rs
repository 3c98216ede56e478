//! Consecutive fragments of one long message, sent as a run.
//!
//! Between two packets of a long message almost nothing changes. So the window, the credit and the
//! order of messages are turned once into a number of packets that may go. Each of those is only
//! written, and they are logged together afterwards. They are the packets that would otherwise be
//! chosen one by one.

use packet_codec::wire::{BLOCK, Flags, Fragment, Frame, Header, Writer};
use rtt_clock::Instant;

use super::Connection;
use crate::calls::{Calls, Source, Stretch};
use crate::congestion::Controller;
use crate::recovery::{SentPacket, Written};
use crate::settings::{Settings, WIRE_OVERHEAD};
use crate::storage::Store;

/// Fewer packets than this would not repay working out a run.
const SHORTEST: usize = 4;

/// A run that is being written.
pub(crate) struct FragmentRun<'a, S: Store, D> {
    stretch: Stretch<'a, S, D>,
    /// The next packet's header and frame.
    header: Header,
    fragment: Fragment<'static>,
    payload: u32,
    /// The length of each datagram, with under a block of padding.
    len: usize,
}

impl<S: Store, D: Default> FragmentRun<'_, S, D> {
    /// Writes the next packet and gives its length, which is zero if the buffer is too short.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write(&mut self, buffer: &mut [u8], source: &impl Source<D>) -> usize {
        let Some(buffer) = buffer.get_mut(..self.len) else { return 0 };
        let Some(padding) = buffer.last_chunk_mut() else { return 0 };
        *padding = [0; BLOCK as usize];
        let (mut writer, offset) = (Writer::new(buffer, false), self.fragment.offset);
        let bytes = self.stretch.bytes(offset..offset + self.payload, source);
        writer.push(&Frame::Fragment(Fragment { bytes, ..self.fragment }));
        writer.finish(&self.header);
        self.header.number += 1;
        self.fragment.offset += self.payload;
        self.len
    }
}

impl<S: Store, C: Controller> Connection<S, C> {
    /// Whether enough of a message may be left for a run. It is a quick check, which can be wrong.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_have_fragment_run(&self, calls: &Calls<S, impl Default>) -> bool {
        calls.leads_with((SHORTEST * self.lifecycle.max_datagram()) as u32)
    }

    /// Lends `send` a run, if there is one, with the number of packets that it may write: up to
    /// `most`. A packet of data must have just been sent, and another must be free to follow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn with_fragment_run<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        (most, settings, now): (usize, &Settings, Instant),
        send: impl FnOnce(&mut FragmentRun<'_, S, D>, usize),
    ) -> Option<usize> {
        let is_paced = self.controller.rate().is_some() || self.throttle.has_limit();
        if is_paced || !self.is_open() || self.lifecycle.has_crc() {
            return None;
        }
        let in_window = self.controller.window().saturating_sub(self.sent.bytes_in_flight());
        let mut most =
            most.min(in_window.div_ceil(self.packet_bytes()) as usize).min(self.sent.room());
        if self.is_scheduled() {
            most = most.min(self.asking.packets_until_due(calls, &self.sent));
        }
        let (mut stretch, lead) =
            calls.stretch().filter(|(_, lead)| most.min(*lead) >= SHORTEST)?;
        let payload = self.fill_payload();
        let (fragment, in_message) = stretch.plan(payload)?;
        let len = match settings.pack {
            true => self.lifecycle.max_datagram(),
            false => Header::LEN + Fragment::OVERHEAD + payload as usize,
        };
        let header = self.header(Flags::TRACKED | Flags::ACK_NOW);
        let mut run = FragmentRun { stretch, header, fragment, payload, len };
        send(&mut run, most.min(lead).min(in_message as usize).min(u8::MAX.into()));

        // The packet before the run has already restarted the timers, at this same time.
        let count @ 1.. = (run.header.number - header.number) as u8 else { return None };
        let first = run.stretch.advance(fragment.offset, payload, count.into())?;
        let packet = SentPacket {
            sent_at: now,
            frames_end: 0,
            frame_count: 1,
            wire_bytes: (len as u32 + WIRE_OVERHEAD) as u16,
            ack_eliciting: true,
            needs_ack_report: true,
            written: Written::Following,
            in_flight: true,
        };
        self.sent.record_run(packet, first, count);
        calls.end_stretch(count.into());
        self.traffic.datagrams_sent += u64::from(count);
        self.traffic.wire_bytes_sent += u64::from(count) * u64::from(packet.wire_bytes);
        Some(count.into())
    }
}
