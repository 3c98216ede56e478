//! One received datagram: finding its session, and taking each frame to its one handler.

use packet_codec::wire::{
    self, Ack, CallRef, Direction, Flags, Frame, Frames, Header, ParseError, Token, Whole,
};

use super::Hub;
use super::strangers::Stranger;
use crate::calls::Rejection;
use crate::congestion::Controller;
use crate::connection::Discard;
use crate::hub::device::{Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::member::Origin;
use crate::hub::record::Record;
use crate::hub::sessions::{Event, Handler};
use crate::recovery::Arrival;

/// The longest lone datagram whose answer is worth hurrying.
const LONE_DATAGRAM: usize = 192;

/// What a datagram brought.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handled {
    /// How many requests, replies and fragments it carried.
    pub messages: usize,
    /// Whether its session has received so much that [`Hub::poll_transmit`] should acknowledge it
    /// before more is read.
    pub should_transmit: bool,
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Reads a datagram, and calls `handler` back for what it brings. `device` is for the answers
    /// that belong to no session's turn, such as those to strangers.
    ///
    /// # Errors
    /// If the datagram, or a part of it, was dropped. That needs no action but counting.
    #[inline(always)]
    pub fn handle_datagram(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        self.handle_time(datagram.arrival.now);
        let (header, frames) = wire::parse(datagram.payload).map_err(|error| match error {
            ParseError::Crc => Dropped::Crc,
            _ => Dropped::Malformed,
        })?;
        let id = match self.sessions.table.find(header.token) {
            Some(id) if header.version == wire::VERSION => id,
            _ => {
                let (from, to, len) =
                    (*datagram.from, datagram.to.copied(), datagram.payload.len());
                let stranger = Stranger { header, from, to, len };
                match self.handle_stranger(stranger, frames.clone(), device, handler)? {
                    Some(id) => id,
                    None => return Ok(Handled::default()),
                }
            }
        };
        self.handle_header(id, datagram, &header, handler)?;
        if header.flags.contains(Flags::CONTROL) {
            self.handle_control(id, header, frames, datagram.arrival, handler)?;
            return Ok(Handled::default());
        }
        handler.prefetch(frames.clone());
        self.handle_frames(id, datagram, (&header, frames), device, handler)
    }

    #[inline(always)]
    fn handle_header(
        &mut self,
        id: SessionId,
        datagram: &Datagram<'_>,
        header: &Header,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let member = &mut self.sessions.table[id];
        if !member.is_from_peer(datagram.from) {
            return Err(Dropped::WrongAddress);
        }
        member.connection.handle_header(header, &datagram.arrival).map_err(|why| match why {
            Discard::NoCrc => Dropped::Crc,
            Discard::Replayed => Dropped::Replayed,
            Discard::Unexpected => Dropped::UnknownSession,
        })?;
        self.credits.note(&mut member.activity, datagram.arrival.now);
        self.sessions.ready.join(id, &mut member.queued);
        if matches!(member.origin, Origin::Connecting) && member.connection.is_open() {
            self.report_connected(id, handler);
        }
        Ok(())
    }

    #[cold]
    fn report_connected(&mut self, id: SessionId, handler: &mut impl Handler<H>) {
        self.sessions.table[id].origin = Origin::Connected;
        self.sessions.host().log(self.sessions.table[id].peer, Notice::Connected);
        handler.on_event(&mut self.sessions, Event::Connected(id));
    }

    #[inline(always)]
    fn handle_frames(
        &mut self,
        id: SessionId,
        datagram: &Datagram<'_>,
        (header, mut frames): (&Header, Frames<'_>),
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        let (arrival, mut late_ack) = (&datagram.arrival, None);
        if let Some((ack, rest)) = frames.split_ack() {
            // A lone call is answered first, so that the ACK is read while the answer travels.
            if datagram.is_lone && datagram.payload.len() <= LONE_DATAGRAM && !rest.is_empty() {
                late_ack = Some(frames.clone());
            } else {
                self.handle_ack(id, &ack, *arrival);
            }
            frames = rest;
        }
        // A packet is acknowledged only if all its frames were acted on. Else they come again.
        let (mut messages, mut outcome) = (0, Ok(()));
        while !frames.is_empty() {
            let result = if let Some((whole, rest)) = frames.split_whole() {
                if rest.is_empty() {
                    (frames, messages) = (rest, messages + 1);
                    self.handle_whole(id, &whole, handler)
                } else {
                    let (mut run, mut count) = (frames, 0);
                    let result = self.handle_wholes(id, &mut run, &mut count, handler);
                    (frames, messages) = (run, messages + count);
                    result
                }
            } else if let Some((fragment, rest)) = frames.split_fragment() {
                (frames, messages) = (rest, messages + 1);
                let result = self.sessions.handle_fragment(id, &fragment, handler);
                result.map_err(|rejection| (rejection, fragment.call))
            } else {
                let result;
                (frames, result) =
                    self.handle_signal(id, *header, frames, *arrival, device, handler);
                result.map_err(|rejection| (rejection, CallRef::default()))
            };
            if let Err((rejection, call)) = result {
                self.handle_rejection((id, call), rejection, &mut outcome, device)?;
            }
        }
        if messages > 0 {
            self.sessions.active_at = arrival.now;
        }
        let connection = &mut self.sessions.table[id].connection;
        if outcome.is_ok() {
            connection.handle_end(header, arrival);
        }
        let should_transmit = connection.should_acknowledge();
        if let Some((ack, _)) = late_ack.and_then(|frames| frames.split_ack()) {
            self.answer_at_once(id, device);
            self.handle_ack(id, &ack, *arrival);
        }
        outcome.map(|()| Handled { messages, should_transmit })
    }

    /// Reads whole requests and replies, up to the first other frame or the first rejection. It is
    /// a function of its own so that the loop over a packed datagram has the registers to itself.
    #[inline(never)]
    fn handle_wholes(
        &mut self,
        id: SessionId,
        frames: &mut Frames<'_>,
        messages: &mut usize,
        handler: &mut impl Handler<H>,
    ) -> Result<(), (Rejection, CallRef)> {
        while let Some((whole, rest)) = frames.split_whole() {
            (*frames, *messages) = (rest, *messages + 1);
            self.handle_whole(id, &whole, handler)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_whole(
        &mut self,
        id: SessionId,
        whole: &Whole<'_>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), (Rejection, CallRef)> {
        let result = match whole.direction {
            Direction::Request => self.sessions.handle_request(id, whole, handler),
            Direction::Reply => self.sessions.handle_reply(id, whole, handler),
        };
        result.map_err(|rejection| (rejection, whole.call))
    }

    /// An error ends the datagram. One that is put in `outcome` only keeps it from being
    /// acknowledged.
    #[cold]
    fn handle_rejection(
        &mut self,
        (id, call): (SessionId, CallRef),
        rejection: Rejection,
        outcome: &mut Result<(), Dropped>,
        device: &mut impl Device<Route = R>,
    ) -> Result<(), Dropped> {
        match rejection {
            Rejection::Invalid => return Err(Dropped::Malformed),
            Rejection::Duplicate => {}
            Rejection::Ambiguous => *outcome = Err(Dropped::Replayed),
            Rejection::NoRoom => {
                *outcome = Err(Dropped::NoSlot);
                if let Some(link) = self.links.get_mut(id) {
                    let connection = &self.sessions.table[id].connection;
                    let write = |buffer: &mut [u8]| connection.write_overloaded(call, buffer);
                    let sent = device.send(&mut link.route, 0, write);
                    self.sessions.overloaded += u64::from(sent.is_ok());
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_ack(&mut self, id: SessionId, ack: &Ack<'_>, arrival: Arrival) {
        let (sessions, Some(link)) = (&mut self.sessions, self.links.get_mut(id)) else { return };
        let member = &mut sessions.table[id];
        let (budgets, share) = (&mut sessions.budgets, &mut member.share);
        let released = &mut |_, record: &mut Record<H>| record.release(budgets, share);
        member.connection.handle_ack(
            ack,
            &arrival,
            &sessions.settings,
            &mut link.controller,
            released,
        );
    }

    /// Reads the next frame, which carries no message, and gives back those that follow. Its
    /// arguments come by value so that the path of a message need not keep them in memory.
    #[inline(never)]
    fn handle_signal<'a>(
        &mut self,
        id: SessionId,
        header: Header,
        mut frames: Frames<'a>,
        arrival: Arrival,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> (Frames<'a>, Result<(), Rejection>) {
        let (sessions, mut result) = (&mut self.sessions, Ok(()));
        let member = &mut sessions.table[id];
        match frames.next() {
            Some(Ok(Frame::Ack(ack))) => self.handle_ack(id, &ack, arrival),
            Some(Ok(Frame::FillAck(ack))) => {
                let (budgets, share) = (&mut sessions.budgets, &mut member.share);
                let released = &mut |_, record: &mut Record<H>| record.release(budgets, share);
                member.connection.handle_fill_ack(&ack, &arrival, released);
            }
            Some(Ok(Frame::Ping { settled })) => {
                result = sessions.handle_settled(id, settled, handler)
            }
            Some(Ok(Frame::Cancel(call))) => result = sessions.handle_cancel(id, call, handler),
            Some(Ok(Frame::Close(code))) => {
                member.connection.handle_close(code);
                let (peer, local) = (member.peer, member.local());
                self.send_reset(peer, local, &header, device);
            }
            Some(Ok(Frame::Confirm(_) | Frame::Unknown(_))) => {}
            _ => result = Err(Rejection::Invalid),
        }
        (frames, result)
    }

    /// The handshake's answers, and resets.
    #[cold]
    fn handle_control(
        &mut self,
        id: SessionId,
        header: Header,
        frames: Frames<'_>,
        arrival: Arrival,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Dropped> {
        let sessions = &mut self.sessions;
        let link = self.links.get_mut(id).ok_or(Dropped::UnknownSession)?;
        for frame in frames {
            let frame = frame.map_err(|_| Dropped::Malformed)?;
            // The cookie becomes the session's token. If that were another session's, or a spent
            // cookie, this peer would take the other's place.
            if let Frame::Challenge(hello) = frame
                && let token = Token(hello.secret).reversed()
                && (sessions.table.find(token).is_some_and(|owner| owner != id)
                    || sessions.cookies.spent(token).is_some())
            {
                return Err(Dropped::BadCookie);
            }
            let (connection, settings) = (&mut sessions.table[id].connection, &sessions.settings);
            let has_cookie = connection
                .handle_control((&header, &frame), &arrival, settings, &mut link.controller)
                .map_err(|_| Dropped::Malformed)?;
            if has_cookie {
                sessions.table.change_token(id, header.token);
                sessions.fail_calls_over_limits(id, handler);
            }
        }
        Ok(())
    }
}
