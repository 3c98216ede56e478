//! A connection's part in scheduling: asking its peer for credit, and passing on the hub's grants.

use packet_codec::wire::{Ack, BLOCK, Demand, Frame, Writer};
use rtt_clock::{Instant, Nanos};

use super::{Connection, Occasion};
use crate::calls::Calls;
use crate::congestion::Controller;
use crate::settings::WIRE_OVERHEAD;
use crate::storage::Store;

/// Whole messages may go without a grant if together they are no longer than this. A packet that
/// only asked for one would cost the link about as much.
pub(super) const UNGRANTED_BYTES: u32 = 256;

/// A sender asks for enough credit to cover this much besides the round trip, such as a wait in the
/// receiver's own NIC.
const WINDOW_SLACK: Nanos = Nanos::from_micros(3);

impl<S: Store, C: Controller> Connection<S, C> {
    /// Whether the two ends schedule each other.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_scheduled(&self) -> bool {
        self.sent.is_scheduled()
    }

    /// Whether this session's next packets should be ECN-capable. A lone small call has no use for
    /// marks, and on a socket would pay for the bits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wants_marks(&self, calls: &Calls<S, impl Default>) -> bool {
        let in_flight = match self.is_bypassed() {
            true => self.tally.packets().into(),
            false => self.sent.data_packets_in_flight(),
        };
        self.uses_ecn && (calls.has_fragments() || calls.wholes_queued() > 1 || in_flight > 1)
    }

    /// The size of a full packet on the wire.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn packet_bytes(&self) -> u32 {
        self.lifecycle.max_datagram() as u32 + WIRE_OVERHEAD
    }

    /// The size on the wire of the largest packet that the handshake allows. The peer's may be so
    /// large whatever this side's path carries.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn largest_packet_bytes(&self) -> u32 {
        u32::from(self.cold.ceiling) + WIRE_OVERHEAD
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn unloaded_rtt(&self) -> Nanos {
        self.rtt.unloaded()
    }

    /// The number of the peer's newest packet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn largest_received(&self) -> u64 {
        self.received.largest()
    }

    /// The highest number with which the peer may send data.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn granted(&self) -> u64 {
        self.granting.limit().max(self.received.largest())
    }

    /// Raises that number. So many of the new packets are `favoured`: for the peer's oldest message.
    pub(crate) fn grant(&mut self, limit: u64, favoured: u8) {
        self.granting.grant(limit, favoured, self.received.largest());
    }

    /// How many packets the peer last said that it could use in a round trip.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn peer_window(&self) -> u16 {
        self.granting.peer_window()
    }

    /// Takes in the `DEMAND` of packet `number` unless a later one has overtaken it, and says
    /// whether it did.
    pub(crate) fn handle_demand(&mut self, demand: &Demand, number: u64) -> bool {
        let is_newest = !self.granting.has_later_demand(number, self.received.largest());
        if is_newest {
            self.granting.handle_demand(demand.window, number);
        }
        is_newest
    }

    /// Packet `number` may have queued this long for the hub's own link. That queue is for the hub
    /// to drain, so the `ACK` tells the peer's controller to leave it out.
    pub(crate) fn note_link_wait(&mut self, number: u64, wait: Nanos) {
        self.received.add_wait(number, wait);
    }

    /// While the peer waits its turn for grants, it has no standing credit.
    pub(crate) fn set_peer_queued(&mut self, is_queued: bool) {
        self.granting.set_queued(is_queued);
    }

    /// Whether the whole messages that wait may go in the packet that asks for a grant.
    pub(super) fn may_go_ungranted(&self, calls: &Calls<S, impl Default>) -> bool {
        (1..=UNGRANTED_BYTES).contains(&calls.whole_bytes())
            && self.sent.data_packets_in_flight() == 0
    }

    /// Writes an `ACK`, and the frames that belong with one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn write_ack(&mut self, writer: &mut Writer<'_>, mut credit: u16, now: Instant) {
        if let Some(count) = self.marks.take_report() {
            writer.push(&Frame::Marks(count));
        }
        if self.is_scheduled() {
            if self.granting.has_news()
                && let packets @ 1.. = self.granting.take_favoured()
            {
                writer.push(&Frame::Favour(packets));
            }
            credit = self.granting.credit(self.received.largest(), credit);
        }
        self.received.write_ack(writer, now, credit);
    }

    /// Writes a `DEMAND` if the peer needs one, and says whether it did. `with_data` says whether
    /// the packet will itself carry the first of what waits.
    #[inline(never)]
    pub(super) fn write_demand<'w>(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        mut writer: Writer<'w>,
        with_data: bool,
        Occasion { settings, shares_link, .. }: Occasion<'_>,
    ) -> (Writer<'w>, bool) {
        if with_data && writer.room() < Demand::MAX_FRAME_LEN + calls.first_whole_bytes() as usize {
            return (writer, false);
        }
        // Most packets lose a little room to an `ACK`, or to this frame.
        let payload = self.fill_payload() - Ack::OVERHEAD as u32 / BLOCK * BLOCK;
        let mut demand = calls.demand(payload, settings.pack, self.asking.has_run_dry());
        if with_data {
            skip_a_packet(&mut demand);
        }
        let window = self.controller.window().div_ceil(self.packet_bytes());
        // An unpaced sender may be in slow start, and double its window before it says more.
        let growth = if self.controller.rate().is_none() { window } else { window / 4 };
        // Credit that comes while other sessions have the link lies unused, and later makes a queue.
        let rtt = if shares_link { self.rtt.unloaded() } else { self.rtt.smoothed() };
        let path = self.rtt.bytes_in(rtt + rtt / 8 + WINDOW_SLACK);
        let path = path.map_or(u64::MAX, |bytes| bytes / u64::from(self.packet_bytes()));
        let usable = u64::from(window + growth).min(path);
        demand.window = u16::try_from(usable + 2).unwrap_or(u16::MAX);
        demand.sees_queue = self.controller.sees_queue();
        let demand = self.asking.state(demand, &self.sent);
        let is_written = demand.is_some_and(|demand| writer.push(&Frame::Demand(demand)));
        (writer, is_written)
    }
}

fn skip_a_packet(demand: &mut Demand) {
    match &mut demand.runs[0] {
        first if first.messages != 1 => {}
        first if first.packets > 1 => first.packets -= 1,
        first => {
            *first = Default::default();
            demand.runs.rotate_left(1);
        }
    }
}
