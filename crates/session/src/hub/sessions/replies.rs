//! Finding room for the replies that come in fragments, at once or in turn.

use super::{Handler, Sessions};
use crate::calls::{Rejection, SlotId};
use crate::hub::budget::Pool;
use crate::hub::error::Cause;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::message::Buffer;

/// A reply up to this long takes any room that there is, ahead of those that wait for more.
const OVERTAKES: u32 = 64 << 10;

impl<H: Host> Sessions<H> {
    /// Finds room for a reply that has been announced, and says whether it did. If not, the reply
    /// waits where the callee `can_wait`, and else its call fails.
    pub(super) fn admit_reply(
        &mut self,
        (id, slot): (SessionId, u16),
        len: u32,
        can_wait: bool,
        handler: &mut impl Handler<H>,
    ) -> Result<bool, Rejection> {
        let (member, limit) = (&mut self.table[id], self.settings.max_message);
        // A reply shows that the request need not be kept. Its buffer goes first, so that the two
        // never take memory together.
        member.calls.data_mut(SlotId::caller(slot)).release(&mut self.budgets, &mut member.share);
        if len > limit {
            self.fail(id, slot, Cause::ReplyTooLarge(limit), handler);
            return Ok(false);
        }
        let has_room = self.budgets.has_room(Pool::RepliesIn, &member.share, len as usize);
        if can_wait && !(has_room && (self.holding.is_empty() || len <= OVERTAKES)) {
            member.calls.hold(slot);
            self.holding.join(id, &mut member.queued);
            (self.replies_at_last_try, self.has_chores) = (usize::MAX, true);
            return Err(Rejection::Held);
        }
        let is_admitted = has_room
            && self.expect_reply((id, slot), len)
            && self.table[id].calls.admit(SlotId::caller(slot));
        if !is_admitted {
            self.fail(id, slot, Cause::ReplyBudget, handler);
        }
        Ok(is_admitted)
    }

    /// Gives a call's record a buffer for its reply, and says whether there was the memory.
    fn expect_reply(&mut self, (id, slot): (SessionId, u16), len: u32) -> bool {
        let (member, Some(buffer)) = (&mut self.table[id], H::Buffer::with_len(len as usize))
        else {
            return false;
        };
        let record = member.calls.data_mut(SlotId::caller(slot));
        record.expect(buffer, Pool::RepliesIn, &mut self.budgets, &mut member.share);
        true
    }

    /// Whether a reply waits, and room may have come since the last try.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub) fn may_resume_replies(&self) -> bool {
        !self.holding.is_empty() && self.budgets.used(Pool::RepliesIn) < self.replies_at_last_try
    }

    /// Lets the replies that wait go on, as far as there is room. Their sessions take turns.
    #[cold]
    pub(in crate::hub) fn resume_replies(&mut self, handler: &mut impl Handler<H>) {
        let mut passed = 0;
        while let Some(id) = self.holding.front().filter(|_| passed < self.holding.len()) {
            let member = &mut self.table[id];
            let Some((slot, len)) = member.calls.first_held() else {
                self.holding.pop(&mut member.queued);
                continue;
            };
            if !self.budgets.has_room(Pool::RepliesIn, &member.share, len as usize) {
                // One that is receiving nothing keeps its turn, or a long reply would never get one.
                if member.share.of(Pool::RepliesIn) == 0 {
                    break;
                }
                passed += 1;
            } else if self.expect_reply((id, slot), len) {
                let member = &mut self.table[id];
                member.calls.resume(slot);
                self.ready.join(id, &mut member.queued);
            } else {
                self.fail(id, slot, Cause::ReplyBudget, handler);
            }
            self.holding.rotate();
        }
        self.replies_at_last_try = self.budgets.used(Pool::RepliesIn);
    }
}
