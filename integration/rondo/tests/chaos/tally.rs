//! Counts of what happened, which show that the seeds reach the hard paths.

use std::collections::BTreeMap;
use std::fmt;

use rondo::Stats;

use crate::plan::Sessions;

const HARD_PATHS: &[&str] = &[
    "acceptor: Cancelled",
    "acceptor: SessionEnded",
    "acceptor: StreamCancelled",
    "acceptor: finished",
    "acceptor: finished early",
    "call: Application",
    "call: Cancelled, did not run",
    "call: Cancelled, may have run",
    "call: DeadlineExceeded, did not run",
    "call: DeadlineExceeded, may have run",
    "call: NoSuchMethod",
    "call: Overloaded",
    "call: ReplyBudget",
    "call: ReplyTooLarge",
    "call: SessionEnded, did not run",
    "call: SessionEnded, may have run",
    "call: Unanswered",
    "call: nested",
    "call: over 1 MiB succeeded",
    "call: refused at once, Closed",
    "call: refused at once, TooLarge",
    "call: refused at once, TooLargeWithHeaders",
    "call: refused at once, WouldBlock",
    "dropped: bad_cookie",
    "dropped: crc",
    "dropped: no_slot",
    "dropped: replayed",
    "dropped: unknown_session",
    "dropped: wrong_address",
    "headers: after an empty body",
    "headers: after over 32 KiB",
    "headers: at their limit",
    "message: empty",
    "message: over 32 KiB",
    "message: over the window",
    "message: refused, TooLarge",
    "message: refused, WouldBlock",
    "message: under 8 KiB",
    "message: up to 32 KiB",
    "opener: Application",
    "opener: Cancelled",
    "opener: Cancelled, did not run",
    "opener: DeadlineExceeded",
    "opener: DeadlineExceeded, did not run",
    "opener: NoSuchMethod, did not run",
    "opener: Overloaded, did not run",
    "opener: Refused, did not run",
    "opener: ReplyTooLarge",
    "opener: SessionEnded",
    "opener: SessionEnded, did not run",
    "opener: StreamCancelled",
    "opener: had trailers",
    "opener: succeeded",
    "packets: duplicate frames",
    "packets: false losses",
    "packets: fill",
    "packets: retransmits",
    "packets: ring overflows",
    "request: abandoned",
    "session: Aborted",
    "session: Closed",
    "session: PeerAborted",
    "session: PeerClosed",
    "session: Refused",
    "session: Reset",
    "session: TimedOut",
    "session: Unreachable",
    "session: moved",
    "session: narrowed",
    "stream: answered a call",
    "stream: half-closed",
    "stream: its call failed first",
    "stream: met end_streams",
    "stream: paused",
    "stream: refused at once, Closed",
    "stream: refused at once, WouldBlock",
    "stream: writable again",
];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub(crate) fn add(&mut self, what: &str, count: u64) {
        match self.0.get_mut(what) {
            Some(total) => *total += count,
            None => drop(self.0.insert(what.to_owned(), count)),
        }
    }

    /// Counts a value of an enum under the name of its variant.
    pub(crate) fn add_variant(&mut self, prefix: &str, value: impl fmt::Debug, suffix: &str) {
        let text = format!("{value:?}");
        let name = text.split(['(', ' ']).next().unwrap();
        self.add(&format!("{prefix} {name}{suffix}"), 1);
    }

    pub(crate) fn add_stats(&mut self, stats: &Stats) {
        self.add("packets: sent", stats.counters.datagrams_sent);
        self.add("packets: retransmits", stats.counters.retransmits);
        self.add("packets: false losses", stats.counters.false_losses);
        self.add("packets: duplicate frames", stats.counters.duplicates);
        self.add("packets: fill", stats.counters.fill_sent);
        self.add("packets: ring overflows", stats.transport.rx_overflow);
        for (reason, count) in stats.drops.iter() {
            self.add(&format!("dropped: {}", reason.name()), count);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, &count)| self.add(what, count));
    }

    pub(crate) fn assert_hard_paths_were_reached(&self, sessions: Sessions) {
        let own = if sessions == Sessions::Protected {
            &["dropped: forged", "keys: updates"][..]
        } else {
            // This is too rare for the fewer seeds that run under TLS.
            &["stream: outlasted its session"]
        };
        for &path in HARD_PATHS.iter().chain(own) {
            assert!(self.0.get(path).is_some_and(|&count| count > 0), "no seed reached {path:?}");
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}
