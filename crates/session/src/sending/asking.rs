//! The sender's half of scheduling: when to tell the receiver what waits.

use packet_codec::wire::Demand;

use crate::calls::{Calls, Rank};
use crate::recovery::SentLog;
use crate::storage::Store;

/// A long message's demand is restated at least this often, in packets, to bring the window and
/// the signs of a queue up to date.
const LONGEST_SILENCE: u32 = 64;

/// What the receiver was last told.
#[derive(Debug, Default)]
pub(crate) struct Asking {
    /// The number of the packet that told it.
    stated_at: u64,
    /// Each run's rank, and how many packets after that one it ends.
    ranks: [Rank; 3],
    ends: [u32; 3],
    /// So many packets after it, the demand is to be looked at again.
    refresh_after: u8,
    /// Whether data has since waited for a grant.
    has_run_dry: bool,
}

impl Asking {
    /// Whether the receiver still owes packets that it was asked for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_open<S: Store>(&self, sent: &SentLog<S>) -> bool {
        self.stated_at + u64::from(self.ends[2])
            >= sent.next_number().saturating_add(sent.granted())
    }

    /// Whether the next message outranks what the receiver expects in the next packet.
    #[inline(never)]
    fn is_outranked<S: Store>(&self, calls: &Calls<S, impl Default>, sent: &SentLog<S>) -> bool {
        let place = sent.next_number() - self.stated_at;
        let run = self.ends.iter().position(|&end| place <= end.into());
        run.is_some_and(|run| calls.rank() < self.ranks[run])
    }

    /// Whether the next packet of data should look at the demand. Few do.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_be_due<S: Store>(
        &self,
        calls: &Calls<S, impl Default>,
        sent: &SentLog<S>,
    ) -> bool {
        (calls.has_fragments() || calls.wholes_queued() as u64 > sent.granted())
            && (sent.next_number() - self.stated_at >= self.refresh_after.into()
                || calls.has_new_front()
                || (calls.wholes_queued() > 0 && self.is_outranked(calls, sent)))
    }

    /// How many more packets of one message may go before the demand [may be due](Self::may_be_due).
    pub(crate) fn packets_until_due<S: Store>(
        &self,
        calls: &Calls<S, impl Default>,
        sent: &SentLog<S>,
    ) -> usize {
        let since = sent.next_number() - self.stated_at;
        if calls.has_new_front() {
            0
        } else {
            u64::from(self.refresh_after).saturating_sub(since) as usize
        }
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
            self.is_outranked(calls, sent)
        } else {
            !sent.awaits_ack() || calls.has_new_front()
        }
    }

    /// Whether a session with nothing to send must take back what it has asked for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn must_withdraw<S: Store>(&self, sent: &SentLog<S>) -> bool {
        self.ends[2] > 0 && self.is_open(sent)
    }

    /// Data waits, and the credit is used up.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn note_dry(&mut self) {
        self.has_run_dry = true;
    }

    /// Whether that has happened since the last demand.
    pub(crate) fn has_run_dry(&self) -> bool {
        self.has_run_dry
    }

    /// A packet was lost, which may have held the last demand.
    pub(crate) fn forget(&mut self) {
        *self = Self::default();
    }

    /// Notes the demand for the packets after the next. Gives it back if the receiver needs it.
    pub(crate) fn state<S: Store>(&mut self, demand: Demand, sent: &SentLog<S>) -> Option<Demand> {
        let mut wanted = 0_u32;
        let ends = demand.runs.map(|run| {
            wanted = wanted.saturating_add(run.packets.saturating_mul(run.messages.into()));
            wanted
        });
        let is_needed =
            u64::from(wanted) >= sent.granted().max(1) || self.is_open(sent) || demand.sees_queue;
        // While the credit covers everything, only a new message can change that.
        let silence = if is_needed {
            ends[0].min(wanted / 2).min(u32::from(demand.window) / 4)
        } else {
            wanted
        };
        *self = Self {
            stated_at: sent.next_number(),
            ranks: demand.runs.map(|run| Rank::from_wire(run.rank)),
            ends: if is_needed { ends } else { [0; 3] },
            refresh_after: silence.clamp(1, LONGEST_SILENCE) as u8,
            has_run_dry: false,
        };
        is_needed.then_some(demand)
    }
}
