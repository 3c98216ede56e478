//! Small calls on a calm path, which need neither the log of packets nor the controller.
//!
//! While nothing is lost and no queue shows, each acknowledgement would only empty the log and leave
//! the controller as it is. So the session counts its packets in a [`Tally`], each slot remembers
//! the packet that took its message, and an `ACK` is merely checked against what the tally predicts.
//! The wire format is the same, so the peer needs no part in it.
//!
//! The bypass decides nothing. For any other event it ends, which writes the packets in flight into
//! the log, and the usual rules take over.

mod run;

use packet_codec::wire::{Ack, Whole};
use rtt_clock::{Instant, Nanos};

pub(crate) use self::run::BypassRun;
use super::{Connection, Health};
use crate::calls::{Calls, Role, SentFrame};
use crate::congestion::{Controller, Feedback};
use crate::recovery::{AckOwed, Arrival, Bounds, SentPacket, Tally, Unpredicted, Written};
use crate::settings::{Settings, WIRE_OVERHEAD};
use crate::storage::Store;

/// Each lost packet costs a search of the slots, so a bypass takes only so many packets, and does
/// not begin with more than so many slots.
const MOST_PACKETS: usize = 1024;
const MOST_SLOTS: u16 = 4096;

/// How many calm round trips a session must measure before it may begin a bypass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HoldOff(u8);

impl HoldOff {
    pub(super) const NONE: Self = Self(0);
    const ONE_SAMPLE: Self = Self(1);
    const AFTER_QUEUE: Self = Self(2);
    /// Long enough that a session which keeps needing the log seldom pays for a bypass as well.
    pub(super) const AFTER_TROUBLE: Self = Self(8);
}

impl<S: Store, C: Controller> Connection<S, C> {
    /// The controller has just been given a round trip.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_sample(&mut self, rtt: Nanos) {
        let is_calm = self.controller.bypass_rtt().is_some_and(|limit| rtt < limit);
        self.hold_off = match is_calm {
            true => HoldOff(self.hold_off.0.saturating_sub(1)),
            false => HoldOff(self.hold_off.0.max(HoldOff::AFTER_QUEUE.0)),
        };
    }

    /// Begins a bypass if it may, and says whether it did. The session has just sent a message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_bypass(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> bool {
        self.hold_off == HoldOff::NONE
            && !calls.has_data()
            && self.start_tally(calls, settings, now)
    }

    /// The same before a turn, for a session that has one datagram to send and none in flight. One
    /// that only ever makes such calls then allocates no log.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn begin_bypass_from_rest(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> bool {
        if self.hold_off != HoldOff::NONE
            || self.is_bypassed()
            || !run::is_one_datagram(calls)
            || self.sent.oldest_number() != self.sent.next_number()
            || !self.has_nothing_to_signal(calls)
        {
            return false;
        }
        self.throttle.resume(now, &self.sent, &self.rtt, &mut self.controller);
        if !self.start_tally(calls, settings, now) {
            return false;
        }
        // The path may have changed since the controller last measured it.
        self.tally.sample_next();
        self.tidy.postpone(now);
        true
    }

    #[inline(never)]
    fn start_tally(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> bool {
        let slots = calls.slots_allocated(Role::Caller).max(calls.slots_allocated(Role::Callee));
        let is_calm = self.has_nothing_to_signal(calls)
            && slots <= MOST_SLOTS
            && self.rtt.back_offs() == 0
            && self.controller.rate().is_none()
            && !(self.throttle.has_limit() || self.asking.must_withdraw(&self.sent))
            && !self.has_fill(calls)
            && self.sent.is_routine(Self::MOST_PACKETS.into());
        let Some(rtt) = self.controller.bypass_rtt().filter(|_| is_calm) else {
            self.hold_off = HoldOff::AFTER_TROUBLE;
            return false;
        };
        let bounds = self.bounds(rtt, settings);
        let in_flight = (self.sent.data_packets_in_flight() as u16, self.sent.bytes_in_flight());
        let (awaits_ack, credit) = (self.sent.awaits_ack(), self.sent.credit_after_acked());
        self.tally = Tally::start(in_flight, awaits_ack, credit, bounds, now);
        true
    }

    fn bounds(&self, rtt: Nanos, settings: &Settings) -> Bounds {
        let narrow = |span: Nanos| u32::try_from(span.as_nanos()).unwrap_or(u32::MAX);
        let timeout = self.rtt.probe_timeout(self.liveness.longest_probe_timeout(settings));
        Bounds { window: self.controller.window(), rtt: narrow(rtt), timeout: narrow(timeout) }
    }

    /// So many packets, and as many frames, must fit the log beside those that it holds already.
    const MOST_PACKETS: u16 =
        if S::ENTRIES / 2 < MOST_PACKETS { S::ENTRIES / 2 } else { MOST_PACKETS } as u16;

    /// Whether the session needs to send nothing but whole messages and a plain `ACK`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn has_nothing_to_signal(&self, calls: &Calls<S, impl Default>) -> bool {
        self.is_open()
            & (self.health != Health::Troubled)
            & !(calls.is_draining() | calls.has_fragments())
            & !(self.liveness.is_probe_due() | self.granting.has_news())
            & !(self.marks.has_report() | self.fill_acks.exists())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_bypassed(&self) -> bool {
        self.tally.is_running()
    }

    /// Whether the session's turn can be taken in its bypass. An `ACK` with no message to ride on
    /// cannot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn may_stay_bypassed(&self, calls: &Calls<S, impl Default>) -> bool {
        self.is_bypassed()
            && self.has_nothing_to_signal(calls)
            && (calls.has_data() || self.received.owed() < AckOwed::Gap)
    }

    /// Takes in an acknowledgement if a bypass predicts it. If not, nothing changes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn try_ack_in_bypass(
        &mut self,
        ack: &Ack<'_>,
        arrival: &Arrival,
    ) -> Result<(), Unpredicted> {
        if !self.is_bypassed() {
            return Err(Unpredicted::Trouble);
        }
        self.tally.handle_ack(ack, self.sent.next_number() - 1, arrival)
    }

    /// Deals with an acknowledgement that a running bypass has not predicted. Says whether the log
    /// must still read it, for which the bypass has then ended.
    #[inline(never)]
    pub(super) fn handle_unpredicted(
        &mut self,
        why: Unpredicted,
        (ack, arrival): (&Ack<'_>, &Arrival),
        settings: &Settings,
    ) -> bool {
        if why == Unpredicted::SampleDue && self.tally.packets() == 1 {
            self.sample_lone_packet(ack, arrival, settings);
            return false;
        }
        self.write_tally_into_log(arrival.now);
        self.hold_off = match why {
            Unpredicted::SampleDue => HoldOff::ONE_SAMPLE,
            Unpredicted::Trouble => HoldOff::AFTER_TROUBLE,
        };
        true
    }

    /// The only packet in flight has arrived. The tally knows all about it that the log would.
    fn sample_lone_packet(&mut self, ack: &Ack<'_>, arrival: &Arrival, settings: &Settings) {
        let packet = self.unlogged_packet(0, self.tally.bytes());
        let rtt = self.rtt.measure(&packet, ack, arrival, settings.peer_timeout);
        let acked_bytes = self.tally.take_all_as_acked(ack.credit);
        let (now, sent_at) = (arrival.now, packet.sent_at);
        self.controller.on_feedback(&Feedback {
            now,
            sent_at,
            acked_bytes,
            rtt,
            ..Feedback::default()
        });
        rtt.into_iter().for_each(|sample| self.note_sample(sample.at_least));
        match self.controller.bypass_rtt() {
            Some(rtt) if self.hold_off == HoldOff::NONE && self.controller.rate().is_none() => {
                self.tally.renew(self.bounds(rtt, settings));
            }
            _ => self.write_tally_into_log(now),
        }
    }

    /// What the log would say of the packet so many places after the oldest, but for its frames.
    fn unlogged_packet(&self, place: u16, wire_bytes: u32) -> SentPacket {
        let (sent_at, is_dated) = self.tally.sending_time(place);
        SentPacket {
            sent_at,
            frames_end: 0,
            frame_count: 1,
            wire_bytes: wire_bytes as u16,
            ack_eliciting: self.tally.is_ack_elicited(place),
            needs_ack_report: false,
            written: Written::InBypass { is_dated },
            in_flight: true,
        }
    }

    /// When an acknowledgement of a bypass will be overdue, or `Instant::MAX` if none is awaited.
    /// [`handle_timeout`](Self::handle_timeout) is needed then, or not much later.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn overdue_at(&self) -> Instant {
        if self.is_bypassed() { self.tally.probe_at() } else { Instant::MAX }
    }

    /// When `handle_timeout` is needed besides. It holds at the end of a turn in a bypass, beside
    /// the [`resting_deadline`](Self::resting_deadline).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn bypass_deadline(
        &mut self,
        calls: &Calls<S, impl Default>,
        settings: &Settings,
        now: Instant,
    ) -> Instant {
        let awaits_ack = self.tally.probe_at() != Instant::MAX;
        let is_busy = awaits_ack || (calls.pending() | calls.serving()) > 0 || calls.has_data();
        self.liveness.set_busy(is_busy, &mut self.rtt, now);
        if awaits_ack || !is_busy {
            return Instant::MAX;
        }
        now + self.liveness.shortest_wait(calls.pending() > 0 && !calls.has_data(), settings)
    }

    /// No timer of a session at rest falls due before this.
    pub(crate) fn resting_deadline(&self) -> Instant {
        self.tidy.due_at().min(self.liveness.silent_since() + self.liveness.keepalive_interval())
    }

    /// The session's alarm has rung. If it is in a bypass and nothing is due, gives the next time.
    pub(crate) fn snooze_in_bypass(&mut self, now: Instant) -> Option<Instant> {
        let overdue_at = self.overdue_at();
        if !self.is_bypassed() || (self.liveness.is_busy() && overdue_at == Instant::MAX) {
            return None;
        }
        self.tidy.postpone(self.tally.sent_at());
        let deadline = self.resting_deadline();
        if deadline <= now {
            return None;
        }
        self.expect_wake(deadline.min(overdue_at));
        Some(deadline)
    }

    /// Tells the session when the host will wake it, so that it can notice a host that stood still.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn expect_wake(&mut self, at: Instant) {
        self.liveness.expect_wake(at);
    }

    /// Call it before the log is used.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn end_bypass(&mut self, now: Instant) {
        if self.is_bypassed() {
            self.write_tally_into_log(now);
        }
    }

    /// The same, where the session's messages have proved to need the log.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn give_up_bypass(&mut self, now: Instant) {
        if self.is_bypassed() {
            self.write_tally_into_log(now);
            self.hold_off = HoldOff::AFTER_TROUBLE;
        }
    }

    /// Leaves the connection as if it had logged each packet and read each acknowledgement.
    #[inline(never)]
    fn write_tally_into_log(&mut self, now: Instant) {
        let (tally, next) = (self.tally, self.sent.next_number());
        self.tally.stop();
        let oldest = next - u64::from(tally.packets());
        self.sent.resume_logging(oldest - 1, tally.credit());

        let unlogged = self.sent.next_number()..next;
        let bytes = tally.bytes().saturating_sub(self.sent.bytes_in_flight());
        let wire_bytes = (bytes / (unlogged.end - unlogged.start).max(1) as u32)
            .clamp(WIRE_OVERHEAD + Whole::OVERHEAD as u32, self.packet_bytes());
        for number in unlogged {
            let packet = self.unlogged_packet((number - oldest) as u16, wire_bytes);
            self.sent.frames().push_back(SentFrame::unlogged(number));
            let frames_end = self.sent.frames().tail();
            self.sent.record(SentPacket { frames_end, ..packet });
        }

        self.liveness.message_sent();
        self.tidy.postpone(tally.sent_at());
        self.throttle.rest_since(tally.sent_at());
        if tally.acked_bytes() > 0 {
            self.controller.on_feedback(&Feedback {
                now,
                sent_at: now,
                acked_bytes: tally.acked_bytes(),
                in_flight_bytes: self.sent.bytes_in_flight(),
                ..Feedback::default()
            });
        }
    }
}
