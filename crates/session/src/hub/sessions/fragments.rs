//! Messages that arrive in fragments: admitting them, storing each part, and delivering the whole.

use packet_codec::wire::{Direction, Fragment};

use super::{Handler, Sessions};
use crate::calls::{Rejection, Stored};
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::message::Message;

impl<H: Host> Sessions<H> {
    /// `can_wait` says whether the peer would hold a reply back until there is room for it.
    #[inline(always)]
    pub(in crate::hub) fn handle_fragment(
        &mut self,
        id: SessionId,
        fragment: &Fragment<'_>,
        can_wait: impl FnOnce() -> bool,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        if self.table[id].calls.is_receiving(fragment) {
            self.store(id, fragment, handler)
        } else {
            self.handle_first_fragment(id, *fragment, can_wait(), handler)
        }
    }

    /// The first of a message's fragments to arrive, whichever part of the message that is.
    #[inline(never)]
    fn handle_first_fragment(
        &mut self,
        id: SessionId,
        fragment: Fragment<'_>,
        can_wait: bool,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let (member, slot) = (&mut self.table[id], fragment.call.slot);
        if member.calls.is_holding(&fragment) {
            return Err(Rejection::Held);
        }
        let may_grow = |more| self.budgets.take_slots(&mut member.share, slot, more);
        let refusal = member.calls.announce(&fragment, may_grow)?;
        let is_admitted = match fragment.direction {
            Direction::Request => self.admit_request((id, slot), fragment.total, refusal, handler),
            Direction::Reply => self.admit_reply((id, slot), fragment.total, can_wait, handler)?,
        };
        if is_admitted { self.store(id, &fragment, handler) } else { Ok(()) }
    }

    #[inline(always)]
    fn store(
        &mut self,
        id: SessionId,
        fragment: &Fragment<'_>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let member = &mut self.table[id];
        let (stored, record) = member.calls.place(fragment)?;
        member.progress.add(fragment.bytes.len(), self.now);
        record.store(fragment.offset as usize, fragment.bytes);
        if stored == Stored::Complete {
            let (call, label, buffer) =
                ((id, fragment.call.slot), fragment.label, record.take_buffer());
            match fragment.direction {
                Direction::Request => {
                    self.run_if_room(call, label.code, Message::Owned(buffer), handler)
                }
                Direction::Reply => self.handle_reassembled_reply(call, label, buffer, handler),
            }
        }
        Ok(())
    }
}
