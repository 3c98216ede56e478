//! A lone session's datagrams: each frame goes to its one handler, whose result becomes a verdict.

use packet_codec::wire::{
    Ack, CallRef, Direction, Flags, Fragment, Frame, Header, Label, Status, Whole,
};

use super::{Session, Verdict};
use crate::calls::{Rejection, SlotId, Stored};
use crate::congestion::Controller;
use crate::connection::Discard;
use crate::recovery::Arrival;
use crate::storage::Store;

/// A host that limits the callee's slots asks [`Session::needs_new_slot`] before it shows a frame.
fn always(_: u16) -> bool {
    true
}

impl<S: Store> Session<S> {
    /// Starts on a datagram.
    ///
    /// # Errors
    /// If its frames must not be read.
    #[inline]
    pub fn handle_header(&mut self, header: &Header, arrival: &Arrival) -> Result<(), Discard> {
        self.connection.handle_header(&mut self.calls, header, arrival)
    }

    /// Reads one frame. `released` is told of each callee slot whose reply the peer now has.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn handle_frame<'a>(
        &mut self,
        header: &Header,
        frame: &Frame<'a>,
        arrival: &Arrival,
        controller: &mut impl Controller,
        mut released: impl FnMut(u16),
    ) -> Verdict<'a> {
        let (connection, calls) = (&mut self.connection, &mut self.calls);
        let verdict = match *frame {
            _ if header.flags.contains(Flags::CONTROL) => {
                let has_cookie =
                    connection.handle_control(calls, (header, frame), arrival, &self.settings);
                connection.controller_mut().pass_on(controller);
                has_cookie.map(
                    |has_cookie| if has_cookie { Verdict::Challenged } else { Verdict::Nothing },
                )
            }
            Frame::Whole(whole) if whole.direction == Direction::Request => self.request(&whole),
            Frame::Whole(whole) => calls.handle_reply(&whole).map(|_| Verdict::Reply {
                slot: whole.call.slot,
                label: whole.label,
                bytes: whole.bytes,
            }),
            Frame::Fragment(fragment) => self.fragment(&fragment),
            Frame::Ack(ack) => {
                self.handle_ack(&ack, arrival, controller, &mut released);
                Ok(Verdict::Nothing)
            }
            Frame::FillAck(ack) => {
                connection.handle_fill_ack(calls, &ack, arrival, &mut |slot, ()| released(slot));
                Ok(Verdict::Nothing)
            }
            Frame::Ping { settled } => self.ping(settled),
            Frame::Cancel(call) => {
                let abandoned = Verdict::Abandoned { slot: call.slot };
                calls.handle_cancel(call, always).map(|()| abandoned)
            }
            Frame::Close(code) => {
                connection.handle_close(calls, code);
                Ok(Verdict::Goodbye)
            }
            // A lone session offers no extension, so it skips their frames as it does unknown ones.
            Frame::Confirm(_)
            | Frame::Unknown(_)
            | Frame::Demand(_)
            | Frame::Marks(_)
            | Frame::Hold(_)
            | Frame::Resume(_)
            | Frame::Favour(_)
            | Frame::PathChallenge(_)
            | Frame::PathResponse(_)
            | Frame::Deadline(_) => Ok(Verdict::Nothing),
            _ => Err(Rejection::Invalid),
        };
        verdict.unwrap_or_else(|rejection| match rejection {
            Rejection::Duplicate => Verdict::Nothing,
            _ => Verdict::Invalid,
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn request<'a>(&mut self, request: &Whole<'a>) -> Result<Verdict<'a>, Rejection> {
        let (slot, method, bytes) = (request.call.slot, request.label.code, request.bytes);
        Ok(match self.calls.handle_request(request, always)? {
            Some(status) => self.refuse(slot, status),
            None => Verdict::Request { slot, method, bytes },
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fragment<'a>(&mut self, fragment: &Fragment<'a>) -> Result<Verdict<'a>, Rejection> {
        let id = SlotId::receiving(fragment);
        if !self.calls.is_receiving(fragment) {
            return Ok(match self.calls.announce(fragment, always)? {
                Some(status) => self.refuse(id.index, status),
                None => Verdict::Announced { id, len: fragment.total },
            });
        }
        let is_complete = self.place(fragment)? == Stored::Complete;
        let Fragment { offset, bytes, label, .. } = *fragment;
        Ok(Verdict::Store { id, offset, bytes, completes: is_complete.then_some(label) })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn place(&mut self, fragment: &Fragment<'_>) -> Result<Stored, Rejection> {
        let stored = self.calls.place(fragment).map(|(stored, ())| stored);
        if matches!(stored, Ok(_) | Err(Rejection::Duplicate)) {
            self.connection.handle_fragment(fragment);
        }
        stored
    }

    fn ping<'a>(&mut self, settled: u64) -> Result<Verdict<'a>, Rejection> {
        let calls = &mut self.calls;
        if !calls.handle_settled(settled)? {
            return Ok(Verdict::Nothing);
        }
        calls.forget_served();
        Ok(Verdict::Settled)
    }

    #[cold]
    fn refuse<'a>(&mut self, slot: u16, status: Status) -> Verdict<'a> {
        self.reply(slot, Label { status, code: 0 }, 0);
        Verdict::Abandoned { slot }
    }

    /// What [`handle_frame`](Self::handle_frame) does with an acknowledgement. A host may put this
    /// off until it has answered the rest of the datagram.
    #[inline]
    pub fn handle_ack(
        &mut self,
        ack: &Ack<'_>,
        arrival: &Arrival,
        controller: &mut impl Controller,
        released: &mut impl FnMut(u16),
    ) {
        let released = &mut |slot, (): &mut ()| released(slot);
        self.connection.handle_ack(&mut self.calls, ack, arrival, &self.settings, released);
        self.connection.controller_mut().pass_on(controller);
    }

    /// Ends a datagram whose frames were all acted on, so that it is acknowledged. Skipping this
    /// makes the peer send them again, which is always safe.
    #[inline]
    pub fn handle_end(&mut self, header: &Header, arrival: &Arrival) {
        self.connection.handle_end(header, arrival);
    }

    /// Agrees to take the message of a [`Verdict::Announced`]. Feed the same frame again after.
    ///
    /// Says whether it can be taken: not if it is over this side's limit.
    pub fn admit(&mut self, id: SlotId) -> bool {
        self.calls.admit(id)
    }

    /// Whether a request or a cancellation of this call would make the callee's table grow.
    pub fn needs_new_slot(&self, call: CallRef) -> bool {
        self.calls.needs_new_slot(call)
    }

    /// Refuses a call for whose slot the host has no room, in place of showing the session its
    /// frame. It writes the answer, as [`write`](Self::write) would, and gives its length.
    ///
    /// Nothing keeps that answer, so skip [`handle_end`](Self::handle_end): if it is lost, the
    /// request then comes again.
    pub fn turn_away(&mut self, call: CallRef, buffer: &mut [u8]) -> usize {
        self.forbid(call);
        self.connection.write_overloaded(call, buffer)
    }

    /// Makes sure that a call which has no slot never runs. That is all that its cancellation needs.
    pub fn forbid(&mut self, call: CallRef) {
        self.calls.forbid(call);
    }

    /// Reads a request that is the newest yet, in a slot with nothing to end. `true` stands for
    /// [`Verdict::Request`]. With `false` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_request(&mut self, request: &Whole<'_>) -> bool {
        self.calls.is_routine_request(request) && self.request(request).is_ok()
    }

    /// Reads the reply to a request that went whole. `true` stands for [`Verdict::Reply`]. With
    /// `false` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_reply(&mut self, reply: &Whole<'_>) -> bool {
        self.calls.is_routine_reply(reply) && self.calls.handle_reply(reply).is_ok()
    }

    /// Reads a fragment that neither begins nor ends a message, and gives the slot to store it in.
    /// With `None` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_fragment(&mut self, part: &Fragment<'_>) -> Option<SlotId> {
        (self.calls.is_routine_fragment(part) && self.place(part).is_ok())
            .then(|| SlotId::receiving(part))
    }
}
