//! What the endpoint keeps beside each of a session's slots: the payload, and whose it is.

use crate::budget::{Amounts, Budgets, Pool};
use crate::buffer::Buffer;
use crate::message::{Message, Repr};

pub(crate) const INLINE: usize = 90;
const NOT_INLINE: u8 = u8::MAX;

/// Two cache lines, of which a call of up to 48 bytes touches one.
#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Entry {
    /// A caller's tag, or the ticket of a callee's deferred request.
    pub(crate) tag: u64,
    /// Tells a caller's calls in one slot apart.
    pub(crate) serial: u32,
    pub(crate) method: u16,
    pub(crate) owner: Owner,
    inline_len: u8,
    inline: [u8; INLINE],
    pool: Pool,
    charge: u32,
    outside: Message<'static>,
}

/// Who must hear when the slot's call ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Nobody,
    Call,
    /// A call with an entry among the connection's deadlines.
    TimedCall,
    /// A call that the next poll is to cancel.
    CancelledCall,
    Responder,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            tag: 0,
            serial: 0,
            method: 0,
            owner: Owner::Nobody,
            inline_len: 0,
            inline: [0; INLINE],
            pool: Pool::RequestsOut,
            charge: 0,
            outside: Message::default(),
        }
    }
}

impl Entry {
    /// Whether a message of this length is held in the entry itself, outside any budget.
    #[inline(always)]
    pub(crate) fn fits(len: usize) -> bool {
        len <= INLINE
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.inline.get(..self.inline_len.into()).unwrap_or_else(|| &self.outside)
    }

    /// Whether the entry is `owner`'s, and holds nothing that needs clearing.
    #[inline(always)]
    pub(crate) fn is_plain(&self, owner: Owner) -> bool {
        self.owner == owner && self.inline_len != NOT_INLINE
    }

    /// The entry must be clear.
    #[inline(always)]
    pub(crate) fn hold(
        &mut self,
        message: Message<'_>,
        pool: Pool,
        budgets: &mut Budgets,
        share: &mut Amounts,
    ) {
        let (bytes, len) = (&*message, message.len());
        if !Self::fits(len) {
            return self.hold_outside(message, pool, budgets, share);
        }
        // Two overlapping moves beat a call of `memcpy`.
        if (16..=32).contains(&len) {
            self.inline[..16].copy_from_slice(&bytes[..16]);
            self.inline[len - 16..len].copy_from_slice(&bytes[len - 16..]);
        } else {
            self.inline[..len].copy_from_slice(bytes);
        }
        self.inline_len = len as u8;
    }

    /// Makes room for a message that arrives in fragments. The entry must be clear.
    pub(crate) fn expect(
        &mut self,
        len: usize,
        pool: Pool,
        budgets: &mut Budgets,
        share: &mut Amounts,
    ) {
        self.hold_outside(Message(Repr::Held(Buffer::unwritten(len))), pool, budgets, share);
    }

    #[inline(never)]
    fn hold_outside(
        &mut self,
        message: Message<'_>,
        pool: Pool,
        budgets: &mut Budgets,
        share: &mut Amounts,
    ) {
        let cost = message.cost();
        budgets.take(pool, share, cost);
        (self.inline_len, self.pool, self.charge) = (NOT_INLINE, pool, cost as u32);
        self.outside = message.into_owned();
    }

    /// Stores a fragment of the message that the entry [expects](Self::expect).
    #[inline]
    pub(crate) fn store(&mut self, offset: usize, bytes: &[u8]) {
        if let Repr::Held(buffer) = &mut self.outside.0 {
            buffer.write(offset, bytes);
        }
    }

    pub(crate) fn is_arriving_request(&self) -> bool {
        self.inline_len == NOT_INLINE && self.pool == Pool::RequestsIn && !self.outside.is_empty()
    }

    /// Takes the message that has arrived. Its bytes stay charged until the entry is cleared.
    pub(crate) fn take_message(&mut self) -> Message<'static> {
        std::mem::take(&mut self.outside)
    }

    /// Hands the charge for a request that has arrived over to its responder.
    pub(crate) fn take_charge(&mut self) -> u32 {
        self.inline_len = 0;
        std::mem::take(&mut self.charge)
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self, budgets: &mut Budgets, share: &mut Amounts) {
        if self.inline_len == NOT_INLINE {
            self.clear_outside(budgets, share);
        }
    }

    #[inline(never)]
    fn clear_outside(&mut self, budgets: &mut Budgets, share: &mut Amounts) {
        budgets.give_back(self.pool, share, self.take_charge() as usize);
        self.outside = Message::default();
    }
}

/// Lengthens a table to `len`, doubling its room. `Vec`'s own growth starts at four entries.
#[cold]
pub(crate) fn grow(entries: &mut Vec<Entry>, len: usize) {
    entries.reserve_exact(len.next_power_of_two() - entries.len());
    entries.resize_with(len, Entry::default);
}
