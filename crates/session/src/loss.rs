//! Declaring packets lost, and queueing what they carried again.
//!
//! Only an acknowledgement of a later packet proves a loss. A timeout merely sends a ping to draw
//! one, so a slow peer never causes a retransmission.

use packet_codec::wire::{Ack, CallRef};
use rtt_clock::{Instant, Nanos};

use crate::close::CloseReason;
use crate::congestion::Feedback;
use crate::outbox::Queue;
use crate::sent::{Carried, Packet, WIRE_OVERHEAD};
use crate::session::Session;
use crate::settings::MIN_DATAGRAM;
use crate::slot::State;
use crate::storage::Store;

/// On a path that has never reordered, a packet is lost once this many later ones have arrived.
const PACKET_THRESHOLD: u64 = 3;
/// Enough failed tries in a row that chance cannot explain them, even at 30% loss.
const BLACK_HOLE_TRIES: u32 = 24;

#[derive(Debug)]
pub(crate) struct LossDetector {
    /// When the oldest skipped packet will have been missing for too long.
    pub(crate) deadline: Instant,
    /// The last round trip, without the time that the peer held the packet.
    pub(crate) network_rtt: Nanos,
    reorders: bool,
    /// How late a packet that was given up for lost has proved to be.
    lateness: Nanos,
    /// A lost packet's number and sending time, kept to see whether it turns up after all.
    watched: Option<(u64, Instant)>,
    black_hole: Option<BlackHole>,
}

/// A run of losses with nothing as large getting through.
#[derive(Debug)]
struct BlackHole {
    since: Instant,
    /// When the last try failed.
    last: Instant,
    smallest_wire_bytes: u16,
    /// Packets that were in flight together may have met one fate, and count as one try.
    tries: u32,
}

impl Default for LossDetector {
    fn default() -> Self {
        Self {
            deadline: Instant::MAX,
            network_rtt: Nanos::ZERO,
            reorders: false,
            lateness: Nanos::ZERO,
            watched: None,
            black_hole: None,
        }
    }
}

impl LossDetector {
    #[inline(always)]
    pub(crate) fn acknowledged(&mut self, packet: &Packet, out_of_order: bool) {
        self.reorders |= out_of_order;
        self.black_hole.take_if(|hole| packet.wire_bytes >= hole.smallest_wire_bytes);
    }

    fn patience(&self) -> Nanos {
        self.network_rtt + self.lateness.max(self.network_rtt / 4)
    }
}

impl<S: Store> Session<S> {
    #[inline]
    pub(crate) fn detect_losses(&mut self, feedback: &mut Feedback) {
        self.loss.deadline = Instant::MAX;
        while self.sent.packets.head() < self.sent.largest_acked {
            let number = self.sent.packets.head();
            let due = self.sent.packets.at(number).sent_at + self.loss.patience();
            let overtaken = self.sent.largest_acked - number >= PACKET_THRESHOLD;
            if due > feedback.now && (self.loss.reorders || !overtaken) {
                self.loss.deadline = due;
                return;
            }
            let packet = self.lose_oldest(feedback.now);
            feedback.lost_bytes += u32::from(packet.wire_bytes);
            feedback.sent_at = feedback.sent_at.max(packet.sent_at);
            feedback.limited |= self.pacing.was_limited(number);
        }
    }

    /// The log must be trimmed and not empty.
    #[cold]
    pub(crate) fn lose_oldest(&mut self, now: Instant) -> Packet {
        let number = self.sent.packets.head();
        let packet = self.sent.settle(number);
        let mut requeued = false;
        for position in packet.pieces().rev() {
            let piece = *self.sent.pieces.at(position);
            let side = &mut self.sides[piece.id.role as usize];
            let index = usize::from(piece.id.index);
            let call = CallRef { slot: piece.id.index, number: piece.number };
            let queue = match (piece.kind, side.find(call).map(|slot| (slot.state, slot.len))) {
                (Carried::Whole, Some((State::SendingWhole, _)))
                | (Carried::Cancel, Some((State::Cancelled, _))) => Queue::Small,
                (Carried::Part, Some((State::SendingParts, len)))
                    if position >= side.transfers[index].first_piece =>
                {
                    let transfer = &mut side.transfers[index];
                    transfer.coverage.remove(piece.offset..piece.offset + u32::from(piece.len));
                    transfer.cursor = transfer.cursor.min(piece.offset);
                    transfer.pieces_in_flight -= 1;
                    Queue::for_parts(len)
                }
                _ => continue,
            };
            self.outbox.push_front(queue, piece.id, &mut side.slots[index]);
            requeued = true;
        }
        self.sent.trim();
        self.counters.retransmits += u64::from(requeued);
        // The peer keeps its slots until a ping tells it that their calls are settled.
        self.liveness.probe_due |= number == self.liveness.last_ping
            && self.liveness.settled == self.calls.next_number
            && self.is_open();

        let watch_for = self.loss.patience() * 4 + Nanos::from_millis(1);
        if self.loss.watched.is_none_or(|(_, sent_at)| now - sent_at > watch_for) {
            self.loss.watched = Some((number, packet.sent_at));
            // Lateness fades, or one straggler would slow every later repair.
            self.loss.lateness = self.loss.lateness - self.loss.lateness / 16;
        }
        self.watch_for_black_hole(&packet, now);
        packet
    }

    #[inline]
    pub(crate) fn check_false_loss(&mut self, ack: &Ack<'_>, largest: u64, now: Instant) {
        let turned_up =
            |&mut (number, _): &mut _| number <= largest && ack.covers(largest - number);
        if let Some((_, sent_at)) = self.loss.watched.take_if(turned_up) {
            let late = now - sent_at - self.loss.network_rtt;
            let most = self.sent.smoothed_rtt() * 2 + Nanos::from_micros(200);
            self.loss.lateness = self.loss.lateness.max(late + late / 4).min(most);
            self.loss.reorders = true;
            self.counters.false_losses += 1;
        }
    }

    fn watch_for_black_hole(&mut self, packet: &Packet, now: Instant) {
        if u32::from(packet.wire_bytes) <= MIN_DATAGRAM as u32 + WIRE_OVERHEAD {
            return;
        }
        // A run that nobody has tried to continue says nothing of the path today.
        self.loss.black_hole.take_if(|hole| now - hole.last > self.settings.peer_timeout / 2);
        let fresh = BlackHole { since: now, last: now, smallest_wire_bytes: u16::MAX, tries: 0 };
        let hole = self.loss.black_hole.get_or_insert(fresh);
        hole.smallest_wire_bytes = hole.smallest_wire_bytes.min(packet.wire_bytes);
        if packet.sent_at >= hole.last {
            (hole.tries, hole.last) = (hole.tries.saturating_add(1), now);
        }
        // The count alone would take a spell of full buffers for a black hole.
        if hole.tries >= BLACK_HOLE_TRIES && now - hole.since >= self.settings.peer_timeout {
            let size = u32::from(hole.smallest_wire_bytes) - WIRE_OVERHEAD;
            self.begin_closing(CloseReason::Mtu(size), now);
        }
    }
}
