//! Messages that arrive in fragments: admitting them, storing each part, and delivering the whole.

use packet_codec::wire::{Direction, Fragment, RequestKind};
use rtt_clock::Instant;

use super::requests::Arrived;
use super::{Handler, Sessions};
use crate::calls::{Rejection, SlotId, Stored};
use crate::hub::device::Device;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::message::Message;
use crate::hub::record::{Stay, Watcher};

impl<H: Host> Sessions<H> {
    /// `can_wait` says whether the peer would hold a reply back until there is room for it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub) fn handle_fragment(
        &mut self,
        id: SessionId,
        fragment: &Fragment<'_>,
        can_wait: impl FnOnce() -> bool,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        if self.table[id].calls.is_receiving(fragment)
            || self.admit(id, *fragment, can_wait(), handler)?
        {
            self.store(id, fragment, device, handler)?;
        }
        Ok(())
    }

    /// Stores a fragment if it follows on from the last, and does not end its message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub) fn append_fragment(
        &mut self,
        id: SessionId,
        fragment: &Fragment<'_>,
    ) -> Option<()> {
        let member = &mut self.table[id];
        let record = member.calls.append(fragment)?;
        member.progress.add(fragment.bytes.len(), self.now);
        self.active_at = self.now;
        record.store(fragment.offset as usize, fragment.bytes);
        Some(())
    }

    /// A fragment of a request, which a `DEADLINE` has gone before.
    #[inline(never)]
    pub(in crate::hub) fn handle_timed_fragment(
        &mut self,
        id: SessionId,
        (fragment, deadline): (&Fragment<'_>, Instant),
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        if self.table[id].calls.is_receiving(fragment)
            || self.admit(id, *fragment, false, handler)?
        {
            let record = self.table[id].calls.data_mut(SlotId::receiving(fragment));
            record.set_watcher(Watcher::Arriving(Stay::new(self.now, deadline)));
            self.store(id, fragment, device, handler)?;
        }
        Ok(())
    }

    /// Begins the message of the first fragment to arrive, whichever part of it that is. Says
    /// whether the message is to be collected.
    #[inline(never)]
    fn admit(
        &mut self,
        id: SessionId,
        fragment: Fragment<'_>,
        can_wait: bool,
        handler: &mut impl Handler<H>,
    ) -> Result<bool, Rejection> {
        let (member, slot) = (&mut self.table[id], fragment.call.slot);
        if member.calls.is_holding(&fragment) {
            return Err(Rejection::Held);
        }
        let may_grow = |more| self.budgets.take_slots(&mut member.share, slot, more);
        let refusal = member.calls.announce(&fragment, may_grow)?;
        match fragment.direction {
            Direction::Request => {
                let request = (RequestKind::of(fragment.label), fragment.total);
                Ok(self.admit_request((id, slot), request, refusal, handler))
            }
            Direction::Reply => self.admit_reply((id, slot), fragment.total, can_wait, handler),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn store(
        &mut self,
        id: SessionId,
        fragment: &Fragment<'_>,
        device: &mut impl Device,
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
                    let deadline = match record.set_watcher(Watcher::None) {
                        Watcher::Arriving(stay) => stay.deadline(self.now),
                        _ => Instant::MAX,
                    };
                    let (kind, method, body) =
                        (RequestKind::of(label), label.code, Message::Owned(buffer));
                    self.serve(Arrived { call, kind, method, body, deadline }, device, handler);
                }
                Direction::Reply => self.handle_reassembled_reply(call, label, buffer, handler),
            }
        }
        Ok(())
    }
}
