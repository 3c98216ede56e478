//! One peer's claim on the link: what it has asked for, and what it has been granted.

use packet_codec::wire::Demand;

use crate::calls::Rank;
use crate::hub::ids::SessionId;

/// What a peer would use its next packets for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub(super) rank: Rank,
    /// The packets up to the end of that message.
    pub(super) packets: u32,
}

/// Positions are the peer's packet numbers.
pub(super) struct Claim {
    pub(super) session: SessionId,
    demand: Demand,
    /// The packet that brought `demand`.
    stated_at: u64,
    /// The link has been booked for the packets after `paid_from`, up to `paid_to`.
    paid_from: u64,
    paid_to: u64,
    /// The rank at which it has its turn, and how many more packets it may have before the others.
    turn: Wanted,
}

impl Claim {
    pub(super) fn new(session: SessionId) -> Self {
        Self {
            session,
            demand: Demand::default(),
            stated_at: 0,
            paid_from: 0,
            paid_to: 0,
            turn: Wanted { rank: Rank::LAST, packets: 0 },
        }
    }

    /// Takes a demand unless it has been overtaken. Says whether the peer's oldest message changed.
    pub(super) fn restate(&mut self, demand: &Demand, number: u64) -> bool {
        let is_newer = number > self.stated_at;
        let has_new_oldest = is_newer && demand.oldest != self.demand.oldest;
        if is_newer {
            (self.demand, self.stated_at) = (*demand, number);
        }
        has_new_oldest
    }

    /// What the packet after `granted` is wanted for, if anything.
    pub(super) fn wanted(&self, granted: u64) -> Option<Wanted> {
        let mut before = granted.saturating_sub(self.stated_at);
        for run in &self.demand.runs {
            let (each, rank) = (u64::from(run.packets), Rank::from_wire(run.rank));
            match before.checked_sub(each * u64::from(run.messages)) {
                Some(beyond) => before = beyond,
                None => return Some(Wanted { rank, packets: (each - before % each) as u32 }),
            }
        }
        None
    }

    /// How many more packets it can use now. More would lie unused while the link idles, and then
    /// come on top of the others' packets.
    pub(super) fn room(&self, granted: u64, largest: u64) -> u32 {
        u64::from(self.demand.window.max(1)).saturating_sub(granted - largest) as u32
    }

    /// Whether it is in the midst of a turn for what it wants.
    pub(super) fn has_turn(&self, wanted: Wanted) -> bool {
        self.turn.packets > 0 && (wanted.rank == self.turn.rank || self.is_finishing(wanted))
    }

    /// Whether it wants the rest of its turn's message, which has gained rank as it shrank.
    fn is_finishing(&self, wanted: Wanted) -> bool {
        wanted.packets.abs_diff(self.turn.packets) <= self.turn.packets / 4 + 1
    }

    /// Counts packets against its turn, which lasts for one message. Says whether that is over.
    pub(super) fn take_turn(&mut self, wanted: Wanted, packets: u32) -> bool {
        let has_turn = self.has_turn(wanted);
        let left = if has_turn { self.turn.packets.min(wanted.packets) } else { wanted.packets }
            - packets.min(if has_turn { self.turn.packets } else { u32::MAX });
        // A shorter message may come in between, and does not cost the longer one its place.
        if has_turn || self.turn.packets == 0 || wanted.rank > self.turn.rank {
            self.turn = Wanted { rank: wanted.rank, packets: left };
        }
        left == 0
    }

    /// Notes a grant that raises the limit from `granted` to `limit`. Gives how many packets the
    /// link is to be booked for, which includes standing credit that lies between two grants.
    pub(super) fn pay(&mut self, granted: u64, limit: u64, largest: u64) -> u32 {
        if self.paid_to <= largest {
            (self.paid_from, self.paid_to) = (granted, granted);
        }
        (limit - core::mem::replace(&mut self.paid_to, limit)) as u32
    }

    pub(super) fn has_paid_for(&self, number: u64) -> bool {
        self.paid_from < number && number <= self.paid_to
    }

    /// How many of the packets that were paid for are still to come.
    pub(super) fn outstanding(&self, largest: u64) -> u32 {
        self.paid_to.saturating_sub(self.paid_from.max(largest)) as u32
    }
}
