//! Choosing the next datagram.

use rtt_clock::Instant;

use super::{Connection, Health};
use crate::calls::Calls;
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Phase};
use crate::recovery::AckOwed;
use crate::settings::{Grant, Settings};
use crate::storage::Store;

/// What the host has room to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allow {
    /// Only acknowledgements, pings and the handshake.
    Signals,
    /// Messages too, at normal priority.
    Data,
    /// RC3 fill and its acknowledgements too.
    Fill,
}

/// A datagram that a session is ready to [`write`](crate::Session::write).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    pub(super) kind: Kind,
    pub(super) level: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Connect,
    Close,
    Signals,
    Data,
    /// A `DEMAND`, from a session that has no grant.
    Ask,
    /// The same, after a few short messages.
    AskWithData,
    Fill,
    FillAcks,
    /// A padded `PING`, which tries what the path carries.
    Probe,
}

impl Transmit {
    /// Its RC3 level; 0 is normal priority.
    #[inline]
    pub fn level(self) -> u8 {
        self.level
    }

    /// Whether it carries messages, and so counts against a rate limit.
    #[inline]
    pub fn carries_data(self) -> bool {
        matches!(self.kind, Kind::Data | Kind::AskWithData | Kind::Fill)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_close(self) -> bool {
        self.kind == Kind::Close
    }
}

/// What the host knows when a datagram is written.
#[derive(Clone, Copy)]
pub(crate) struct Occasion<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) now: Instant,
    /// The credit to give the peer.
    pub(crate) grant: Grant,
    /// Whether other sessions have lately been contending for the host's link.
    pub(crate) shares_link: bool,
}

impl<S: Store, C: Controller> Connection<S, C> {
    /// The datagram that should go next, if any. Asking commits to nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn poll_transmit(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        allow: Allow,
        settings: &Settings,
        now: Instant,
    ) -> Option<Transmit> {
        let normal = |kind| Some(Transmit { kind, level: 0 });
        self.throttle.clear_wake();
        if calls.is_draining() && calls.is_drained() {
            self.begin_closing(calls, CloseReason::Closed, now);
        }
        if !self.carries_messages() {
            return self.poll_handshake();
        }
        if self.health == Health::Troubled && self.poll_trial(calls, allow, now) {
            return normal(Kind::Probe);
        }
        if self.resume(calls, allow, now) {
            if self.throttle.may_send(now, &self.sent, true, &self.controller) {
                return normal(Kind::Data);
            }
            if self.sent.granted() == 0 {
                self.asking.note_dry();
                if self.asking.must_ask(calls, &self.sent) {
                    return normal(self.kind_of_ask(calls, now));
                }
            }
        } else if self.asking.must_withdraw(&self.sent) && !calls.has_data() {
            return normal(Kind::Ask);
        }
        if self.received.owed() >= AckOwed::Gap
            || self.liveness.is_probe_due()
            || self.granting.has_news()
        {
            return normal(Kind::Signals);
        }
        if allow < Allow::Fill {
            return None;
        }
        if let Some(level) = self.fill_acks.next_level() {
            return Some(Transmit { kind: Kind::FillAcks, level });
        }
        let (_, fill) = self.next_fill(calls, settings, now)?;
        Some(Transmit { kind: Kind::Fill, level: fill.level.get() })
    }

    #[inline(never)]
    fn kind_of_ask(&mut self, calls: &Calls<S, impl Default>, now: Instant) -> Kind {
        let with_data = self.may_go_ungranted(calls)
            && self.throttle.may_send(now, &self.sent, false, &self.controller);
        if with_data { Kind::AskWithData } else { Kind::Ask }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn carries_messages(&self) -> bool {
        matches!(self.lifecycle.phase(), Phase::Open | Phase::Confirming)
    }

    /// Says whether data is on offer, and tells the controller if that ends an idle spell. It is
    /// the first thing that [`poll_transmit`](Self::poll_transmit) does about data.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn resume(
        &mut self,
        calls: &Calls<S, impl Default>,
        allow: Allow,
        now: Instant,
    ) -> bool {
        let has_data = self.carries_messages() && allow >= Allow::Data && calls.has_data();
        if has_data {
            self.throttle.resume(now, &self.sent, &self.rtt, &mut self.controller);
        }
        has_data
    }

    #[cold]
    #[inline(never)]
    fn poll_handshake(&self) -> Option<Transmit> {
        let kind = match self.lifecycle.phase() {
            Phase::Connecting => Kind::Connect,
            Phase::Closing => Kind::Close,
            _ => return None,
        };
        self.liveness.is_probe_due().then_some(Transmit { kind, level: 0 })
    }

    /// Whether fill, or an acknowledgement of fill, may be waiting.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_fill(&self, calls: &Calls<S, impl Default>) -> bool {
        calls.has_fill() | self.fill_acks.next_level().is_some()
    }

    /// Whether more data may go straight after a datagram that has just been written.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_follow(
        &mut self,
        first: Transmit,
        calls: &Calls<S, impl Default>,
        now: Instant,
    ) -> bool {
        first.kind == Kind::Data
            && calls.has_data()
            && self.throttle.may_send(now, &self.sent, true, &self.controller)
    }
}
