//! The sender's half of scheduling: when to tell the receiver what waits.

use packet_codec::wire::{Demand, Run};

use crate::calls::{Calls, Rank};
use crate::recovery::SentLog;
use crate::storage::Store;

/// A long message's demand is restated at least this often, in packets, to bring the window and
/// the signs of a queue up to date.
const LONGEST_SILENCE: u64 = 64;

/// What the receiver was last told. Positions are packet numbers.
#[derive(Debug)]
pub(crate) struct Asking {
    /// The last packet that was asked for.
    until: u64,
    /// The packet that is to ask again.
    refresh_at: u64,
    /// The rank of the first message.
    rank: Rank,
}

impl Default for Asking {
    fn default() -> Self {
        Self { until: 0, refresh_at: 0, rank: Rank::LAST }
    }
}

impl Asking {
    /// Whether the receiver still owes packets that it was asked for.
    #[inline(always)]
    fn is_open<S: Store>(&self, sent: &SentLog<S>) -> bool {
        self.until >= sent.next_number().saturating_add(sent.granted())
    }

    /// Whether the receiver has yet to hear of a message that goes before those that it knows of.
    #[inline(always)]
    fn is_outranked<S: Store>(&self, calls: &Calls<S, impl Default>) -> bool {
        calls.has_new_front() || (calls.wholes_queued() > 0 && self.rank > Rank::WHOLE)
    }

    /// Whether the next packet of data should look at the demand. Few do.
    #[inline(always)]
    pub(crate) fn may_be_due<S: Store>(
        &self,
        calls: &Calls<S, impl Default>,
        sent: &SentLog<S>,
    ) -> bool {
        (calls.has_fragments() || calls.wholes_queued() as u64 > sent.granted())
            && (sent.next_number() >= self.refresh_at || self.is_outranked(calls))
    }

    /// Whether a session whose data lacks a grant must ask in a packet of its own. It need not if
    /// the receiver knows, or if an acknowledgement is on its way that may bring credit.
    #[inline]
    pub(crate) fn must_ask<S: Store>(
        &self,
        calls: &Calls<S, impl Default>,
        sent: &SentLog<S>,
    ) -> bool {
        if self.is_open(sent) {
            self.is_outranked(calls)
        } else {
            !sent.awaits_ack() || calls.has_new_front()
        }
    }

    /// Whether a session with nothing to send must take back what it has asked for.
    #[inline(always)]
    pub(crate) fn must_withdraw<S: Store>(&self, sent: &SentLog<S>) -> bool {
        self.until >= sent.next_number() && self.is_open(sent)
    }

    /// A packet was lost, which may have held the last demand.
    pub(crate) fn forget(&mut self) {
        self.refresh_at = 0;
        self.rank = Rank::LAST;
        self.until = 0;
    }

    /// Notes the demand for the packets after the next. Gives it back if the receiver needs it.
    pub(crate) fn state<S: Store>(&mut self, demand: Demand, sent: &SentLog<S>) -> Option<Demand> {
        let packets = |run: &Run| u64::from(run.messages) * u64::from(run.packets);
        let (number, first) = (sent.next_number(), demand.runs[0]);
        let wanted: u64 = demand.runs.iter().map(packets).sum();
        let is_needed = wanted >= sent.granted() || self.is_open(sent);
        let silence = packets(&first).min(wanted / 2).min(u64::from(demand.window) / 2);
        self.refresh_at = number + silence.clamp(1, LONGEST_SILENCE);
        self.rank = if wanted > 0 { Rank::from_wire(first.rank) } else { Rank::LAST };
        if is_needed {
            self.until = number + wanted;
        }
        is_needed.then_some(demand)
    }
}
