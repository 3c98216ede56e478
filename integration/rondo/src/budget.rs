//! The endpoint's bounded resources, and each session's share of them.

use std::ops::{Index, IndexMut};

use crate::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Bytes of this side's requests, until they complete.
    RequestsOut,
    /// Bytes of the replies to them, while those arrive.
    RepliesIn,
    /// Bytes of peers' requests, from their first fragment until they are answered.
    RequestsIn,
    /// Bytes of the answers, until they are acknowledged.
    RepliesOut,
    /// Responders that are out.
    Deferred,
    /// Slots allocated for peers' calls.
    ServedSlots,
}

/// An amount of each pool.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amounts([usize; 6]);

impl Index<Pool> for Amounts {
    type Output = usize;
    #[inline(always)]
    fn index(&self, pool: Pool) -> &usize {
        &self.0[pool as usize]
    }
}

impl IndexMut<Pool> for Amounts {
    #[inline(always)]
    fn index_mut(&mut self, pool: Pool) -> &mut usize {
        &mut self.0[pool as usize]
    }
}

#[derive(Debug)]
pub(crate) struct Budgets {
    pub(crate) used: Amounts,
    limits: Amounts,
}

impl Budgets {
    pub(crate) fn new(config: &Config) -> Self {
        let requests = config.budget(config.request_budget);
        let replies = config.budget(config.reply_budget);
        let limits =
            [requests, replies, requests, replies, config.max_deferred, config.max_served_slots];
        Self { used: Amounts::default(), limits: Amounts(limits) }
    }

    /// Whether a session may take `amount` more: only if as much stays free as it then holds. So
    /// however many sessions take all they can, a smaller claim still finds room.
    #[inline(always)]
    pub(crate) fn has_room(&self, pool: Pool, share: &Amounts, amount: usize) -> bool {
        self.used[pool] + share[pool] + 2 * amount <= self.limits[pool]
    }

    /// Whether a session's next request could be deferred, and its reply held.
    #[inline(always)]
    pub(crate) fn can_serve(&self, share: &Amounts) -> bool {
        (self.used[Pool::Deferred] | self.used[Pool::RepliesOut]) == 0
            || (self.has_room(Pool::Deferred, share, 1)
                && self.has_room(Pool::RepliesOut, share, 0))
    }

    #[inline]
    pub(crate) fn take(&mut self, pool: Pool, share: &mut Amounts, amount: usize) {
        self.used[pool] += amount;
        share[pool] += amount;
    }

    #[inline]
    pub(crate) fn give_back(&mut self, pool: Pool, share: &mut Amounts, amount: usize) {
        self.used[pool] -= amount;
        share[pool] -= amount;
    }
}
