//! Giving each session that has something to send its turn at the transport.

use rondo_session::Allow;
use rondo_session::congestion::Controller;
use rondo_transport::{Priority, SendError, Transmit};
use rtt_clock::{Instant, Nanos};

use super::Driver;
use crate::SessionId;
use crate::context::mark_ready;
use crate::timers::Timer;

/// A session's turn, in datagrams: as many full ones as a GSO batch holds.
const TURN: usize = 44;
/// The most that one poll sends, so that acknowledgements are read in good time.
const ROUND: usize = 4 * TURN;
/// How soon to try again a route whose next hop is being resolved.
const RESOLVE_RETRY: Nanos = Nanos::from_micros(200);

/// Why a session's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    /// It has nothing more that may go now.
    Done,
    /// It has used the turn up.
    More,
    /// The transport or the endpoint's rate limit takes no more.
    Blocked,
}

impl<X: Transmit, C: Controller> Driver<X, C> {
    /// Says whether anything was sent.
    #[inline(always)]
    pub(super) fn transmit(&mut self, tx: &mut X) -> bool {
        let is_idle = self.cx.ready.is_empty() & self.waiting.is_empty() & self.filling.is_empty();
        let started = self.cx.now;
        let sent = !is_idle && self.take_turns(tx);
        self.batch.answered();
        tx.flush();
        if sent {
            // It follows the slower flushes, but not the rare one that was preempted: that much
            // doubt would hide a real queue.
            let (lag, last) = (tx.now() - started, self.send_lag);
            self.send_lag = lag.clamp(last - last / 16, last + last / 4 + Nanos::from_micros(1));
        }
        sent
    }

    /// Sends one datagram of a session's data now, if nothing stands in its way. The session stays
    /// ready, and its turn sees to the rest.
    #[inline(always)]
    pub(super) fn answer_at_once(&mut self, tx: &mut X, id: SessionId) {
        if self.rate_limit.is_some()
            || !self.waiting.is_empty()
            || !self.cx.table[id].session.has_data()
        {
            return;
        }
        let (now, grant) = (self.tick(tx), self.credits.grant);
        let connection = &mut self.cx.table[id];
        let session = &mut connection.session;
        if let Some(Some(link)) = self.links.get_mut(id.index as usize)
            && let Some(transmit) = session.poll_transmit(now, Allow::Data, &mut link.controller)
            && transmit.carries_data()
        {
            let _ = tx.send(&mut link.route, Priority::NORMAL, |buffer| {
                session.write(transmit, buffer, now, grant, &link.controller, &connection.entries)
            });
            tx.flush();
        }
    }

    #[inline(never)]
    fn take_turns(&mut self, tx: &mut X) -> bool {
        let mut left = ROUND;
        // Those that were put off go first, in order, which shares a rate limit evenly.
        while left > 0
            && let Some(id) = self.waiting.pop_front()
        {
            let before = left;
            match self.turn(tx, id, Allow::Data, &mut left) {
                Stop::Done => self.cx.table[id].queued.waiting = false,
                Stop::Blocked if left == before => {
                    self.waiting.push_front(id);
                    break;
                }
                Stop::More | Stop::Blocked => self.waiting.push_back(id),
            }
        }
        while left > 0
            && let Some(id) = self.cx.ready.pop_front()
        {
            let Some(connection) = self.cx.table.get_mut(id) else { continue };
            connection.queued.ready = false;
            let allow = if self.waiting.is_empty() { Allow::Data } else { Allow::Signals };
            let stop = self.turn(tx, id, allow, &mut left);
            let connection = &mut self.cx.table[id];
            if stop == Stop::More {
                mark_ready(&mut self.cx.ready, id, connection);
            } else if (stop == Stop::Blocked
                || (allow == Allow::Signals && connection.session.has_data()))
                && !std::mem::replace(&mut connection.queued.waiting, true)
            {
                self.waiting.push_back(id);
            }
        }
        if !self.filling.is_empty() && self.waiting.is_empty() {
            self.take_fill_turns(tx, &mut left);
        }
        if let Some(limit) = &mut self.rate_limit
            && (self.cx.ready.is_empty() && self.waiting.is_empty() && self.filling.is_empty())
        {
            limit.rest();
        }
        self.has_more |= left == 0;
        left < ROUND
    }

    #[inline(never)]
    fn take_fill_turns(&mut self, tx: &mut X, left: &mut usize) {
        // One that is blocked may be so at its own level only, so the others still get a try.
        let mut blocked = 0;
        while *left > 0
            && blocked < self.filling.len().min(Priority::COUNT)
            && let Some(id) = self.filling.pop_front()
        {
            match self.turn(tx, id, Allow::Fill, left) {
                Stop::Done => self.cx.table[id].queued.filling = false,
                stop => {
                    blocked += usize::from(stop == Stop::Blocked);
                    self.filling.push_back(id);
                }
            }
        }
    }

    /// Sends what one session may, and then sets its timer.
    #[inline(never)]
    fn turn(&mut self, tx: &mut X, id: SessionId, allow: Allow, left: &mut usize) -> Stop {
        let connection = &mut self.cx.table[id];
        let (session, now, grant) = (&mut connection.session, self.cx.now, self.credits.grant);
        if let Some(back_off) = &mut self.back_off {
            session.share_back_off(back_off);
        }
        let (mut stop, mut retry_at) = (Stop::Done, Instant::MAX);
        if let Some(Some(link)) = self.links.get_mut(id.index as usize) {
            let last = left.saturating_sub(TURN);
            loop {
                let is_limited =
                    self.rate_limit.as_mut().is_some_and(|limit| limit.wait(now).is_some());
                let allowed = if is_limited { Allow::Signals } else { allow };
                let Some(transmit) = session.poll_transmit(now, allowed, &mut link.controller)
                else {
                    if allowed < allow && (session.has_data() || allow == Allow::Fill) {
                        stop = Stop::Blocked;
                    }
                    break;
                };
                if *left == last {
                    stop = Stop::More;
                    break;
                }
                let mut len = 0;
                let sent =
                    tx.send(&mut link.route, Priority::from_level(transmit.level()), |buffer| {
                        len = session.write(
                            transmit,
                            buffer,
                            now,
                            grant,
                            &link.controller,
                            &connection.entries,
                        );
                        len
                    });
                match sent {
                    Ok(()) => *left -= 1,
                    Err(SendError::Pending) => {
                        retry_at = now + RESOLVE_RETRY;
                        break;
                    }
                    Err(_) => {
                        stop = Stop::Blocked;
                        break;
                    }
                }
                if transmit.carries_data() {
                    self.active_at = now;
                    if let Some(limit) = &mut self.rate_limit {
                        limit.book(now, len);
                    }
                }
            }
        }

        let deadline = session.poll_deadline(now).min(retry_at);
        // A timer that is too early stays: moving it for every packet would cost more.
        if deadline < connection.timer.at {
            self.cx.timers.set(&mut connection.timer, Timer::Session(id), deadline, now);
        }
        if session.has_fill() && !std::mem::replace(&mut connection.queued.filling, true) {
            self.filling.push_back(id);
        }
        if session.closed().is_some() && !std::mem::replace(&mut connection.queued.ended, true) {
            self.ended.push(id);
        }
        if *left < ROUND - TURN / 2 && stop == Stop::More {
            // Writing a turn takes long enough to show in the round trips that are measured.
            self.cx.now = tx.now();
        }
        stop
    }
}
