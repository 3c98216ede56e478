//! The hub's bounded resources, and each session's share of them.

use core::ops::Range;

use super::ledger::{Account, Ledger};
use super::message::{Buffer, Message};
use super::settings::HubSettings;

/// A session's first few served slots are its own, so that none is ever shut out.
const OWN_SLOTS: u16 = 4;
/// A shared buffer up to this long is charged to each holder in full. Looking it up in the ledger
/// would be a large part of the cost of sending it.
const CHARGED_IN_FULL: usize = 2 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pool {
    /// Bytes of this side's requests, until they complete.
    RequestsOut,
    /// Bytes of the replies to them, while those arrive.
    RepliesIn,
    /// Bytes of peers' requests, from their first fragment until they are answered.
    RequestsIn,
    /// Bytes of the answers, until they are acknowledged.
    RepliesOut,
    /// Requests that have been deferred and not answered.
    Deferred,
    /// Slots allocated for peers' calls.
    ServedSlots,
}

const POOLS: usize = 6;

/// What one session holds of each pool.
#[derive(Debug)]
pub(super) struct Share {
    amounts: [usize; POOLS],
    /// The session's index, which tells its accounts in the ledger from the others'.
    holder: u32,
}

impl Share {
    pub(super) fn new(holder: u32) -> Self {
        Self { amounts: [0; POOLS], holder }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of(&self, pool: Pool) -> usize {
        self.amounts[pool as usize]
    }

    /// The ledger's accounts for a pool: the whole hub's, and this session's.
    fn accounts(&self, pool: Pool) -> (Account, Account) {
        (pool as u64, (u64::from(self.holder) + 1) << 8 | pool as u64)
    }
}

/// What a buffer has been charged, which must be given back with that buffer.
#[derive(Debug)]
pub(super) struct Charge {
    pool: Pool,
    /// Zero where the memory is shared, and the ledger knows the amount.
    bytes: u32,
    is_shared: bool,
}

impl Charge {
    #[cfg(feature = "alloc")]
    pub(super) fn pool(&self) -> Pool {
        self.pool
    }

    /// Hands the bytes over to an owner that will give them back as a plain amount.
    pub(super) fn take_bytes(&mut self) -> u32 {
        core::mem::take(&mut self.bytes)
    }
}

/// What all sessions hold of each pool. Shared memory counts once here, and once in the share of
/// each session that holds it.
pub(super) struct Budgets<L> {
    used: [usize; POOLS],
    limits: [usize; POOLS],
    ledger: L,
}

impl<L: Ledger> Budgets<L> {
    pub(super) fn new(settings: &HubSettings) -> Self {
        let HubSettings { request_budget: requests, reply_budget: replies, .. } = *settings;
        let (deferred, slots) = (settings.max_deferred, settings.max_served_slots);
        let limits = [requests, replies, requests, replies, deferred, slots];
        Self { used: [0; POOLS], limits, ledger: L::default() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn used(&self, pool: Pool) -> usize {
        self.used[pool as usize]
    }

    /// Whether a session may take `amount` more: only if as much stays free as it then holds. So
    /// however many sessions take all they can, a smaller claim still finds room.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_room(&self, pool: Pool, share: &Share, amount: usize) -> bool {
        self.used(pool) + share.of(pool) + 2 * amount <= self.limits[pool as usize]
    }

    /// The same for a message, of which the hub or the session may hold some already.
    pub(super) fn has_room_for(
        &self,
        pool: Pool,
        share: &Share,
        message: &Message<'_, impl Buffer>,
    ) -> bool {
        if self.has_room(pool, share, message.len()) {
            return true;
        }
        let memory = match message {
            Message::Owned(buffer) if is_in_ledger(buffer) => addresses(buffer),
            _ => return false,
        };
        let (hub, session) = share.accounts(pool);
        let growth = self.ledger.growth(hub, memory.clone()) + self.ledger.growth(session, memory);
        growth == 0 || self.used(pool) + share.of(pool) + growth <= self.limits[pool as usize]
    }

    /// Whether a session's next request could be deferred, and its reply held.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn can_serve(&self, share: &Share) -> bool {
        (self.used(Pool::Deferred) | self.used(Pool::RepliesOut)) == 0
            || (self.has_room(Pool::Deferred, share, 1)
                && self.has_room(Pool::RepliesOut, share, 0))
    }

    /// Takes `more` served slots, up to the slot `last`, if there is room.
    #[cold]
    pub(super) fn take_slots(&mut self, share: &mut Share, last: u16, more: u16) -> bool {
        let has_room = last < OWN_SLOTS || self.has_room(Pool::ServedSlots, share, more.into());
        if has_room {
            self.take(Pool::ServedSlots, share, more.into());
        }
        has_room
    }

    #[inline]
    pub(super) fn take(&mut self, pool: Pool, share: &mut Share, amount: usize) {
        self.used[pool as usize] += amount;
        share.amounts[pool as usize] += amount;
    }

    /// `share` is `None` where the session that took the amount has ended.
    #[inline]
    pub(super) fn give_back(&mut self, pool: Pool, share: Option<&mut Share>, amount: usize) {
        self.used[pool as usize] -= amount;
        if let Some(share) = share {
            share.amounts[pool as usize] -= amount;
        }
    }

    /// Charges a buffer, whether or not there is room.
    #[inline]
    pub(super) fn charge(&mut self, pool: Pool, share: &mut Share, buffer: &impl Buffer) -> Charge {
        if is_in_ledger(buffer) {
            self.hold_shared(pool, share, addresses(buffer));
            return Charge { pool, bytes: 0, is_shared: true };
        }
        self.charge_bytes(pool, share, buffer.as_ref().len())
    }

    /// Charges a plain amount, whose refund does not depend on the buffer.
    #[inline]
    pub(super) fn charge_bytes(&mut self, pool: Pool, share: &mut Share, len: usize) -> Charge {
        self.take(pool, share, len);
        Charge { pool, bytes: len as u32, is_shared: false }
    }

    fn hold_shared(&mut self, pool: Pool, share: &mut Share, memory: Range<usize>) {
        let (hub, session) = share.accounts(pool);
        self.used[pool as usize] += self.ledger.hold(hub, memory.clone());
        share.amounts[pool as usize] += self.ledger.hold(session, memory);
    }

    #[inline]
    pub(super) fn refund(&mut self, charge: &Charge, share: &mut Share, buffer: &impl Buffer) {
        if !charge.is_shared {
            return self.give_back(charge.pool, Some(share), charge.bytes as usize);
        }
        let (hub, session) = share.accounts(charge.pool);
        self.used[charge.pool as usize] -= self.ledger.release(hub, addresses(buffer));
        share.amounts[charge.pool as usize] -= self.ledger.release(session, addresses(buffer));
    }
}

#[inline]
fn is_in_ledger(buffer: &impl Buffer) -> bool {
    buffer.as_ref().len() > CHARGED_IN_FULL && buffer.is_shared()
}

fn addresses(buffer: &impl Buffer) -> Range<usize> {
    let Range { start, end } = buffer.as_ref().as_ptr_range();
    start.addr()..end.addr()
}
