//! Finding out what a path carries: how large a datagram (RFC 8899), and whether GSO batches.
//!
//! A run of losses raises a suspicion, and trials confirm it. Only then does the session change
//! what it sends, so a full queue changes nothing. The peer needs only to acknowledge `PING`s.

mod losses;
mod search;
mod trial;

use rtt_clock::{Instant, Nanos};

use self::losses::{BurstLosses, LargeLosses};
use self::search::{Retry, Search};
pub(crate) use self::trial::Probe;
use self::trial::{Outcome, Trial};
use crate::recovery::{SentPacket, Written};
use crate::settings::{MIN_DATAGRAM, Settings, WIRE_OVERHEAD};

/// What a session falls back to. Every path must carry it.
const BASE: u16 = MIN_DATAGRAM as u16;
/// So many failed trials in a row are proof: RFC 8899's `MAX_PROBES`.
const PROOF: u8 = 3;
/// The wait after a trial that met congestion. It doubles, up to 128 ms.
const FIRST_PAUSE: Nanos = Nanos::from_millis(1);
const MOST_DOUBLINGS: u8 = 7;

/// What a trial is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Question {
    /// Does the path drop datagrams of a size that is in use?
    #[default]
    BlackHole,
    /// Does it carry a larger size?
    Larger,
    /// Does it carry batches?
    Batches,
}

/// What the connection must act on, besides a change of [`size`](PathWatch::size).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// The recent losses were the path's fault, so the controller has slowed down for nothing.
    NoCongestion,
    /// Datagrams of this many bytes are lost, and there is no smaller size to fall back to.
    TooNarrow(u16),
}

/// What one session knows of its path, once that has lost something. One trial runs at a time.
#[derive(Debug, Default)]
pub(crate) struct PathWatch {
    search: Search,
    large_losses: LargeLosses,
    burst_losses: BurstLosses,
    /// While batching is off: the bytes of a batch that the path drops.
    dropped_batch: Option<u32>,
    batch_retry: Retry,
    trial: Option<Trial>,
    /// What the present or the last trial was for, and how many in a row have failed.
    question: Question,
    failures: u8,
    /// How many trials in a row have been unclear, and when the next may start.
    unclear: u8,
    paused_until: Instant,
    finding: Option<Finding>,
}

impl PathWatch {
    /// For a session that sends the largest datagrams that its handshake allows.
    pub(crate) fn new(ceiling: u16) -> Self {
        Self { search: Search::at_ceiling(ceiling), ..Self::default() }
    }

    /// The largest datagram to send.
    pub(crate) fn size(&self) -> u16 {
        self.search.size()
    }

    pub(crate) fn allows_batches(&self) -> bool {
        self.dropped_batch.is_none()
    }

    pub(crate) fn take_finding(&mut self) -> Option<Finding> {
        self.finding.take()
    }

    /// Whether there is or will be something to try. If not, a new watch would do as well.
    pub(crate) fn has_questions(&self) -> bool {
        self.trial.is_some()
            || !self.search.is_at_ceiling()
            || !self.allows_batches()
            || self.large_losses.suspect().is_some()
            || self.burst_losses.suspect().is_some()
    }

    /// Whether it must be told of every acknowledged packet. If not, the first of a run of fragments
    /// stands for them all, as they have one size.
    pub(crate) fn needs_each_ack(&self) -> bool {
        self.burst_losses.has_run()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn note_acked(&mut self, number: u64, packet: &SentPacket, now: Instant) {
        self.large_losses.note_acked(len_of(packet));
        if packet.frame_count > 0 {
            self.burst_losses.note_acked(number, len_of(packet), packet.written);
        } else if let Some(outcome) = self.trial.as_mut().and_then(|t| t.note_fate(number, true)) {
            self.conclude(outcome, now);
        }
    }

    /// Takes a packet of data or of a trial. Says whether its loss may be a sign of congestion.
    /// That of a trial's is not, nor that of a datagram which has since proved too large.
    pub(crate) fn note_lost(
        &mut self,
        number: u64,
        packet: &SentPacket,
        settings: &Settings,
        now: Instant,
    ) -> bool {
        let len = len_of(packet);
        if packet.written == Written::InTrial {
            if let Some(outcome) = self.trial.as_mut().and_then(|t| t.note_fate(number, false)) {
                self.conclude(outcome, now);
            }
            return false;
        } else if len > self.size() {
            return false;
        }
        if settings.sends_batches && self.allows_batches() {
            self.burst_losses.note_lost(number, len, packet.written);
        }
        self.large_losses.note_lost(len, packet.sent_at, settings.peer_timeout, now);
        if let Some(lost) = self.large_losses.suspect()
            && self.large_losses.has_outlasted(settings.peer_timeout)
        {
            if self.size() > BASE {
                // No trial has been clear. Small datagrams are the last thing left to try.
                self.fall_to_base(lost);
            } else if self.question == Question::BlackHole && self.failures >= PROOF {
                self.finding = Some(Finding::TooNarrow(lost));
            }
        }
        true
    }

    /// The host or a router has said that the path takes no more than `len` bytes.
    pub(crate) fn note_limit(&mut self, len: usize) {
        let len = u16::try_from(len).unwrap_or(u16::MAX);
        // RFC 8899, 4.6.2: a report never raises the size, and one below the base is not believed.
        if (BASE..self.size()).contains(&len) {
            self.search.fall_back(len, len + 1);
            self.forget_evidence();
        }
    }

    /// The session has moved to another path, which allows `ceiling` at most.
    pub(crate) fn start_over(&mut self, ceiling: u16) {
        self.search.start_over(ceiling);
        *self = Self { search: self.search, ..Self::default() };
    }

    /// Starts a trial if one is due. Its first packet will have this number, and the log has room
    /// for `most`, which is at least two.
    pub(crate) fn plan_trial(&mut self, number: u64, most: u8, now: Instant) {
        if self.trial.is_some() || now < self.paused_until {
            return;
        }
        let size = self.size();
        let batch = match self.dropped_batch {
            Some(bytes) => self.batch_retry.is_due(now).then_some(bytes),
            None => self.burst_losses.suspect(),
        };
        let (question, trial) = if let Some(len) = self.large_losses.suspect() {
            (Question::BlackHole, Trial::of_size(len, BASE, number, most))
        } else if let Some(bytes) = batch.filter(|_| most >= 4) {
            (Question::Batches, Trial::of_batch(bytes, size, number, most))
        } else if let Some(len) = self.search.next_probe(now) {
            (Question::Larger, Trial::of_size(len, size, number, most))
        } else {
            return;
        };
        if question != core::mem::replace(&mut self.question, question) {
            self.failures = 0;
        }
        self.trial = Some(trial);
    }

    /// The datagram of the present trial that is to go next. No other tracked packet may go first.
    pub(crate) fn next_probe(&self) -> Option<Probe> {
        self.trial?.next_to_send()
    }

    pub(crate) fn note_probe_sent(&mut self) {
        self.trial.iter_mut().for_each(Trial::note_sent);
    }

    #[cold]
    fn conclude(&mut self, outcome: Outcome, now: Instant) {
        let Some(len) = self.trial.take().map(|trial| trial.probe_len()) else { return };
        match outcome {
            Outcome::Passed => (self.failures, self.unclear) = (0, 0),
            Outcome::Failed => (self.failures, self.unclear) = (self.failures.saturating_add(1), 0),
            Outcome::Unclear => self.pause(now),
        }
        match self.question {
            Question::BlackHole => self.conclude_black_hole(now),
            Question::Larger => self.conclude_larger(len, outcome, now),
            Question::Batches => self.conclude_batches(outcome, now),
        }
    }

    fn pause(&mut self, now: Instant) {
        self.paused_until = now + FIRST_PAUSE * (1 << self.unclear);
        self.unclear = (self.unclear + 1).min(MOST_DOUBLINGS);
    }

    fn conclude_black_hole(&mut self, now: Instant) {
        match self.large_losses.suspect() {
            None => self.failures = 0,
            Some(_) if self.failures < PROOF => {}
            Some(lost) if self.size() > BASE => self.fall_to_base(lost),
            // The path may yet heal, and the session has until its timeout.
            Some(_) => self.paused_until = now + FIRST_PAUSE * (1 << MOST_DOUBLINGS),
        }
    }

    fn conclude_larger(&mut self, len: u16, outcome: Outcome, now: Instant) {
        if outcome == Outcome::Passed {
            self.search.note_passed(len);
        } else if !self.search.is_at_edge() {
            self.search.note_lost(len);
            self.failures = 0;
        } else if self.failures >= PROOF || self.search.is_complete() {
            self.search.complete(now);
            self.failures = 0;
        }
    }

    fn conclude_batches(&mut self, outcome: Outcome, now: Instant) {
        match (outcome, self.dropped_batch) {
            (Outcome::Passed, Some(_)) => self.dropped_batch = None,
            (_, Some(_)) => self.batch_retry.put_off(now),
            (Outcome::Passed | Outcome::Unclear, None) => self.burst_losses.note_false_alarm(),
            (Outcome::Failed, None) if self.failures >= PROOF => {
                self.dropped_batch = self.burst_losses.suspect();
                self.batch_retry.put_off(now);
                self.forget_evidence();
                self.finding = Some(Finding::NoCongestion);
            }
            (Outcome::Failed, None) => {}
        }
    }

    fn fall_to_base(&mut self, lost: u16) {
        self.search.fall_back(BASE, lost);
        self.forget_evidence();
        self.finding = Some(Finding::NoCongestion);
    }

    /// What the session sends has changed, so earlier losses say nothing of it.
    fn forget_evidence(&mut self) {
        self.burst_losses.end_run();
        (self.large_losses, self.trial, self.failures) = Default::default();
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn len_of(packet: &SentPacket) -> u16 {
    packet.wire_bytes.saturating_sub(WIRE_OVERHEAD as u16)
}

#[test]
fn each_ack_is_needed_from_a_lost_burst_until_one_as_large_has_arrived() {
    let settings = Settings { sends_batches: true, ..Settings::default() };
    let packet = |place| SentPacket {
        frame_count: 1,
        wire_bytes: 1500,
        written: if place == 0 { Written::First } else { Written::Following },
        ..SentPacket::default()
    };
    let mut watch = PathWatch::new(1472);
    watch.note_lost(1, &packet(0), &settings, Instant::ZERO);
    assert!(!watch.needs_each_ack());
    for place in 0..8 {
        watch.note_lost(10 + place, &packet(place), &settings, Instant::ZERO);
    }
    for place in 0..8 {
        assert!(watch.needs_each_ack(), "{place}");
        watch.note_acked(20 + place, &packet(place), Instant::ZERO);
    }
    assert!(!watch.needs_each_ack());
}
