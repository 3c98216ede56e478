//! The ends of a stream's calls, and the end of the stream.

use packet_codec::wire::{Headers, Label, Status};

use super::has_trailers;
use crate::calls::SlotId;
use crate::handshake::CloseReason;
use crate::hub::budget::Pool;
use crate::hub::error::{Cause, Failure};
use crate::hub::host::Host;
use crate::hub::ids::{SessionId, StreamId};
use crate::hub::message::Message;
use crate::hub::sessions::{Handler, Sessions, StreamEvent};
use crate::hub::streams::{End, Purpose, Side, Stream};

impl<H: Host> Sessions<H> {
    /// A call that the hub made for a stream has its reply. Its slot has just been freed.
    #[inline(never)]
    pub(in crate::hub::sessions) fn handle_stream_reply(
        &mut self,
        (session, slot): (SessionId, u16),
        label: Label,
        reply: Message<'_, H::Buffer>,
    ) {
        let calls = &self.table[session].calls;
        let len = calls.slot(SlotId::caller(slot)).map_or(0, |slot| slot.len());
        let (limit, may_have_run) = (calls.max_outgoing(), !label.status.is_refusal());
        let is_too_long = reply.len() > self.settings.max_message as usize;
        self.end_stream_call((session, slot), label.status, || {
            match Cause::of_reply(label, len, limit) {
                _ if is_too_long => {
                    End::Failed { cause: Cause::ReplyTooLarge(limit), may_have_run }
                }
                cause @ (Cause::SessionEnded(_) | Cause::StreamCancelled) => {
                    End::Failed { cause, may_have_run }
                }
                cause => match reply.into_buffer() {
                    Ok(reply) => End::Answered { status: label.status, cause, reply },
                    Err(_) => End::Failed { cause: Cause::ReplyBudget, may_have_run },
                },
            }
        });
    }

    /// Such a call has ended with no reply. Its slot has just been freed.
    pub(in crate::hub::sessions) fn handle_stream_failure(
        &mut self,
        call: (SessionId, u16),
        cause: Cause,
        may_have_run: bool,
    ) {
        // If the session has ended, the stream is about to. Else its peer has broken the protocol,
        // unless the segment never left.
        let may_repeat = !may_have_run || matches!(cause, Cause::SessionEnded(_));
        let status = if may_repeat { Status::CLOSING } else { Status::UNANSWERED };
        self.end_stream_call(call, status, || End::Failed { cause, may_have_run });
    }

    /// `status` is what that means for a segment, and `end` for the call that holds a stream open.
    fn end_stream_call(
        &mut self,
        (session, slot): (SessionId, u16),
        status: Status,
        end: impl FnOnce() -> End<H::Buffer>,
    ) {
        let member = &mut self.table[session];
        let record = member.calls.data_mut(SlotId::caller(slot));
        let sent = (record.method(), record.end_for_stream(&mut self.budgets, &mut member.share));
        self.clear_call(session, slot);
        let (id, purpose) = self.streams.end_call(session, slot);
        if purpose != Purpose::Opening {
            return self.handle_segment_answer((id, purpose), status, sent);
        }
        let stream = &mut self.streams[id];
        match (&mut stream.end, end()) {
            (Some(End::Failed { may_have_run, .. }), End::Failed { may_have_run: known, .. }) => {
                *may_have_run = known;
            }
            (Some(_), _) => {}
            // A paused reader may not get to the end for long, so a writer hears of it apart.
            (None, end) => (stream.end, stream.awaits_room) = (Some(end), true),
        }
        self.visit_soon(id);
    }

    /// The peer's deferred call in a slot is over. Says whether it held a stream open.
    pub(in crate::hub::sessions) fn abandon_stream(
        &mut self,
        session: SessionId,
        slot: u16,
    ) -> bool {
        let id = self.streams.end_accepted(session, slot);
        id.inspect(|&id| self.fail_stream(id, Cause::StreamCancelled)).is_some()
    }

    /// A session is over, and with it the streams that its peer opened. This side's end with their
    /// calls.
    pub(in crate::hub) fn end_accepted_streams(&mut self, session: SessionId, reason: CloseReason) {
        for id in self.streams.ids(Some(session)) {
            if !self.streams[id].is_opener() {
                self.fail_stream(id, Cause::SessionEnded(reason));
            }
        }
    }

    /// Gives the final reply of a stream that has been finished, once the peer has every message. So
    /// the reply cannot overtake one, and a session that has drained has lost none.
    pub(super) fn send_final_reply(&mut self, id: StreamId) {
        let stream = &mut self.streams[id];
        if stream.end.is_none()
            && stream.outbox.is_delivered()
            && let Side::Acceptor { last, .. } = &mut stream.side
            && let Some((label, reply)) = last.take()
        {
            stream.end = Some(End::Finished);
            self.answer_opening(id, label, Message::Owned(reply));
        }
    }

    fn answer_opening(&mut self, id: StreamId, label: Label, reply: Message<'_, H::Buffer>) {
        if let Side::Acceptor { deferred, .. } = &mut self.streams[id].side
            && let Some(deferred) = deferred.take()
        {
            if self.is_awaited(deferred.id) {
                self.streams.end_accepted(id.session, deferred.id.slot);
            }
            self.respond(deferred, label, reply);
        }
    }

    /// Lets go of all that an ended stream has at its peer, or on its way there.
    pub(super) fn stop_sending(&mut self, id: StreamId) {
        let stream = &mut self.streams[id];
        let status = match stream.end {
            Some(End::Failed { cause: Cause::SessionEnded(_), .. }) => Status::STREAM_SHUT_DOWN,
            _ => Status::STREAM_CANCELLED,
        };
        let share = self.table.get_mut(id.session).map(|member| &mut member.share);
        self.budgets.give_back(Pool::RequestsOut, share, stream.outbox.discard());
        self.answer_opening(id, Label { status, code: 0 }, Message::default());
        for slot in self.streams.calls_of(id) {
            self.fail(id.session, slot, Cause::Cancelled, &mut ());
        }
    }

    /// Frees a stream that has ended, and tells the handler how it did.
    pub(super) fn report_end(&mut self, id: StreamId, handler: &mut dyn Handler<H>) {
        let Stream { method, end, inbox, .. } = self.streams.remove(id);
        let failure = |cause, may_have_run, detail| Failure { cause, may_have_run, method, detail };
        let (mut trailers, none) = (Headers::default(), Message::default());
        let result = match &end {
            None | Some(End::Finished) => Ok(none),
            Some(End::Failed { cause, may_have_run }) => Err(failure(*cause, *may_have_run, none)),
            &Some(End::Answered { status, cause, ref reply }) => {
                let parts = match has_trailers(status) {
                    true => Headers::split(reply.as_ref()),
                    false => Some((reply.as_ref(), trailers)),
                };
                match parts.filter(|_| inbox.held() == 0) {
                    None => Err(failure(Cause::BrokenStream, true, none)),
                    Some((body, headers)) => {
                        trailers = headers;
                        match status {
                            Status::OK => Ok(Message::Borrowed(body)),
                            _ => Err(failure(cause, !status.is_refusal(), Message::Borrowed(body))),
                        }
                    }
                }
            }
        };
        handler.on_stream_event(self, id, StreamEvent::Ended { result, trailers });
    }
}
