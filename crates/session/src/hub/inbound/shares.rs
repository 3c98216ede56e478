//! What is owed outside the order of ranks: to the oldest message, and for parity with the peers
//! that take no grants.

use crate::calls::OLDEST_TURN;
use crate::hub::ranked::Key;

/// A debt is paid in lots of this many bytes, and lapses beyond a few lots.
const LOT: u32 = 3 << 10;
const MOST_OWED: u32 = 8 * LOT;
/// What the oldest message has had by rank counts towards its tenth, up to this many bytes. Else it
/// would have every lull and a tenth of every rush, in which the others can least spare it.
const MOST_LEAD: u32 = 1 << 20;
/// Only a message with more packets than this left builds up a lead.
const LONG_MESSAGE: u32 = 64;

/// All are bytes.
#[derive(Debug, Default)]
pub(super) struct Shares {
    for_age: u32,
    for_parity: u32,
    /// The claim whose oldest message is ahead of its tenth, and by how much.
    leader: Option<Key>,
    lead: u32,
}

impl Shares {
    pub(super) fn for_age(&self) -> Option<u32> {
        (self.for_age >= LOT).then_some(self.for_age)
    }

    pub(super) fn for_parity(&self) -> Option<u32> {
        (self.for_parity >= LOT).then_some(self.for_parity)
    }

    /// The link has carried so many bytes, of any message.
    pub(super) fn note_carried(&mut self, bytes: u32) {
        self.owe_for_age(bytes / u32::from(OLDEST_TURN));
    }

    /// The same for bytes that leave out those granted for age.
    pub(super) fn note_carried_for_others(&mut self, bytes: u32) {
        self.owe_for_age(bytes / u32::from(OLDEST_TURN - 1));
    }

    fn owe_for_age(&mut self, bytes: u32) {
        let paid_ahead = bytes.min(self.lead);
        self.lead -= paid_ahead;
        self.for_age = (self.for_age + (bytes - paid_ahead)).min(MOST_OWED);
    }

    pub(super) fn owe_for_parity(&mut self, bytes: u32) {
        self.for_parity = self.for_parity.saturating_add(bytes).min(MOST_OWED);
    }

    pub(super) fn pay_for_age(&mut self, bytes: u32) {
        self.for_age = self.for_age.saturating_sub(bytes);
    }

    pub(super) fn pay_for_parity(&mut self, bytes: u32) {
        self.for_parity = self.for_parity.saturating_sub(bytes);
    }

    /// The oldest claim has been granted `bytes` by rank, for a message with `packets_left`.
    pub(super) fn note_lead(&mut self, oldest: Key, bytes: u32, packets_left: u32) {
        if packets_left > LONG_MESSAGE {
            (self.leader, self.lead) =
                (Some(oldest), self.lead.saturating_add(bytes).min(MOST_LEAD));
        }
    }

    /// This claim's oldest message has ended.
    pub(super) fn forget_lead(&mut self, claim: Key) {
        if self.leader == Some(claim) {
            (self.leader, self.lead) = (None, 0);
        }
    }
}
