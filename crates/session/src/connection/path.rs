//! A connection's part when its path is in trouble: acting on what the [`PathWatch`] finds, on
//! errors that the network reports, and on a change of the peer's address.

use packet_codec::wire::{Features, Flags, Frame, Header};
use rtt_clock::{Instant, Nanos};

use super::{Allow, Connection, Occasion};
use crate::calls::Calls;
use crate::congestion::Controller;
use crate::handshake::{CloseReason, Phase};
use crate::path::{Finding, PathWatch};
use crate::recovery::{SentPacket, Written};
use crate::settings::{Settings, WIRE_OVERHEAD};
use crate::storage::Store;

/// A trial takes no more packets than this: a full GSO batch, and as many escorts.
const LONGEST_TRIAL: usize = 88;
/// A peer that has left so many probes in a row unanswered counts as silent.
const SILENT_PROBES: u32 = 2;
/// So does one that has not been heard for this long. Its host may have lost its ARP entry since.
const SILENT_AFTER: Nanos = Nanos::from_secs(1);
/// The parts of `peer_timeout` for which a peer must stay silent after the network has said that
/// it is gone. An acceptor waits for several of its peer's probes, because a NAT that has just
/// moved that peer to another port says the same of the old one.
const INITIATOR_PATIENCE: u64 = 20;
const ACCEPTOR_PATIENCE: u64 = 4;

/// How much attention the path needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    /// There is no [`Trouble`].
    Well,
    /// Packets have been lost, so the watch is told of those that arrive.
    Lossy,
    /// There may also be a trial to run, or a report to confirm.
    Troubled,
}

#[derive(Default)]
pub(super) struct Trouble {
    pub(super) watch: PathWatch,
    /// When the network said that the peer cannot be reached, and how the session would end. It
    /// lapses as soon as the peer is heard.
    dead_end: Option<(Instant, CloseReason)>,
}

/// The size of datagrams, and batches.
impl<S: Store, C: Controller> Connection<S, C> {
    /// The largest datagram that the session now sends.
    pub(crate) fn max_datagram(&self) -> usize {
        match self.phase() {
            Phase::Connecting | Phase::Securing => 0,
            _ => self.lifecycle.max_datagram(),
        }
    }

    /// The largest for a new handshake to offer: what the last one agreed on, or else offered.
    pub(crate) fn offer(&self, settings: &Settings) -> usize {
        match self.phase() {
            Phase::Securing => self.lifecycle.max_datagram(),
            _ => usize::from(self.cold.ceiling) + settings.overhead(),
        }
    }

    /// Has the `CONNECT` offer datagrams of no more than `len` bytes. None may have been sent.
    pub(crate) fn limit_offer(&mut self, len: usize) {
        self.lifecycle.set_max_datagram(len);
    }

    /// Whether the device may join the datagram that was last polled for with its neighbours.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_batch(&self) -> bool {
        self.may_batch
    }

    pub(super) fn trouble(&mut self) -> &mut Trouble {
        let ceiling = self.cold.ceiling;
        if self.health == Health::Well {
            self.health = Health::Lossy;
            self.cold.trouble.get_or_insert_default().watch = PathWatch::new(ceiling);
        }
        self.cold.trouble.get_or_insert_default()
    }

    pub(super) fn watch_needs_each_ack(&self) -> bool {
        self.cold.trouble.as_ref().is_some_and(|trouble| trouble.watch.needs_each_ack())
    }

    pub(super) fn forget_past_trouble(&mut self) {
        if self.health == Health::Lossy {
            (self.health, self.cold.trouble) = (Health::Well, None);
        }
    }

    /// Brings the session into line with what the watch has found.
    #[inline(never)]
    pub(super) fn follow_watch(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) {
        let is_suspect = self.dead_end().is_some();
        let watch = &mut self.trouble().watch;
        let (size, finding) = (usize::from(watch.size()), watch.take_finding());
        let health =
            if is_suspect || watch.has_questions() { Health::Troubled } else { Health::Lossy };
        (self.may_batch, self.health) = (watch.allows_batches(), health);
        if size != self.lifecycle.max_datagram() {
            self.lifecycle.set_max_datagram(size);
            calls.resize(size);
            // The demand that the peer holds is in packets of the old size.
            self.asking.forget();
        }
        match finding {
            Some(Finding::NoCongestion) => self.restart_controller(settings, now),
            Some(Finding::TooNarrow(len)) => {
                self.begin_closing(calls, CloseReason::Mtu(len.into()), now);
            }
            None => {}
        }
    }

    fn restart_controller(&mut self, settings: &Settings, now: Instant) {
        self.controller.on_path_change(&self.describe_path(self.rtt.smoothed(), settings, now));
        self.throttle.restart();
    }

    /// Whether the next datagram belongs to a trial. One starts only while messages are moving, so
    /// an idle session sends none.
    #[inline(never)]
    pub(super) fn poll_trial(
        &mut self,
        calls: &Calls<S, impl Default>,
        allow: Allow,
        now: Instant,
    ) -> bool {
        let is_in_use = calls.has_data() || self.sent.awaits_ack_of_data();
        let (number, room) = (self.sent.next_number(), self.sent.free_places().min(LONGEST_TRIAL));
        let may_start = is_in_use && allow >= Allow::Data && self.is_open() && room >= 2;
        let watch = &mut self.trouble().watch;
        if may_start {
            watch.plan_trial(number, room as u8, now);
        }
        let probe = watch.next_probe();
        self.may_batch = probe.map_or(watch.allows_batches(), |probe| probe.is_batched);
        probe.is_some()
    }

    #[inline(never)]
    pub(super) fn write_probe(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        buffer: &mut [u8],
        Occasion { settings, now, .. }: Occasion<'_>,
    ) -> usize {
        let watch = &mut self.trouble().watch;
        let Some(probe) = watch.next_probe() else { return 0 };
        watch.note_probe_sent();
        let mut writer = self.lifecycle.writer_of(probe.len.into(), buffer);
        writer.push(&self.ping(calls, settings, now));
        writer.pad();
        let len = writer.finish(&self.header(Flags::TRACKED | Flags::ACK_NOW));
        let frames_end = self.sent.frames().tail();
        self.sent.record(SentPacket {
            sent_at: now,
            frames_end,
            wire_bytes: (len as u32 + WIRE_OVERHEAD) as u16,
            ack_eliciting: true,
            written: Written::InTrial,
            in_flight: true,
            ..SentPacket::default()
        });
        self.liveness.elicited(now);
        self.throttle.book_limit(now, len);
        len
    }

    /// The host or a router has said that the path takes no datagram over `len` bytes.
    pub(crate) fn handle_size_limit(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        len: usize,
        settings: &Settings,
        now: Instant,
    ) {
        if len < self.max_datagram() {
            self.trouble().watch.note_limit(len);
            self.follow_watch(calls, settings, now);
            // Its acknowledgement shows which packets were too large.
            self.liveness.request_probe();
        }
    }
}

/// Peers that are silent, or said to be gone.
impl<S: Store, C: Controller> Connection<S, C> {
    /// Whether there is no recent sign that anything is at the peer's address.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_peer_silent(&self, now: Instant) -> bool {
        !self.is_open() || self.has_unanswered_probes() || self.silence(now) > SILENT_AFTER
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_unanswered_probes(&self) -> bool {
        self.rtt.back_offs() >= SILENT_PROBES
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn silence(&self, now: Instant) -> Nanos {
        now - self.liveness.silent_since()
    }

    /// Whether a header that an error report quotes, with this session's token, can be that of a
    /// datagram which it has sent.
    pub(crate) fn has_sent(&self, quoted: &Header) -> bool {
        let is_connect = quoted.flags.contains(Flags::CONTROL);
        is_connect == (self.phase() == Phase::Connecting)
            && (is_connect || quoted.number <= self.sent.next_number())
    }

    /// The network says that a datagram could not be delivered, and that no other will be. If
    /// probes confirm that, the session ends for `reason`.
    pub(crate) fn handle_dead_end(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        quoted: &Header,
        reason: CloseReason,
        now: Instant,
    ) {
        // A later packet that has arrived shows that the report is out of date.
        if self.phase() == Phase::Closing || quoted.number > self.sent.largest_acked() {
            self.suspect_dead_end(calls, reason, now);
        }
    }

    pub(super) fn suspect_dead_end(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        reason: CloseReason,
        now: Instant,
    ) {
        if self.phase() == Phase::Closing {
            self.end(calls, reason);
        } else if self.dead_end().is_none() {
            self.trouble().dead_end = Some((now, reason));
            self.health = Health::Troubled;
            self.rtt.reset_back_off();
            self.liveness.request_probe();
        }
    }

    fn dead_end(&self) -> Option<(Instant, CloseReason)> {
        let dead_end = self.cold.trouble.as_ref()?.dead_end;
        dead_end.filter(|&(reported_at, _)| self.liveness.silent_since() <= reported_at)
    }

    /// When a report that the peer is gone will have been confirmed, unless the peer is heard.
    #[inline(never)]
    pub(super) fn dead_end_at(&self, settings: &Settings) -> Instant {
        let dead_end = self.dead_end().filter(|_| self.has_unanswered_probes());
        dead_end.map_or(Instant::MAX, |(at, reason)| {
            let may_be_nat = !self.lifecycle.is_initiator() && reason != CloseReason::Reset;
            at + settings.peer_timeout
                / if may_be_nat { ACCEPTOR_PATIENCE } else { INITIATOR_PATIENCE }
        })
    }

    pub(super) fn confirmed_dead_end(
        &self,
        settings: &Settings,
        now: Instant,
    ) -> Option<CloseReason> {
        let is_due = self.health == Health::Troubled && now >= self.dead_end_at(settings);
        is_due.then(|| self.dead_end())?.map(|(_, reason)| reason)
    }

    /// The handshake has brought a cookie, so whatever was reported of the `CONNECT`s has lapsed.
    pub(super) fn forget_handshake_trouble(&mut self) {
        (self.health, self.cold.trouble) = (Health::Well, None);
    }
}

/// Addresses that change.
impl<S: Store, C: Controller> Connection<S, C> {
    /// Whether a datagram of `len` bytes from another address may come from the peer, which could
    /// then be followed there. An answer to it is no longer than it is.
    pub(crate) fn may_have_moved(&self, header: &Header, len: usize, settings: &Settings) -> bool {
        settings.shares(Features::MIGRATION, self.cold.peer_features)
            && !matches!(self.phase(), Phase::Connecting | Phase::Securing | Phase::Closed)
            && !header.flags.contains(Flags::CONTROL)
            && header.flags.level() == 0
            && (header.flags.contains(Flags::CRC) || !self.lifecycle.has_crc())
            && self.received.is_recent(header.number)
            && len >= self.lifecycle.path_challenge_len()
    }

    /// Sends a probe soon, whose acknowledgement shows what a change of address has lost.
    pub(crate) fn probe_new_path(&mut self) {
        self.liveness.request_probe();
    }

    /// Finds out whether the peer is still at its address, unless a packet is on its way to do so.
    pub(crate) fn probe_old_path(&mut self, now: Instant) {
        self.give_up_bypass(now);
        if !self.sent.awaits_ack() {
            self.liveness.request_probe();
        }
    }

    /// The peer has answered a challenge at another address. `new_host` is given unless only the
    /// port has changed: the longest datagram that the device takes there, and that the route does.
    pub(crate) fn handle_move(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        new_host: Option<(usize, usize)>,
        settings: &Settings,
        now: Instant,
    ) {
        self.liveness.heard(now);
        self.rtt.reset_back_off();
        self.probe_new_path();
        // As in RFC 9000, 9.4: a new port alone is a NAT's doing, on the same path.
        if let Some((device_limit, route_limit)) = new_host {
            let ceiling = device_limit.min(self.cold.ceiling.into()) as u16;
            let watch = &mut self.trouble().watch;
            watch.start_over(ceiling);
            watch.note_limit(route_limit);
            self.cold.ceiling = ceiling;
            self.follow_watch(calls, settings, now);
            self.restart_controller(settings, now);
        }
    }

    /// Writes an untracked datagram of one frame. No log keeps it.
    pub(crate) fn write_signal(&self, frame: &Frame<'_>, buffer: &mut [u8]) -> usize {
        let mut writer = self.lifecycle.writer(buffer);
        writer.push(frame);
        writer.finish(&self.header(Flags::NONE))
    }
}
