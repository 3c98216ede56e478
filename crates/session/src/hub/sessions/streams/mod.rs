//! What a hub's owner can do with streams. Like calls, these only queue.

mod ending;
mod receiving;
mod replying;
mod sending;
mod visit;

use packet_codec::wire::{Features, Headers, Label, RequestKind, Segment, Status};
use rtt_clock::Nanos;

use super::Sessions;
use crate::calls::{CallRefusal, SlotId};
use crate::handshake::CloseReason;
use crate::hub::budget::Pool;
use crate::hub::error::{Cause, Refused};
use crate::hub::host::Host;
use crate::hub::ids::{SessionId, StreamId};
use crate::hub::message::{Message, joined};
use crate::hub::streams::{End, Side};

impl<H: Host> Sessions<H> {
    /// Opens a stream. Messages can be sent on it at once. It ends in one
    /// [`StreamEvent::Ended`](super::StreamEvent::Ended), and takes one of the session's slots
    /// until then. `timeout` is for all of it, as [`set_timeout`](Self::set_timeout)'s is for a call.
    ///
    /// # Errors
    /// If it cannot start. No event follows.
    pub fn open_stream(
        &mut self,
        session: SessionId,
        method: u16,
        headers: Headers<'_>,
        timeout: Option<Nanos>,
    ) -> Result<StreamId, CallRefusal> {
        if !self.settings.extensions.contains(Features::STREAMS) {
            return Err(CallRefusal::Unsupported);
        } else if !self.streams.may_open() {
            return Err(CallRefusal::NoRoom);
        }
        let number = self.streams.next_number();
        let (request, tag) = (Message::Borrowed(&number.to_le_bytes()[..]), H::Tag::default());
        let call = self
            .call_extended(session, (RequestKind::STREAM, method), (request, headers), tag)
            .map_err(|refused| refused.reason)?;
        self.table[session].calls.data_mut(SlotId::caller(call.slot)).set_for_stream();
        timeout.into_iter().for_each(|timeout| self.set_timeout(call, timeout));
        let side = Side::Opener { is_half_closed: false };
        Ok(self.streams.insert((session, call.slot), (number, method), side))
    }

    /// Whether a stream takes another message now, of any length up to the limit.
    ///
    /// # Errors
    /// `NoRoom` if it will later, and then a [`Writable`](super::StreamEvent::Writable) follows.
    /// `Closing` if it never will.
    #[inline]
    pub fn check_send(&mut self, id: StreamId) -> Result<(), CallRefusal> {
        let stream = self.streams.get_mut(id).filter(|stream| stream.is_sending());
        let (stream, member) =
            stream.zip(self.table.get(id.session)).ok_or(CallRefusal::Closing)?;
        let has_credit = stream.outbox.has_credit();
        if has_credit && self.budgets.has_room(Pool::RequestsOut, &member.share, 0) {
            return Ok(());
        }
        stream.awaits_room = true;
        if has_credit {
            // Nothing tells a stream when others give their part of the budget back.
            self.streams.visit_later(id, self.now);
            self.has_chores = true;
        }
        Err(CallRefusal::NoRoom)
    }

    /// Queues a message. Short ones that wait together share a segment.
    ///
    /// # Errors
    /// As for [`check_send`](Self::check_send), or if the message is over `max_message` less 18
    /// bytes. It is handed back.
    #[inline]
    pub fn send<'a>(
        &mut self,
        id: StreamId,
        message: Message<'a, H::Buffer>,
    ) -> Result<(), Refused<'a, H::Buffer>> {
        if let Err(reason) = self.check_send(id) {
            return Err(Refused { reason, request: message });
        }
        let (stream, member) = (&mut self.streams[id], &mut self.table[id.session]);
        let limit = longest_message(member.calls.max_outgoing());
        if message.len() > limit as usize {
            return Err(Refused { reason: CallRefusal::TooLarge(limit), request: message });
        }
        let before = stream.outbox.held();
        let written = stream.outbox.write(message);
        self.budgets.take(Pool::RequestsOut, &mut member.share, stream.outbox.held() - before);
        stream.awaits_room |= written.is_err();
        if written.is_err() {
            self.streams.visit_later(id, self.now);
        }
        self.visit_soon(id);
        written.map_err(|request| Refused { reason: CallRefusal::NoRoom, request })
    }

    /// The longest message that a stream takes. Until the handshake has ended, the peer may lower it.
    pub fn max_stream_message(&self, id: StreamId) -> usize {
        self.table.get(id.session).map_or(0, |member| longest_message(member.calls.max_outgoing()))
            as usize
    }

    /// The opener says that it sends no more. The acceptor can go on.
    pub fn half_close(&mut self, id: StreamId) {
        if let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.is_sending())
            && let Side::Opener { is_half_closed } = &mut stream.side
        {
            (*is_half_closed, stream.awaits_room) = (true, false);
            stream.outbox.half_close();
            self.visit_soon(id);
        }
    }

    /// The acceptor ends a stream with its final reply, which the opener gets after every message.
    /// The opener's further messages are dropped. Only `OK` and `APPLICATION` take trailers.
    pub fn finish(
        &mut self,
        id: StreamId,
        mut label: Label,
        reply: Message<'_, H::Buffer>,
        trailers: Headers<'_>,
    ) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.is_sending()) else {
            return;
        };
        let Side::Acceptor { last, .. } = &mut stream.side else { return };
        let buffer = match has_trailers(label.status) {
            true => joined(&[&reply, trailers.as_bytes(), &trailers.length_field()]),
            false => reply.into_buffer().ok(),
        };
        if buffer.is_none() {
            label = Label { status: Status::UNANSWERED, code: 0 };
        }
        *last = Some((label, buffer.unwrap_or_default()));
        self.visit_soon(id);
    }

    /// Ends a stream at once, from either side, and tells the peer. Messages that have not been
    /// delivered are dropped.
    pub fn cancel_stream(&mut self, id: StreamId) {
        self.fail_stream(id, Cause::Cancelled);
    }

    /// Ends every stream that is still open, because this side is shutting down. A graceful close
    /// waits for streams as it does for calls, and some never end by themselves.
    pub fn end_streams(&mut self) {
        for id in self.streams.ids(None) {
            if self.streams[id].end.is_none() && !self.streams[id].is_finishing() {
                self.fail_stream(id, Cause::SessionEnded(CloseReason::Closed));
            }
        }
    }

    /// Stops or resumes the delivery of a stream's messages. Its sender runs out of credit meanwhile,
    /// and no other stream or call is held up.
    pub fn set_paused(&mut self, id: StreamId, is_paused: bool) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        if core::mem::replace(&mut stream.is_paused, is_paused) && !is_paused {
            self.visit_soon(id);
        }
    }

    /// How many streams have yet to be reported as ended. A paused one can outlast its session.
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    #[inline]
    fn visit_soon(&mut self, id: StreamId) {
        self.streams.mark_due(id);
        self.has_chores = true;
    }

    /// Ends a stream without a final reply. The first cause stays.
    fn fail_stream(&mut self, id: StreamId, cause: Cause) {
        if let Some(stream) = self.streams.get_mut(id).filter(|stream| !stream.has_failed()) {
            stream.end = Some(End::Failed { cause, may_have_run: true });
            self.visit_soon(id);
        }
    }
}

/// The longest message of a stream, where a request may have `max_message` bytes.
#[inline]
fn longest_message(max_message: u32) -> u32 {
    max_message.saturating_sub((Segment::TRAILER_LEN + Segment::LENGTH_LEN) as u32)
}

fn has_trailers(status: Status) -> bool {
    matches!(status, Status::OK | Status::APPLICATION)
}
