//! A lone session's datagrams: each frame goes to its one handler, whose result becomes a verdict.

use packet_codec::wire::{
    Ack, CallRef, Direction, Flags, Fragment, Frame, Header, Label, Status, Whole,
};

use super::{Session, Verdict};
use crate::calls::{Rejection, SlotId, State, Stored};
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
        self.connection.handle_header(header, arrival)
    }

    /// Reads one frame. `released` is told of each callee slot whose reply the peer now has.
    #[inline(always)]
    pub fn handle_frame<'a>(
        &mut self,
        header: &Header,
        frame: &Frame<'a>,
        arrival: &Arrival,
        controller: &mut impl Controller,
        mut released: impl FnMut(u16),
    ) -> Verdict<'a> {
        let connection = &mut self.connection;
        let verdict = match *frame {
            _ if header.flags.contains(Flags::CONTROL) => connection
                .handle_control((header, frame), arrival, &self.settings, controller)
                .map(|has_cookie| if has_cookie { Verdict::Challenged } else { Verdict::Nothing }),
            Frame::Whole(whole) if whole.direction == Direction::Request => self.request(&whole),
            Frame::Whole(whole) => connection.handle_reply(&whole).map(|_| Verdict::Reply {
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
                connection.handle_fill_ack(&ack, arrival, &mut |slot, ()| released(slot));
                Ok(Verdict::Nothing)
            }
            Frame::Ping { settled } => self.ping(settled),
            Frame::Cancel(call) => {
                let abandoned = Verdict::Abandoned { slot: call.slot };
                connection.handle_cancel(call, always).map(|()| abandoned)
            }
            Frame::Close(code) => {
                connection.handle_close(code);
                Ok(Verdict::Goodbye)
            }
            Frame::Confirm(_) | Frame::Unknown(_) => Ok(Verdict::Nothing),
            _ => Err(Rejection::Invalid),
        };
        verdict.unwrap_or_else(|rejection| match rejection {
            Rejection::Duplicate => Verdict::Nothing,
            _ => Verdict::Invalid,
        })
    }

    #[inline(always)]
    fn request<'a>(&mut self, request: &Whole<'a>) -> Result<Verdict<'a>, Rejection> {
        let (slot, method, bytes) = (request.call.slot, request.label.code, request.bytes);
        Ok(match self.connection.handle_request(request, always)?.refusal {
            Some(status) => self.refuse(slot, status),
            None => Verdict::Request { slot, method, bytes },
        })
    }

    #[inline(always)]
    fn fragment<'a>(&mut self, fragment: &Fragment<'a>) -> Result<Verdict<'a>, Rejection> {
        let id = SlotId::receiving(fragment);
        if !self.connection.calls().is_receiving(fragment) {
            return Ok(match self.connection.announce(fragment, always)? {
                Some(status) => self.refuse(id.index, status),
                None => Verdict::Announced { id, len: fragment.total },
            });
        }
        let is_complete = self.connection.place(fragment)?.0 == Stored::Complete;
        let Fragment { offset, bytes, label, .. } = *fragment;
        Ok(Verdict::Store { id, offset, bytes, completes: is_complete.then_some(label) })
    }

    fn ping<'a>(&mut self, settled: u64) -> Result<Verdict<'a>, Rejection> {
        let calls = self.connection.calls_mut();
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
        self.connection.handle_ack(ack, arrival, &self.settings, controller, released);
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
        self.connection.calls_mut().admit(id)
    }

    /// Whether a request or a cancellation of this call would make the callee's table grow.
    pub fn needs_new_slot(&self, call: CallRef) -> bool {
        self.connection.calls().needs_new_slot(call)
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
        self.connection.calls_mut().forbid(call);
    }

    /// Reads a request that is the newest yet, in a slot with nothing to end. `true` stands for
    /// [`Verdict::Request`]. With `false` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_request(&mut self, request: &Whole<'_>) -> bool {
        self.connection.calls().is_routine_request(request) && self.request(request).is_ok()
    }

    /// Reads the reply to a request that went whole. `true` stands for [`Verdict::Reply`]. With
    /// `false` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_reply(&mut self, reply: &Whole<'_>) -> bool {
        let calls = self.connection.calls_mut();
        let slot = calls.slot(SlotId::caller(reply.call.slot));
        slot.is_some_and(|slot| slot.state() == State::SendingWhole)
            && calls.handle_reply(reply).is_some()
    }

    /// Reads a fragment that neither begins nor ends a message, and gives the slot to store it in.
    /// With `None` nothing has changed.
    #[deprecated = "use `handle_frame`, which takes the same path"]
    #[inline]
    pub fn try_fragment(&mut self, part: &Fragment<'_>) -> Option<SlotId> {
        (self.connection.calls_mut().is_routine_fragment(part)
            && self.connection.place(part).is_ok())
        .then(|| SlotId::receiving(part))
    }
}
