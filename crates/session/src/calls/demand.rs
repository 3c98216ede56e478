//! What waits to be sent, as a receiver or the hub's own scheduler needs to know it.

use packet_codec::wire::{Demand, Run, Whole};

use super::outbox::Queue;
use super::{Calls, OLDEST_TURN, Rank};
use crate::storage::Store;

/// Sessions that have only whole messages take turns of so many packets.
const WHOLE_TURN: u32 = 8;

impl<S: Store, D: Default> Calls<S, D> {
    /// The rank of the message that would go next.
    #[inline]
    pub(crate) fn rank(&self) -> Rank {
        let front = self.outbox.backlog().and_then(|backlog| backlog.front());
        front.filter(|_| !self.outbox.holds_small()).map_or(Rank::WHOLE, |front| front.rank())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_fragments(&self) -> bool {
        self.outbox.holds_fragments()
    }

    /// How many whole messages wait.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn wholes_queued(&self) -> usize {
        self.outbox.small_len()
    }

    /// Whether a message in fragments has gone to the front since the last [`demand`](Self::demand).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_new_front(&self) -> bool {
        self.outbox.has_new_front()
    }

    /// The length of the first whole message's frame, or zero if none waits.
    pub(crate) fn first_whole_bytes(&self) -> u32 {
        let first = self.outbox.front(Queue::Small).and_then(|id| self.slot(id));
        first.map_or(0, |slot| slot.whole_len() + Whole::OVERHEAD as u32)
    }

    /// About how many bytes of frames the whole messages come to, judging by the first.
    pub(crate) fn whole_bytes(&self) -> u32 {
        self.first_whole_bytes().saturating_mul(self.wholes_queued() as u32)
    }

    /// The peer has granted so many packets to the oldest message.
    pub(crate) fn favour_oldest(&mut self, packets: u8) {
        self.outbox.favour_oldest(packets);
    }

    /// What waits, in packets that carry `payload` bytes. It leaves the window for others to set.
    /// A session that `awaits_grants` leaves the oldest message's turns to its peer from now on.
    pub(crate) fn demand(&mut self, payload: u32, pack: bool, awaits_grants: bool) -> Demand {
        self.outbox.set_awaits_grants(awaits_grants);
        self.outbox.note_front();
        let count = self.wholes_queued() as u32;
        // No message is split, so a packet holds a whole number of them.
        let in_a_packet =
            if pack { (payload * count).checked_div(self.whole_bytes()) } else { None };
        let packets = count.div_ceil(in_a_packet.unwrap_or(1).max(1));
        let turns = packets.div_ceil(WHOLE_TURN);
        let wholes = (turns > 0).then(|| Run {
            rank: Rank::WHOLE.get(),
            messages: turns as u16,
            packets: packets.div_ceil(turns),
        });
        let fragmented =
            self.outbox.backlog().into_iter().flat_map(|backlog| backlog.runs(payload));
        let mut demand = Demand::default();
        for (place, run) in demand.runs.iter_mut().zip(wholes.into_iter().chain(fragmented)) {
            *place = run;
        }
        let oldest = self.outbox.front(Queue::Oldest);
        if !awaits_grants
            && oldest.is_some()
            && (wholes.is_some() || oldest != self.outbox.front(Queue::Shortest))
        {
            // The oldest message takes its turns in between.
            demand.runs[0].packets += demand.runs[0].packets / u32::from(OLDEST_TURN - 1);
        }
        let transfer = oldest.and_then(|id| self.sides.get_mut(id)?.outgoing());
        let sent_whole = (self.totals.calls + self.totals.requests) as u16;
        demand.oldest = transfer.map_or(sent_whole, |transfer| transfer.serial() as u16);
        demand
    }
}
