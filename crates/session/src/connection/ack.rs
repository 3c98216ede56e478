//! An acknowledgement arrives: the packets that it reports, and those that it shows to be lost.

use packet_codec::wire::{Ack, FillAck};
use rtt_clock::Instant;

use super::{Connection, Health, HoldOff};
use crate::calls::Calls;
use crate::congestion::{Controller, Feedback};
use crate::recovery::{Arrival, SentPacket, Unpredicted, Written};
use crate::settings::Settings;
use crate::storage::Store;

impl<S: Store, C: Controller> Connection<S, C> {
    /// `released` is told of each callee's slot whose reply the peer now has.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_ack<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        ack: &Ack<'_>,
        arrival: &Arrival,
        settings: &Settings,
        released: &mut impl FnMut(u16, &mut D),
    ) {
        if let Err(why) = self.try_ack_in_bypass(ack, arrival) {
            // Copies, so that a predicted one can stay in registers.
            self.handle_ack_in_log(calls, (&{ *ack }, why), &{ *arrival }, settings, released);
        }
    }

    #[inline(never)]
    fn handle_ack_in_log<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        (ack, why): (&Ack<'_>, Unpredicted),
        arrival: &Arrival,
        settings: &Settings,
        released: &mut impl FnMut(u16, &mut D),
    ) {
        if self.is_bypassed() && !self.handle_unpredicted(why, (ack, arrival), settings) {
            return;
        }
        let Some(largest) = self.sent.extend(ack.largest) else { return };
        let largest_before = self.sent.largest_acked();
        self.sent.set_credit(largest, ack.credit);
        if self.loss.check_spurious(ack, largest, &self.rtt, arrival.now) {
            self.cold.rare.false_losses += 1;
        }

        let mut feedback = Feedback { now: arrival.now, ..Feedback::default() };
        let mut numbers = self.sent.oldest_number()..largest + 1;
        // With no gap among the packets, a run of fragments is taken in one step.
        let takes_runs = (self.health == Health::Well || !self.watch_needs_each_ack())
            && numbers.start > largest_before
            && ack.bitmap.is_empty()
            && ack.covers(largest.saturating_sub(numbers.start));
        while let Some(number) = numbers.next() {
            if !ack.covers(largest - number) {
                continue;
            }
            let Some(packet) = self.sent.remove(number) else { continue };
            feedback.acked_bytes += u32::from(packet.wire_bytes);
            feedback.sent_at = packet.sent_at;
            feedback.limited |= self.throttle.was_limited(number);
            self.loss.note_order(number < largest_before);
            if self.health != Health::Well
                && !matches!(packet.written, Written::InBypass { .. })
                && let Some(trouble) = &mut self.cold.trouble
            {
                trouble.watch.note_acked(number, &packet, arrival.now);
            }
            let mut followers = 0;
            if packet.needs_ack_report {
                // Packet `largest` has a step of its own, in which the round trip is measured.
                let most = if takes_runs { (largest - number).saturating_sub(1) } else { 0 };
                for position in packet.frames() {
                    let frame = *self.sent.frames().at(position);
                    followers = u64::from(frame.followers()).min(most) as u8;
                    calls.frame_acked((frame, followers), released);
                }
            }
            if takes_runs {
                self.sent.drop_run(&packet, followers);
                feedback.acked_bytes += u32::from(followers) * u32::from(packet.wire_bytes);
                numbers.start += u64::from(followers);
            }
            if number == largest && packet.written != (Written::InBypass { is_dated: false }) {
                feedback.rtt = self.rtt.measure(&packet, ack, arrival, settings.peer_timeout);
            }
        }
        if feedback.acked_bytes == 0 {
            return;
        }
        feedback.marked_bytes = u32::from(self.marks.take_unread()) * self.packet_bytes();
        self.sent.note_acked(largest);
        self.rtt.reset_back_off();
        self.liveness.heard(arrival.now);
        self.detect_losses(calls, feedback, settings);
        if let Some(sample) = feedback.rtt {
            self.note_sample(sample.at_least);
        }
        if self.tidy.is_done() {
            // The log was allocated only for a keepalive.
            self.sent.shrink();
        }
    }

    /// Adds the packets that are lost by now to `feedback`, and gives it to the controller.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn detect_losses(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        mut feedback: Feedback,
        settings: &Settings,
    ) {
        self.sent.trim();
        while self.loss.is_oldest_lost(&self.sent, &self.rtt, feedback.now) {
            feedback.limited |= self.throttle.was_limited(self.sent.oldest_number());
            if let Some(packet) = self.lose_oldest(calls, settings, feedback.now) {
                feedback.lost_bytes += u32::from(packet.wire_bytes);
                feedback.sent_at = feedback.sent_at.max(packet.sent_at);
            }
        }
        if feedback.acked_bytes > 0 || feedback.lost_bytes > 0 {
            feedback.in_flight_bytes = self.sent.bytes_in_flight();
            self.controller.on_feedback(&feedback);
            if settings.rc3.is_some()
                && self.cold.harm.as_mut().is_some_and(|harm| harm.judge(&feedback))
            {
                self.cold.rare.fill_back_offs += 1;
            }
        }
        if self.health != Health::Well {
            self.follow_watch(calls, settings, feedback.now);
        }
    }

    /// Declares the oldest packet lost, and queues what it carried again. The log must be trimmed
    /// and not empty. Gives the packet, if its loss may be a sign of congestion.
    #[cold]
    pub(super) fn lose_oldest(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> Option<SentPacket> {
        let number = self.sent.oldest_number();
        let packet = self.sent.remove(number).unwrap_or_default();
        let mut is_requeued = false;
        // Backwards, as each frame goes to the front of its queue.
        for position in packet.frames().rev() {
            is_requeued |= calls.frame_lost(*self.sent.frames().at(position));
        }
        self.sent.trim();
        self.hold_off = HoldOff::AFTER_TROUBLE;
        self.asking.forget();
        self.granting.repeat(self.received.largest());
        self.cold.rare.retransmits += u64::from(is_requeued);
        if self.is_open() && self.tidy.needs_new_ping(number, calls.next_number()) {
            self.liveness.request_probe();
        }
        self.loss.watch(number, packet.sent_at, &self.rtt, now);
        // A lost keepalive is no reason to watch the path, nor is a packet of unknown size.
        if (packet.frame_count == 0 && packet.written != Written::InTrial)
            || matches!(packet.written, Written::InBypass { .. })
        {
            return Some(packet);
        }
        self.trouble().watch.note_lost(number, &packet, settings, now).then_some(packet)
    }

    #[inline(never)]
    pub(crate) fn handle_fill_ack<D: Default>(
        &mut self,
        calls: &mut Calls<S, D>,
        ack: &FillAck,
        arrival: &Arrival,
        released: &mut impl FnMut(u16, &mut D),
    ) {
        let payload = self.fill_payload();
        if let Some(harm) = &mut self.cold.harm {
            harm.fill_acknowledged(ack.len.div_ceil(payload), arrival.at);
        }
        if calls.handle_fill_ack(ack, payload, released) {
            self.cold.fill_credit = ack.credit;
            if ack.credit == 0
                && self.is_scheduled()
                && let Some(harm) = &mut self.cold.harm
            {
                harm.rest(arrival.now);
                self.cold.fill_credit = 1;
            }
        }
    }
}
