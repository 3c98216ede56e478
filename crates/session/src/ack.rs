//! An acknowledgement arrives: what it settles, and the round trip that it measures.

use packet_codec::wire::{Ack, CallRef, Status};
use rtt_clock::{Nanos, round_trip};

use crate::congestion::{Controller, Feedback, RttSample};
use crate::received::Arrival;
use crate::sent::{Carried, Packet};
use crate::session::Session;
use crate::slot::{Role, SlotId, State};
use crate::storage::Store;

/// Past this, the drift between two hosts' clocks over the time held could pass for queueing.
const LONGEST_USEFUL_HOLD: Nanos = Nanos::from_millis(10);

impl<S: Store> Session<S> {
    /// What [`handle_frame`](Self::handle_frame) does with an acknowledgement. A host may put this
    /// off until it has answered the rest of the datagram.
    #[inline(never)]
    pub fn handle_ack(
        &mut self,
        ack: &Ack<'_>,
        arrival: &Arrival,
        controller: &mut impl Controller,
        released: &mut impl FnMut(u16),
    ) {
        let newest = self.sent.next_number() - 1;
        let behind = (newest as u32).wrapping_sub(ack.largest);
        let Some(largest) = newest.checked_sub(behind.into()) else { return };
        if largest >= self.sent.largest_acked {
            self.sent.credit = u32::from(ack.credit).max(1);
        }
        self.check_false_loss(ack, largest, arrival.now);

        let mut feedback = Feedback { now: arrival.now, ..Feedback::default() };
        for number in self.sent.packets.head()..largest + 1 {
            if self.sent.packets.at(number).settled || !ack.covers(largest - number) {
                continue;
            }
            let packet = self.sent.settle(number);
            feedback.acked_bytes += u32::from(packet.wire_bytes);
            feedback.sent_at = packet.sent_at;
            feedback.limited |= self.pacing.was_limited(number);
            self.loss.acknowledged(&packet, number < self.sent.largest_acked);
            if packet.matters {
                self.deliver_pieces(&packet, released);
            }
            if number == largest {
                feedback.rtt = self.measure(&packet, ack, arrival);
            }
        }
        if feedback.acked_bytes == 0 {
            return;
        }
        self.sent.largest_acked = self.sent.largest_acked.max(largest);
        self.sent.rtt.reset_back_off();
        self.liveness.heard(arrival.now);
        self.conclude(feedback, controller);
        if self.liveness.is_tidy() {
            // The log was only for a keepalive.
            self.sent.packets.shrink();
        }
    }

    /// Looks for losses, and tells the controller what was settled.
    #[inline]
    pub(crate) fn conclude(&mut self, mut feedback: Feedback, controller: &mut impl Controller) {
        self.sent.trim();
        self.detect_losses(&mut feedback);
        if feedback.acked_bytes > 0 || feedback.lost_bytes > 0 {
            feedback.in_flight_bytes = self.sent.bytes_in_flight;
            controller.on_feedback(&feedback);
            if self.settings.rc3.is_some() {
                self.watch_fill(&feedback);
            }
        }
    }

    #[inline]
    fn measure(&mut self, packet: &Packet, ack: &Ack<'_>, arrival: &Arrival) -> Option<RttSample> {
        let elapsed = arrival.at - packet.sent_at;
        let held = Nanos::from_nanos(ack.held_nanos.into());
        if packet.asked {
            // One stall of either host must not slow the timeout for long.
            let cap = self.sent.smoothed_rtt() * 4 + Nanos::from_micros(200);
            self.sent.rtt.update(elapsed.min(cap));
        }
        // Nothing waits that long in a network: this host's clock has stepped.
        if held > LONGEST_USEFUL_HOLD || held >= elapsed || elapsed > self.settings.peer_timeout {
            return None;
        }
        self.loss.network_rtt = elapsed - held;
        let serialisation = self.sent.serialisation(packet.wire_bytes);
        let at_most = round_trip(packet.sent_at + held, arrival.at, serialisation);
        let waited = match ack.waited {
            u16::MAX => Nanos::MAX,
            units => Nanos::from_nanos(u64::from(units) * Ack::WAITED_UNIT_NANOS),
        };
        Some(RttSample { at_most, at_least: at_most - waited - arrival.doubt })
    }

    #[inline]
    fn deliver_pieces(&mut self, packet: &Packet, released: &mut impl FnMut(u16)) {
        for position in packet.pieces() {
            let piece = *self.sent.pieces.at(position);
            let id = piece.id;
            let side = &mut self.sides[id.role as usize];
            let Some(slot) = side.find(CallRef { slot: id.index, number: piece.number }) else {
                continue;
            };
            match (piece.kind, slot.state) {
                (Carried::Whole, State::SendingWhole) if id.role == Role::Callee => {
                    slot.state = State::Free;
                    self.served.replying -= u32::from(slot.label.status != Status::CLOSING);
                    released(id.index);
                }
                (Carried::Part, State::SendingParts)
                    if position >= side.transfers[usize::from(id.index)].first_piece =>
                {
                    side.transfers[usize::from(id.index)].pieces_in_flight -= 1;
                    self.finish_if_delivered(id, released);
                }
                _ => {}
            }
        }
    }

    /// Releases a reply in fragments once the peer has all of it. A request stays until its reply.
    #[inline]
    pub(crate) fn finish_if_delivered(&mut self, id: SlotId, released: &mut impl FnMut(u16)) {
        let transfer = &self.sides[id.role as usize].transfers[usize::from(id.index)];
        if transfer.pieces_in_flight > 0 || !transfer.coverage.is_complete() {
            return;
        }
        match id.role {
            Role::Caller => self.fill_is_over(id),
            Role::Callee => {
                self.end_served(id.index);
                released(id.index);
            }
        }
    }
}
