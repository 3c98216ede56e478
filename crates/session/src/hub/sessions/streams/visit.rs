//! Visiting the streams that have something to do. Only here is the handler told of their events, so
//! a stream never goes away under a callback.

use packet_codec::wire::{Segment, SegmentKind};
use rtt_clock::Instant;

use crate::calls::CallRefusal;
use crate::hub::error::Cause;
use crate::hub::host::Host;
use crate::hub::ids::{SessionId, StreamId};
use crate::hub::message::Message;
use crate::hub::sessions::{Handler, SLICE, Sessions, StreamEvent};
use crate::hub::streams::Piece;

/// The clock is read after this many messages at most. It starts at one, and doubles while they prove
/// quick.
const MOST_UNTIMED: u32 = 64;

/// Says when handlers have kept the hub from the network for a [`SLICE`].
struct Allowance<'a> {
    clock: &'a mut dyn FnMut() -> Option<Instant>,
    until: Instant,
    untimed: u32,
    stride: u32,
}

impl Allowance<'_> {
    #[inline]
    fn count_message(&mut self) {
        if self.untimed > 0 {
            self.untimed -= 1;
        } else if (self.clock)().is_some_and(|now| now >= self.until) {
            self.stride = 0;
        } else {
            self.stride = (2 * self.stride).min(MOST_UNTIMED);
            self.untimed = self.stride - 1;
        }
    }

    #[inline]
    fn is_spent(&self) -> bool {
        self.stride == 0
    }
}

impl<H: Host> Sessions<H> {
    /// Delivers what has come, for up to a [`SLICE`] by `clock`, and sends what has been written.
    pub(in crate::hub) fn visit_streams(
        &mut self,
        clock: &mut dyn FnMut() -> Option<Instant>,
        handler: &mut dyn Handler<H>,
    ) {
        self.streams.fire_timers(self.now);
        let started = clock().unwrap_or(self.now);
        let allowance = &mut Allowance { clock, until: started + SLICE, untimed: 0, stride: 1 };
        // The second pass sends what callbacks have written to other streams than their own.
        for _ in 0..2 {
            for _ in 0..self.streams.due_len() {
                let Some(id) = self.streams.pop_due() else { return };
                self.visit(id, allowance, handler);
                if allowance.is_spent() {
                    return self.stopwatch.charge(started, (allowance.clock)().unwrap_or(started));
                }
            }
        }
    }

    /// Tells of the ends of a session's streams, before the handler hears of the session's.
    pub(in crate::hub) fn report_streams_of(
        &mut self,
        session: SessionId,
        handler: &mut dyn Handler<H>,
    ) {
        let allowance =
            &mut Allowance { clock: &mut || None, until: Instant::MAX, untimed: 0, stride: 1 };
        for id in self.streams.ids(Some(session)) {
            self.visit(id, allowance, handler);
        }
    }

    fn visit(&mut self, id: StreamId, allowance: &mut Allowance<'_>, handler: &mut dyn Handler<H>) {
        self.deliver(id, allowance, handler);
        let (window, stream) = (self.streams.window(), &mut self.streams[id]);
        stream.owes_credit |= stream.inbox.raise_limit(window);
        let is_over = stream.has_failed() || (stream.end.is_some() && !stream.inbox.has_next());
        if stream.awaits_room && !is_over && self.check_send(id) != Err(CallRefusal::NoRoom) {
            self.streams[id].awaits_room = false;
            handler.on_stream_event(self, id, StreamEvent::Writable);
        }
        self.send_segments(id);
        self.send_final_reply(id);
        if self.streams[id].end.is_some() {
            self.stop_sending(id);
            let stream = &self.streams[id];
            if stream.has_failed() || !stream.is_opener() || !stream.inbox.has_next() {
                self.report_end(id, handler);
            }
        }
    }

    /// Whether the handler is to have a stream's next message now.
    #[inline]
    fn is_reading(&self, id: StreamId) -> bool {
        let stream = &self.streams[id];
        !(stream.is_paused || stream.is_finishing() || stream.has_failed())
    }

    fn deliver(
        &mut self,
        id: StreamId,
        allowance: &mut Allowance<'_>,
        handler: &mut dyn Handler<H>,
    ) {
        // A finished stream still gives credit, or its opener might never stop sending and read.
        while (self.is_reading(id) || self.streams[id].is_finishing())
            && let Some(mut piece) = self.streams[id].inbox.take_next()
        {
            if self.is_reading(id) && !self.deliver_piece(id, &mut piece, allowance, handler) {
                self.streams[id].inbox.put_back(piece);
            } else {
                let bytes = self.streams[id].inbox.consume(&piece);
                self.streams.release_unread(id.session, bytes);
            }
            if allowance.is_spent() {
                return self.visit_soon(id);
            }
        }
    }

    /// Says whether all of it was delivered.
    fn deliver_piece(
        &mut self,
        id: StreamId,
        piece: &mut Piece<H::Buffer>,
        allowance: &mut Allowance<'_>,
        handler: &mut dyn Handler<H>,
    ) -> bool {
        if piece.kind != SegmentKind::Batch {
            let event = match piece.kind {
                SegmentKind::HalfClose => StreamEvent::HalfClosed,
                _ => StreamEvent::Message(Message::Owned(core::mem::take(&mut piece.payload))),
            };
            handler.on_stream_event(self, id, event);
            allowance.count_message();
            return true;
        }
        let batch = piece.payload.as_ref();
        let mut unread = &batch[piece.read..];
        while !unread.is_empty() && self.is_reading(id) && !allowance.is_spent() {
            let Some((message, rest)) = Segment::split_batch(unread) else {
                self.fail_stream(id, Cause::BrokenStream);
                break;
            };
            unread = rest;
            handler.on_stream_event(self, id, StreamEvent::Message(Message::Borrowed(message)));
            allowance.count_message();
        }
        piece.read = batch.len() - unread.len();
        unread.is_empty()
    }
}
