//! The turn of a session that has only small calls, on a calm path.

use rtt_clock::Instant;

use super::Stop;
use crate::congestion::Controller;
use crate::connection::{Allow, BypassRun, Connection, Occasion};
use crate::hub::device::{Advice, Blocked, Device};
use crate::hub::driver::Hub;
use crate::hub::driver::flows::Flow;
use crate::hub::host::{Host, StoreOf};
use crate::hub::ids::SessionId;
use crate::hub::member::CallsOf;
use crate::hub::outbound::Gate;
use crate::hub::record::InRecord;
use crate::hub::sealer::Sealer;

/// What follows a datagram of a run, or stands in its way.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Datagram,
    Nothing,
    DeviceIsFull,
    GateIsShut,
    FullTurn,
}

/// A session that is sending a run.
struct Sender<'a, 't, H: Host, C> {
    connection: &'a mut Connection<StoreOf<H>, C>,
    calls: &'a mut CallsOf<H>,
    run: &'a mut BypassRun,
    occasion: Occasion<'a>,
    source: &'a InRecord<'t, H>,
}

impl<'t, H: Host, C: Controller> Sender<'_, 't, H, C> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn again(&mut self) -> Sender<'_, 't, H, C> {
        let Self { connection, calls, run, occasion, source } = self;
        Sender { connection, calls, run, occasion: *occasion, source }
    }

    /// Sends one datagram if it may, and counts it as `sent`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send<const FIRST: bool, D: Device>(
        &mut self,
        (device, route, sealer): (&mut D, &mut D::Route, &mut Sealer),
        (gate, pack): (&mut Gate, bool),
        sent: &mut usize,
    ) -> Next {
        let Self { connection, calls, run, occasion, source } = self;
        if !connection.has_room_in(run) {
            return Next::FullTurn;
        } else if gate.is_shut(occasion.now) {
            return Next::GateIsShut;
        }
        let mut len = 0;
        let result = device.send(
            route,
            0,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |buffer| {
                len = connection.write_in_run::<FIRST, _>(
                    (calls, run),
                    (buffer, pack),
                    *occasion,
                    *source,
                );
                sealer.seal(buffer, len)
            },
        );
        if result == Err(Blocked::Full) {
            return Next::DeviceIsFull;
        } else if len == 0 {
            return Next::FullTurn;
        }
        *sent += 1;
        if gate.exists() {
            gate.book(len, (true, 0), occasion.now);
        }
        if calls.wholes_queued() > 0 { Next::Datagram } else { Next::Nothing }
    }

    /// Sends the datagrams after the first, until `most` have been `sent`. It is a function of its
    /// own so that the loop has the registers to itself.
    #[inline(never)]
    fn send_more<const PACK: bool, D: Device>(
        self,
        (device, route, sealer): (&mut D, &mut D::Route, &mut Sealer),
        gate: &mut Gate,
        (sent, most): (&mut usize, usize),
    ) -> Next {
        let (mut run, mut count, mut next) = (*self.run, *sent, Next::Datagram);
        let Self { connection, calls, occasion, source, .. } = self;
        let mut sender = Sender { connection, calls, run: &mut run, occasion, source };
        while next == Next::Datagram && count < most {
            next = sender.send::<false, D>((device, route, sealer), (gate, PACK), &mut count);
        }
        (*self.run, *sent) = (run, count);
        next
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// As [`take_bypassed_turn`](Self::take_bypassed_turn), in a bypass that has just begun.
    #[inline(never)]
    pub(super) fn take_first_bypassed_turn(
        &mut self,
        id: SessionId,
        turn: (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Option<Stop> {
        let (Flow { connection, route, alarm, .. }, now) = (&mut self.flows[id], self.sessions.now);
        self.sessions.timers.wake_by(alarm, id, connection.resting_deadline(), now);
        device.advise(route, Advice::Batching(connection.may_batch()));
        self.take_bypassed_turn(id, turn, device)
    }

    /// Gives `None` if the session needs a full turn, as it may after it has sent something here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_bypassed_turn(
        &mut self,
        id: SessionId,
        (allow, most): (Allow, usize),
        device: &mut impl Device<Route = R>,
    ) -> Option<Stop> {
        let Flow { connection, route, sealer, alarm, activity, .. } = self.flows.get_mut(id)?;
        let (sessions, turns) = (&mut self.sessions, &mut self.turns);
        let (member, settings, now) = (&mut sessions.table[id], &sessions.settings, sessions.now);
        let calls = &mut member.calls;
        if allow == Allow::Fill || !connection.may_stay_bypassed(calls) {
            return None;
        }
        let mut stop = Some(Stop::Done);
        // An `ACK` that is owed waits with the messages, as sending it ahead would double a busy
        // hub's datagrams. If it waits too long, the peer's probe draws it.
        if allow == Allow::Data && calls.has_data() {
            let mut run = connection.begin_run(calls, now)?;
            device.advise(route, Advice::PeerIsSilent(connection.is_peer_silent(now)));
            device.set_ecn(route, connection.wants_marks(calls));
            let grant = self.inbound.credit_for(connection, (&self.credits, activity), now);
            let occasion = Occasion { settings, now, grant, shares_link: false };
            let source = InRecord::new(&mut sessions.timers, now);
            // Turns are for sharing the device, and a lone session has nobody to share it with.
            let is_alone = sessions.ready.len() == 1 && turns.waiting.is_empty();
            let most = if is_alone { turns.left } else { most.min(turns.left) };
            let mut sender = Sender { connection, calls, run: &mut run, occasion, source: &source };
            let (mut sent, mut next) = (0, Next::Datagram);
            // Only the first datagram carries an `ACK`.
            while next == Next::Datagram && sent < most {
                let (link, gate) = ((&mut *device, &mut *route, &mut *sealer), &mut turns.gate);
                next = if sent == 0 || !sender.connection.has_plain_datagrams() {
                    sender.send::<true, _>(link, (gate, settings.pack), &mut sent)
                } else if settings.pack {
                    sender.again().send_more::<true, _>(link, gate, (&mut sent, most))
                } else {
                    sender.again().send_more::<false, _>(link, gate, (&mut sent, most))
                };
            }
            turns.device_was_full |= next == Next::DeviceIsFull;
            stop = match next {
                Next::Datagram => Some(Stop::More),
                Next::Nothing => Some(Stop::Done),
                Next::DeviceIsFull | Next::GateIsShut => Some(Stop::Blocked),
                Next::FullTurn => None,
            };
            connection.end_run(run, now);
            if sent > 0 {
                (turns.left, sessions.active_at) = (turns.left - sent, now);
            }
        }
        let deadline = connection.bypass_deadline(calls, settings, now);
        sessions.timers.wake_by(alarm, id, deadline, now);
        let overdue_at = connection.overdue_at();
        if overdue_at != Instant::MAX {
            self.sweep.watch(id, &mut member.queued, overdue_at);
        }
        connection.expect_wake(overdue_at.min(alarm.at()));
        stop
    }
}
