//! What a poll does besides reading and sending: the clock, timers, errands and other threads' mail.

use rondo_session::congestion::Controller;
use rondo_session::{MIN_DATAGRAM, Role};
use rondo_transport::Transmit;
use rtt_clock::{Instant, Nanos};

use super::Driver;
use crate::context::{Errand, mark_ready};
use crate::entry::Owner;
use crate::timers::{Armed, Timer};
use crate::{App, CallError, Event, SessionId, buffer};

/// A gap between two readings of the clock from which peers may have given this side up.
const PAUSE: Nanos = Nanos::from_millis(100);
const TRIM_INTERVAL: Nanos = Nanos::from_secs(1);

impl<X: Transmit, C: Controller> Driver<X, C> {
    /// Reads the clock.
    #[inline(always)]
    pub(super) fn tick(&mut self, tx: &mut X) -> Instant {
        let now = tx.now();
        let gap = now - std::mem::replace(&mut self.cx.now, now);
        if gap > PAUSE {
            self.note_pause(gap);
        }
        now
    }

    #[cold]
    fn note_pause(&mut self, pause: Nanos) {
        self.resume_after(pause);
        // Replies that came during the pause are yet to be read, and may leave more sessions idle.
        self.cx.errands.push_back(Errand::Resume(pause));
    }

    /// Reopens the idle sessions that the pause has outlasted, so that their next calls succeed.
    #[cold]
    fn resume_after(&mut self, pause: Nanos) {
        for id in self.cx.table.select(|connection| connection.session.should_reconnect(pause)) {
            self.cx.vacate_all(id);
            let cx = &mut self.cx;
            let connection = &mut cx.table[id];
            tracing::debug!(peer = %connection.peer, "reconnecting after a pause");
            let old = connection.session.receive_token();
            connection.session.reconnect(cx.gate.nonce(), cx.now);
            mark_ready(&mut cx.ready, id, connection);
            cx.table.retoken(id, old);
            if let Some(Some(link)) = self.links.get_mut(id.index as usize) {
                link.controller = self.controller.clone();
            }
        }
    }

    #[inline(always)]
    pub(super) fn upkeep(&mut self, tx: &mut X, app: &mut impl App) {
        let now = self.cx.now;
        if self.cx.mailbox.has_mail() {
            self.read_mail();
        }
        if now >= self.cx.timers.next() {
            self.fire_timers(app);
        }
        if !self.cx.errands.is_empty() {
            self.run_errands(tx, app);
        }
        if now >= self.trim_at {
            buffer::adopt_thread();
            self.trim_at = if buffer::trim() { now + TRIM_INTERVAL } else { Instant::MAX };
        } else if self.trim_at == Instant::MAX && self.active_at + TRIM_INTERVAL > now {
            buffer::adopt_thread();
            self.trim_at = now + TRIM_INTERVAL;
        }
    }

    #[inline(never)]
    fn read_mail(&mut self) {
        self.cx.mailbox.collect(&mut self.letters);
        for letter in self.letters.drain(..) {
            self.cx.answer_deferred(letter.id, letter.charge, letter.reply);
        }
    }

    #[inline(never)]
    fn fire_timers(&mut self, app: &mut impl App) {
        let now = self.cx.now;
        while let Some(timer) = self.cx.timers.pop(now) {
            match timer {
                Timer::Session(id) => self.wake_session(id),
                Timer::Deadline(id, slot) => {
                    let armed = &mut self.cx.table[id].deadlines[usize::from(slot)];
                    if armed.at > now {
                        self.cx.timers.set(armed, timer, armed.at, now);
                    } else {
                        self.fail(id, slot, app, |may_have_run| CallError::DeadlineExceeded {
                            may_have_run,
                        });
                    }
                }
            }
        }
    }

    fn wake_session(&mut self, id: SessionId) {
        let connection = &mut self.cx.table[id];
        connection.timer = Armed::default();
        if let Some(Some(link)) = self.links.get_mut(id.index as usize) {
            connection.session.handle_timeout(self.cx.now, &mut link.controller);
        }
        if connection.session.slots_allocated(Role::Caller) == 0 {
            (connection.entries.0[Role::Caller as usize], connection.deadlines) =
                Default::default();
        }
        mark_ready(&mut self.cx.ready, id, connection);
    }

    #[inline(never)]
    fn run_errands(&mut self, tx: &mut X, app: &mut impl App) {
        // Callbacks may add more. Those wait for the next poll, so that this one ends.
        for _ in 0..self.cx.errands.len() {
            match self.cx.errands.pop_front() {
                Some(Errand::Route(id)) => self.find_route(tx, id),
                Some(Errand::Resume(pause)) => self.resume_after(pause),
                Some(Errand::StartDeadline(call, timeout)) => {
                    let cx = &mut self.cx;
                    let Some(entry) = cx.pending(call).filter(|entry| entry.owner == Owner::Call)
                    else {
                        continue;
                    };
                    entry.owner = Owner::TimedCall;
                    let (deadlines, slot) =
                        (&mut cx.table[call.session].deadlines, usize::from(call.slot));
                    deadlines.resize(deadlines.len().max(slot + 1), Armed::default());
                    let timer = Timer::Deadline(call.session, call.slot);
                    cx.timers.set(&mut deadlines[slot], timer, cx.now + timeout.into(), cx.now);
                }
                Some(Errand::Cancel(call)) if self.cx.pending(call).is_some() => {
                    self.fail(call.session, call.slot, app, |may_have_run| CallError::Cancelled {
                        may_have_run,
                    });
                }
                Some(Errand::Abandoned(request)) => {
                    app.on_event(&mut self.cx, Event::Abandoned(request))
                }
                Some(Errand::Cancel(_)) | None => {}
            }
        }
    }

    fn find_route(&mut self, tx: &mut X, id: SessionId) {
        let Some(connection) = self.cx.table.get_mut(id) else { return };
        mark_ready(&mut self.cx.ready, id, connection);
        let why = match tx.route(connection.peer, None) {
            Ok(route) if tx.max_datagram(&route) >= MIN_DATAGRAM => {
                return self.link(id, route, self.controller.clone());
            }
            Ok(_) => "the MTU leaves less than 512 bytes for a datagram: raise it",
            Err(error) => error.reason(),
        };
        connection.session.give_up(why);
    }
}
