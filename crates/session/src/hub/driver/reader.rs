//! Taking each frame of a session's datagram to its one handler.

use core::net::IpAddr;

use packet_codec::wire::{Ack, CallRef, Direction, Flags, Fragment, Frame, Frames, Header, Whole};
use rtt_clock::Instant;

use super::flows::Flow;
use crate::calls::Rejection;
use crate::congestion::Controller;
use crate::hub::device::{Advice, Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::inbound::Inbound;
use crate::hub::record::{Record, deadline_after};
use crate::hub::sessions::{Handler, Sessions};
use crate::recovery::Arrival;

/// The session whose datagram is being read. Its flow stays borrowed through the callbacks, which
/// reach only `sessions`.
pub(super) struct Reader<'a, H: Host, C, R> {
    pub(super) id: SessionId,
    pub(super) flow: &'a mut Flow<H, C, R>,
    pub(super) sessions: &'a mut Sessions<H>,
    pub(super) inbound: &'a mut Inbound<H>,
}

impl<H: Host, C: Controller, R> Reader<'_, H, C, R> {
    /// Gives the number of requests, replies and fragments. After an error the packet must go
    /// unacknowledged, so that its frames come again.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn handle_frames(
        &mut self,
        (header, mut frames): (&Header, Frames<'_>),
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<usize, Dropped> {
        handler.prefetch(frames.clone());
        if let Some((ack, rest)) = frames.split_ack() {
            self.handle_ack(&ack, datagram.arrival);
            frames = rest;
        }
        // A lone call needs no loop.
        if let Some((whole, rest)) = frames.split_whole()
            && rest.is_empty()
        {
            self.sessions.active_at = datagram.arrival.now;
            return self.handle_whole(&whole, device, handler).map(|()| 1);
        }
        let context = (datagram.arrival, datagram.to.copied());
        self.again().handle_each_frame((*header, frames), &context, device, handler)
    }

    /// As [`handle_frames`](Self::handle_frames), for a message that is the last or the only frame.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn handle_whole(
        &mut self,
        whole: &Whole<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let result = handle_whole(self.sessions, self.id, whole, device, handler);
        let Err((rejection, call)) = result else { return Ok(()) };
        let mut outcome = Ok(());
        self.again().handle_rejection(call, rejection, &mut outcome, device)?;
        outcome
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn handle_fragment(
        &mut self,
        fragment: &Fragment<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), (Rejection, CallRef)> {
        let can_wait = || self.flow.connection.is_scheduled();
        let result = self.sessions.handle_fragment(self.id, fragment, can_wait, device, handler);
        if matches!(result, Ok(()) | Err(Rejection::Duplicate)) {
            self.flow.connection.handle_fragment(fragment);
        }
        result.map_err(|rejection| (rejection, fragment.call))
    }

    #[inline(never)]
    fn handle_each_frame(
        mut self,
        (header, mut frames): (Header, Frames<'_>),
        context: &(Arrival, Option<IpAddr>),
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<usize, Dropped> {
        let (id, mut messages, mut outcome) = (self.id, 0, Ok(()));
        while !frames.is_empty() {
            let result = if frames.split_whole().is_some() {
                let (mut run, mut count) = (frames, 0);
                let result =
                    handle_wholes(self.sessions, id, &mut run, &mut count, device, handler);
                (frames, messages) = (run, messages + count);
                result
            } else if let Some((fragment, rest)) = frames.split_fragment() {
                (frames, messages) = (rest, messages + 1);
                self.handle_fragment(&fragment, device, handler)
            } else {
                let (rest, result) =
                    self.again().handle_signal((header, frames), *context, device, handler);
                frames = rest;
                result.map(|requests| messages += requests)
            };
            if let Err((rejection, call)) = result {
                self.again().handle_rejection(call, rejection, &mut outcome, device)?;
            }
        }
        if messages > 0 {
            self.sessions.active_at = context.0.now;
        }
        outcome.map(|()| messages)
    }

    /// A copy for a function that is not inlined, so that this one can stay in registers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn again(&mut self) -> Reader<'_, H, C, R> {
        Reader { id: self.id, flow: self.flow, sessions: self.sessions, inbound: self.inbound }
    }

    /// An error ends the datagram. One that is put in `outcome` only keeps it from being
    /// acknowledged.
    #[cold]
    fn handle_rejection(
        self,
        call: CallRef,
        rejection: Rejection,
        outcome: &mut Result<(), Dropped>,
        device: &mut impl Device<Route = R>,
    ) -> Result<(), Dropped> {
        match rejection {
            Rejection::Invalid => return Err(Dropped::Malformed),
            Rejection::Duplicate => {}
            Rejection::Ambiguous => *outcome = Err(Dropped::Replayed),
            Rejection::Held => {
                *outcome = Err(Dropped::Held);
                let Flow { connection, route, sealer, .. } = self.flow;
                let write = |buffer: &mut [u8]| connection.write_signal(&Frame::Hold(call), buffer);
                // Each fragment that still comes draws another.
                let _ = device.send(route, 0, |buffer| sealer.write(buffer, write));
            }
            Rejection::NoRoom => {
                *outcome = Err(Dropped::NoSlot);
                let Flow { connection, route, sealer, .. } = self.flow;
                let write = |buffer: &mut [u8]| connection.write_overloaded(call, buffer);
                let sent = device.send(route, 0, |buffer| sealer.write(buffer, write));
                self.sessions.overloaded += u64::from(sent.is_ok());
            }
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn handle_ack(&mut self, ack: &Ack<'_>, arrival: Arrival) {
        let Sessions { table, budgets, settings, .. } = self.sessions;
        let member = &mut table[self.id];
        let released = &mut |_, record: &mut Record<H>| record.release(budgets, &mut member.share);
        self.flow.connection.handle_ack(&mut member.calls, ack, &arrival, settings, released);
    }

    /// Reads the next frame, which carries no message, of a datagram that came `to` an address.
    /// Gives back the frames that follow, and how many requests it has read with a `DEADLINE`. Its
    /// arguments come by value so that the path of a message need not keep them in memory.
    #[inline(never)]
    fn handle_signal<'f>(
        mut self,
        (header, mut frames): (Header, Frames<'f>),
        (arrival, to): (Arrival, Option<IpAddr>),
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> (Frames<'f>, Result<usize, (Rejection, CallRef)>) {
        let (id, sessions, mut result) = (self.id, &mut *self.sessions, Ok(()));
        let (member, connection) = (&mut sessions.table[id], &mut self.flow.connection);
        match frames.next() {
            Some(Ok(Frame::Ack(ack))) => self.handle_ack(&ack, arrival),
            Some(Ok(Frame::FillAck(ack))) => {
                let (budgets, share) = (&mut sessions.budgets, &mut member.share);
                let released = &mut |_, record: &mut Record<H>| record.release(budgets, share);
                connection.handle_fill_ack(&mut member.calls, &ack, &arrival, released);
            }
            Some(Ok(Frame::Ping { settled })) => {
                // A bypass holds an `ACK` back with the data, and the peer has waited long enough.
                connection.give_up_bypass(arrival.now);
                result = sessions.handle_settled(id, settled, handler);
            }
            Some(Ok(Frame::Cancel(call))) => result = sessions.handle_cancel(id, call, handler),
            Some(Ok(Frame::Close(code))) => {
                connection.handle_close(&mut member.calls, code);
                let (Flow { route, sealer, .. }, shard) = (self.flow, sessions.settings.shard);
                let _ = device.send(route, 0, |buffer| sealer.write_reset(buffer, &header, shard));
            }
            Some(Ok(Frame::Deadline(micros))) => {
                return self.handle_timed(
                    frames,
                    deadline_after(arrival.at, micros),
                    device,
                    handler,
                );
            }
            Some(Ok(Frame::PathChallenge(value))) => {
                let (route, response) = (&mut self.flow.route, Frame::PathResponse(value));
                // The peer is about to know this host by that address. TLS does not cover it, and a
                // copy that was sent to another of the host's could cut the session off.
                if !sessions.settings.is_protected() {
                    device.advise(route, Advice::Source(to));
                }
                let write = |buffer: &mut [u8]| connection.write_signal(&response, buffer);
                let _ = device.send(route, 0, |buffer| self.flow.sealer.write(buffer, write));
                connection.probe_new_path();
            }
            Some(Ok(Frame::Demand(demand)))
                if connection.is_scheduled() && header.flags.contains(Flags::TRACKED) =>
            {
                if connection.handle_demand(&demand, header.number) {
                    self.inbound.handle_demand((id, &mut self.flow.claim), &demand, header.number);
                }
            }
            Some(Ok(Frame::Hold(call))) => member.calls.handle_hold(call),
            Some(Ok(Frame::Resume(call))) => member.calls.handle_resume(call),
            Some(Ok(Frame::Favour(packets))) => member.calls.favour_oldest(packets),
            Some(Ok(Frame::Marks(count))) => connection.handle_marks(count, arrival.now),
            Some(Ok(
                Frame::Confirm(_) | Frame::Unknown(_) | Frame::Demand(_) | Frame::PathResponse(_),
            )) => {}
            _ => result = Err(Rejection::Invalid),
        }
        (frames, result.map(|()| 0).map_err(|rejection| (rejection, CallRef::default())))
    }

    /// Reads the request, or the part of one, that follows a `DEADLINE`. Before any other frame
    /// that means nothing.
    fn handle_timed<'f>(
        self,
        frames: Frames<'f>,
        deadline: Instant,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> (Frames<'f>, Result<usize, (Rejection, CallRef)>) {
        let mut rest = frames.clone();
        let (call, result) = match rest.next() {
            Some(Ok(Frame::Whole(whole))) if whole.direction == Direction::Request => (
                whole.call,
                self.sessions.handle_request(self.id, (&whole, deadline), device, handler),
            ),
            Some(Ok(Frame::Fragment(part))) if part.direction == Direction::Request => (
                part.call,
                self.sessions.handle_timed_fragment(self.id, (&part, deadline), device, handler),
            ),
            _ => return (frames, Ok(0)),
        };
        (rest, result.map(|()| 1).map_err(|rejection| (rejection, call)))
    }
}

/// Reads whole requests and replies, up to the first other frame or the first rejection. It is a
/// function of its own so that the loop over a packed datagram has the registers to itself.
#[inline(never)]
fn handle_wholes<H: Host>(
    sessions: &mut Sessions<H>,
    id: SessionId,
    frames: &mut Frames<'_>,
    messages: &mut usize,
    device: &mut impl Device,
    handler: &mut impl Handler<H>,
) -> Result<(), (Rejection, CallRef)> {
    let (mut unread, mut count) = (frames.clone(), 0);
    let result = loop {
        let Some((whole, rest)) = unread.split_whole() else { break Ok(()) };
        (unread, count) = (rest, count + 1);
        if let Err(rejection) = handle_whole(sessions, id, &whole, device, handler) {
            core::hint::cold_path();
            break Err(rejection);
        }
    };
    (*frames, *messages) = (unread, count);
    result
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn handle_whole<H: Host>(
    sessions: &mut Sessions<H>,
    id: SessionId,
    whole: &Whole<'_>,
    device: &mut impl Device,
    handler: &mut impl Handler<H>,
) -> Result<(), (Rejection, CallRef)> {
    let result = match whole.direction {
        Direction::Request => sessions.handle_request(id, (whole, Instant::MAX), device, handler),
        Direction::Reply => sessions.handle_reply(id, whole, handler),
    };
    result.map_err(|rejection| (rejection, whole.call))
}
