//! One received datagram: finding its session, and acting on each frame's verdict.

use packet_codec::wire::{
    self, Ack, CallRef, Direction, Flags, Frame, Frames, Header, ParseError, Status,
};
use rondo_session::congestion::Controller;
use rondo_session::{Arrival, Discard, Role, Verdict};
use rondo_transport::{Datagram, Priority, Transmit};

use super::Driver;
use crate::budget::Pool;
use crate::context::mark_ready;
use crate::entry::Owner;
use crate::table::Known;
use crate::{App, DropReason, Event, Method, SessionId, Upcoming, entry};

/// The longest datagram whose answer is worth hurrying.
const LONE_DATAGRAM: usize = 192;

impl<X: Transmit, C: Controller> Driver<X, C> {
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        tx: &mut X,
        datagram: &Datagram<'_>,
        arrival: &Arrival,
        app: &mut impl App,
    ) {
        let (header, frames) = match wire::parse(datagram.payload) {
            Ok(parsed) => parsed,
            Err(ParseError::Crc) => return self.drops.count(DropReason::Crc),
            Err(_) => return self.drops.count(DropReason::Malformed),
        };
        let id = match self.cx.table.find_live(header.token) {
            Some(id) if header.version == wire::VERSION => id,
            _ => match self.meet_stranger(tx, *datagram, header, frames.clone(), app) {
                Some(id) => id,
                None => return,
            },
        };
        if let Err(reason) = self.read(tx, id, datagram, (&header, frames), arrival, app) {
            return self.drops.count(reason);
        }
        if self.batch.is_due() || self.cx.table[id].session.should_acknowledge() {
            self.tick(tx);
            self.transmit(tx);
        }
    }

    #[inline(always)]
    fn read(
        &mut self,
        tx: &mut X,
        id: SessionId,
        datagram: &Datagram<'_>,
        (header, frames): (&Header, Frames<'_>),
        arrival: &Arrival,
        app: &mut impl App,
    ) -> Result<(), DropReason> {
        let connection = &mut self.cx.table[id];
        if !connection.is_from_peer(&datagram.from) {
            return Err(DropReason::WrongAddress);
        }
        connection.session.handle_header(header, arrival).map_err(|discard| match discard {
            Discard::NoCrc => DropReason::Crc,
            Discard::Replayed => DropReason::Replayed,
            _ => DropReason::UnknownSession,
        })?;
        self.credits.note(&mut connection.activity, arrival.now);
        mark_ready(&mut self.cx.ready, id, connection);
        if !connection.announced && connection.session.is_open() {
            connection.announced = true;
            tracing::debug!(peer = %connection.peer, "connected");
            app.on_event(&mut self.cx, Event::Connected(id));
        }
        app.prefetch(Upcoming(frames.clone()));

        let (mut frames, mut outcome) = (frames, Ok(()));
        let is_control = header.flags.contains(Flags::CONTROL);
        let mut late_ack = None;
        if !is_control && let Some((ack, rest)) = frames.split_ack() {
            // A lone call is answered first, and the peer's turn hides the bookkeeping.
            if self.batch.is_lone() && datagram.payload.len() <= LONE_DATAGRAM && !rest.is_empty() {
                late_ack = Some(frames.clone());
            } else {
                self.acknowledge(id, &ack, arrival);
            }
            frames = rest;
        }
        while !frames.is_empty() {
            if !is_control {
                frames = self.read_small_calls(id, frames, app);
                if let Some((part, rest)) = frames.split_fragment()
                    && let Some(slot) = self.cx.table[id].session.try_fragment(&part)
                {
                    self.store(id, slot, part.offset, part.bytes, None, app);
                    frames = rest;
                    self.batch.add(1);
                }
                if frames.is_empty() {
                    break;
                }
            }
            let result;
            (frames, result) = self.read_frame(tx, id, *header, frames, *arrival, app);
            match result {
                Ok(()) => {}
                Err(DropReason::NoSlot) => outcome = result,
                Err(_) => return result,
            }
        }
        if outcome.is_ok() {
            self.cx.table[id].session.handle_end(header, arrival);
        }
        if let Some((ack, _)) = late_ack.and_then(|frames| frames.split_ack()) {
            self.answer_at_once(tx, id);
            self.acknowledge(id, &ack, arrival);
        }
        outcome
    }

    #[inline(always)]
    fn acknowledge(&mut self, id: SessionId, ack: &Ack<'_>, arrival: &Arrival) {
        let connection = &mut self.cx.table[id];
        let Some(Some(link)) = self.links.get_mut(id.index as usize) else { return };
        let (served, share) =
            (&mut connection.entries.0[Role::Callee as usize], &mut connection.share);
        let mut released = |slot: u16| served[usize::from(slot)].clear(&mut self.cx.budgets, share);
        connection.session.handle_ack(ack, arrival, &mut link.controller, &mut released);
    }

    /// The fast path: whole requests and replies with nothing unusual about them. It gives back the
    /// frames from the first that is not one.
    #[inline(always)]
    fn read_small_calls<'a>(
        &mut self,
        id: SessionId,
        mut frames: Frames<'a>,
        app: &mut impl App,
    ) -> Frames<'a> {
        let (cx, mut count) = (&mut self.cx, 0);
        while let Some((whole, rest)) = frames.split_whole() {
            let (connection, slot) = (&mut cx.table[id], whole.call.slot);
            let [calls, served] = &mut connection.entries.0;
            if whole.direction == Direction::Request {
                let Some(entry) = served.get(usize::from(slot)) else { break };
                if !(entry.is_plain(Owner::Nobody)
                    && cx.budgets.can_serve(&connection.share)
                    && connection.session.try_request(&whole))
                {
                    break;
                }
                cx.serve(id, slot, Method(whole.label.code), whole.bytes.into(), app);
            } else {
                let Some(entry) = calls.get_mut(usize::from(slot)) else { break };
                if !(whole.label.status == Status::OK
                    && whole.bytes.len() <= cx.settings.max_message as usize
                    && entry.is_plain(Owner::Call)
                    && connection.session.try_reply(&whole))
                {
                    break;
                }
                entry.owner = Owner::Nobody;
                let tag = entry.tag;
                app.on_completion(cx, tag, Ok(whole.bytes.into()));
            }
            (frames, count) = (rest, count + 1);
        }
        if count > 0 {
            self.batch.add(count);
            self.active_at = cx.now;
        }
        frames
    }

    /// The long way, for any frame. It gives back the frames that follow.
    #[inline(never)]
    fn read_frame<'a>(
        &mut self,
        tx: &mut X,
        id: SessionId,
        header: Header,
        mut frames: Frames<'a>,
        arrival: Arrival,
        app: &mut impl App,
    ) -> (Frames<'a>, Result<(), DropReason>) {
        let result = match frames.next() {
            Some(Ok(frame)) => self.dispatch(tx, id, &header, frame, &arrival, app),
            _ => Err(DropReason::Malformed),
        };
        (frames, result)
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        tx: &mut X,
        id: SessionId,
        header: &Header,
        frame: Frame<'_>,
        arrival: &Arrival,
        app: &mut impl App,
    ) -> Result<(), DropReason> {
        self.batch.add(1);
        if !self.prepare(id, &frame) {
            return self.turn_away(tx, id, &frame);
        }
        match self.judge(id, header, &frame, arrival) {
            Verdict::Nothing => {}
            Verdict::Request { slot, method, bytes } => {
                self.cx.vacate(id, slot);
                self.run(id, slot, Method(method), bytes.into(), app);
            }
            Verdict::Reply { slot, label, bytes } => {
                self.complete(id, slot, label, bytes.into(), app)
            }
            Verdict::Store { id: slot, offset, bytes, completes } => {
                self.store(id, slot, offset, bytes, completes, app);
            }
            verdict => self.act(tx, id, (header, frame), verdict, arrival, app)?,
        }
        Ok(())
    }

    /// Makes the entry that a frame may need. Says whether the session may be shown the frame.
    #[inline(always)]
    fn prepare(&mut self, id: SessionId, frame: &Frame<'_>) -> bool {
        let call = match frame {
            Frame::Whole(whole) if whole.direction == Direction::Request => whole.call,
            Frame::Fragment(part) if part.direction == Direction::Request => part.call,
            Frame::Cancel(call) => *call,
            // A cookie that is another session's token would take that session's place.
            Frame::Challenge(hello) => {
                return self
                    .cx
                    .table
                    .find(wire::Token(hello.secret).reversed())
                    .is_none_or(|known| matches!(known, Known::Live(owner) if owner == id));
            }
            _ => return true,
        };
        usize::from(call.slot) < self.cx.table[id].entries.0[Role::Callee as usize].len()
            || self.add_served_slots(id, call)
    }

    #[cold]
    fn add_served_slots(&mut self, id: SessionId, call: CallRef) -> bool {
        let (connection, slot) = (&mut self.cx.table[id], call.slot);
        if !connection.session.needs_new_slot(call) {
            return true;
        }
        let entries = &mut connection.entries.0[Role::Callee as usize];
        let more = usize::from(slot) + 1 - entries.len();
        // A session's first few slots are its own, so that none is ever shut out.
        let has_room =
            slot < 4 || self.cx.budgets.has_room(Pool::ServedSlots, &connection.share, more);
        if has_room {
            self.cx.budgets.take(Pool::ServedSlots, &mut connection.share, more);
            entry::grow(entries, usize::from(slot) + 1);
        }
        has_room
    }

    /// Deals with a frame that the session cannot be shown.
    #[cold]
    fn turn_away(
        &mut self,
        tx: &mut X,
        id: SessionId,
        frame: &Frame<'_>,
    ) -> Result<(), DropReason> {
        let session = &mut self.cx.table[id].session;
        let call = match *frame {
            Frame::Whole(whole) => whole.call,
            Frame::Fragment(part) => part.call,
            Frame::Cancel(call) => {
                session.forbid(call);
                return Ok(());
            }
            _ => return Err(DropReason::BadCookie),
        };
        if let Some(Some(link)) = self.links.get_mut(id.index as usize) {
            let write = |buffer: &mut [u8]| session.turn_away(call, buffer);
            self.cx.overloaded +=
                u64::from(tx.send(&mut link.route, Priority::NORMAL, write).is_ok());
        }
        Err(DropReason::NoSlot)
    }

    #[inline(always)]
    fn judge<'a>(
        &mut self,
        id: SessionId,
        header: &Header,
        frame: &Frame<'a>,
        arrival: &Arrival,
    ) -> Verdict<'a> {
        let connection = &mut self.cx.table[id];
        let Some(Some(link)) = self.links.get_mut(id.index as usize) else {
            return Verdict::Invalid;
        };
        let (served, share) =
            (&mut connection.entries.0[Role::Callee as usize], &mut connection.share);
        let released = |slot: u16| served[usize::from(slot)].clear(&mut self.cx.budgets, share);
        connection.session.handle_frame(header, frame, arrival, &mut link.controller, released)
    }

    /// The verdicts that are off the path of a small call or of a message's later fragments.
    #[inline(never)]
    fn act(
        &mut self,
        tx: &mut X,
        id: SessionId,
        (header, frame): (&Header, Frame<'_>),
        verdict: Verdict<'_>,
        arrival: &Arrival,
        app: &mut impl App,
    ) -> Result<(), DropReason> {
        match verdict {
            Verdict::Announced { id: slot, len } => {
                let admitted = match slot.role {
                    Role::Callee => self.admit_request(id, slot, len as usize),
                    Role::Caller => self.admit_reply(id, slot, len as usize, app),
                };
                if admitted
                    && let Verdict::Store { offset, bytes, completes, .. } =
                        self.judge(id, header, &frame, arrival)
                {
                    self.store(id, slot, offset, bytes, completes, app);
                }
            }
            Verdict::Abandoned { slot } => self.cx.vacate(id, slot),
            Verdict::Settled => self.cx.vacate_all(id),
            Verdict::Challenged => {
                self.cx.table.retoken(id, header.token);
                self.fail_calls_over_limits(id, app);
            }
            Verdict::Goodbye if !header.flags.contains(Flags::CONTROL) => {
                let connection = &self.cx.table[id];
                self.reset(tx, connection.peer, connection.local, header);
            }
            _ => return Err(DropReason::Malformed),
        }
        Ok(())
    }
}
