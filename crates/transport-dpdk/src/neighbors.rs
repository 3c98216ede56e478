//! The Ethernet addresses of neighbours, with ageing. Time is an argument, and nothing is sent here.
//!
//! A neighbour that has answered a question of ours is *proven*, and leaves only by falling idle.
//! All others are on probation in a short queue of their own, so a flood of strangers displaces
//! nothing but other strangers.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use packet_codec::net::MacAddr;
use rtt_clock::{Instant, Nanos};

const MAX_PROVEN: usize = 32_768;
const MAX_ON_PROBATION: usize = 1024;
/// How long an answer is believed before the question is asked again.
const FRESH: Nanos = Nanos::from_secs(30);
/// How long an entry outlives its last use.
const IDLE: Nanos = Nanos::from_secs(120);
const FIRST_RETRY: Nanos = Nanos::from_millis(10);
const RETRY: Nanos = Nanos::from_secs(1);
/// An address is forgotten after this many questions go unanswered.
const PATIENCE: u8 = 3;
/// Questions are broadcast, so together they are held to 5000 a second, after a burst of 1000.
const QUESTION_GAP: Nanos = Nanos::from_micros(200);
const QUESTION_BURST: u64 = 1000;

struct Entry {
    mac: Option<MacAddr>,
    is_proven: bool,
    unanswered: u8,
    ask_at: Instant,
    used_at: Instant,
}

/// Where to send, and whether to ask the neighbour now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lookup {
    pub(crate) mac: Option<MacAddr>,
    pub(crate) ask: bool,
}

#[derive(Default)]
pub(crate) struct Neighbors {
    entries: HashMap<IpAddr, Entry>,
    /// Holds every unproven entry, and some that have since been proven or have expired.
    probation: VecDeque<IpAddr>,
    proven: usize,
    questions_paid_until: Instant,
}

impl Neighbors {
    /// `remembered` is what the asking route used last. It stands in for a displaced entry.
    pub(crate) fn lookup(
        &mut self,
        ip: IpAddr,
        remembered: Option<MacAddr>,
        now: Instant,
    ) -> Lookup {
        let may_ask = self.questions_paid_until - now < QUESTION_GAP * QUESTION_BURST;
        let entry = self.entry(ip, remembered, now, now);
        entry.used_at = now;
        let ask = may_ask && now >= entry.ask_at;
        if !ask {
            return Lookup { mac: entry.mac, ask };
        }
        if entry.unanswered >= PATIENCE {
            entry.mac = None;
        }
        let backoff = (FIRST_RETRY * (1 << entry.unanswered.min(8))).min(RETRY);
        entry.ask_at = now + if entry.mac.is_some() { RETRY } else { backoff };
        entry.unanswered = entry.unanswered.saturating_add(1);
        let mac = entry.mac;
        self.questions_paid_until = self.questions_paid_until.max(now) + QUESTION_GAP;
        Lookup { mac, ask }
    }

    /// A frame for us came from this pair. That is enough to answer it, until it can be checked.
    pub(crate) fn glean(&mut self, ip: IpAddr, mac: MacAddr, now: Instant) {
        self.entry(ip, None, now + RETRY, now).mac.get_or_insert(mac);
    }

    /// ARP or neighbour discovery said where `ip` is. Says whether a known entry changed.
    pub(crate) fn update(
        &mut self,
        ip: IpAddr,
        mac: MacAddr,
        is_answer: bool,
        now: Instant,
    ) -> bool {
        let Some(entry) = self.entries.get_mut(&ip) else { return false };
        if is_answer && entry.unanswered > 0 {
            (entry.unanswered, entry.ask_at) = (0, now + FRESH);
            if !entry.is_proven && self.proven < MAX_PROVEN {
                entry.is_proven = true;
                self.proven += 1;
            }
        }
        entry.mac.replace(mac) != Some(mac)
    }

    /// After a link flap anything may have moved, so each entry is checked at its next use.
    pub(crate) fn doubt(&mut self, now: Instant) {
        for entry in self.entries.values_mut() {
            (entry.unanswered, entry.ask_at) = (0, now);
        }
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.entries.retain(|_, entry| now - entry.used_at < IDLE);
        self.proven = self.entries.values().filter(|entry| entry.is_proven).count();
    }

    fn entry(
        &mut self,
        ip: IpAddr,
        mac: Option<MacAddr>,
        ask_at: Instant,
        now: Instant,
    ) -> &mut Entry {
        if !self.entries.contains_key(&ip) {
            if self.probation.len() == MAX_ON_PROBATION
                && let Some(oldest) = self.probation.pop_front()
                && self.entries.get(&oldest).is_some_and(|entry| !entry.is_proven)
            {
                self.entries.remove(&oldest);
            }
            self.probation.push_back(ip);
        }
        let new = Entry { mac, is_proven: false, unanswered: 0, ask_at, used_at: now };
        self.entries.entry(ip).or_insert(new)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const MAC: MacAddr = MacAddr([2, 0, 0, 0, 0, 1]);
    const OTHER: MacAddr = MacAddr([2, 0, 0, 0, 0, 2]);
    const KNOWN: Lookup = Lookup { mac: Some(MAC), ask: false };

    fn ip(number: u32) -> IpAddr {
        Ipv4Addr::from(0x0a00_0000 + number).into()
    }

    fn at(millis: u64) -> Instant {
        Instant::ZERO + Nanos::from_millis(millis)
    }

    fn with_one_proven() -> Neighbors {
        let mut table = Neighbors::default();
        assert_eq!(table.lookup(ip(0), None, at(0)), Lookup { mac: None, ask: true });
        assert!(table.update(ip(0), MAC, true, at(0)));
        table
    }

    #[test]
    fn questions_to_a_silent_neighbour_back_off() {
        let mut table = Neighbors::default();
        let asked: Vec<_> = (0..3300).filter(|&ms| table.lookup(ip(0), None, at(ms)).ask).collect();
        assert_eq!(asked, [0, 10, 30, 70, 150, 310, 630, 1270, 2270, 3270]);
    }

    #[test]
    fn an_old_answer_is_used_while_it_is_checked_and_then_forgotten() {
        let mut table = with_one_proven();
        assert_eq!(table.lookup(ip(0), None, at(29_999)), KNOWN);
        for ms in [30_000, 31_000, 32_000] {
            assert_eq!(table.lookup(ip(0), None, at(ms)), Lookup { ask: true, ..KNOWN });
        }
        assert_eq!(table.lookup(ip(0), Some(MAC), at(33_000)), Lookup { mac: None, ask: true });
        assert!(table.update(ip(0), OTHER, true, at(33_001)));
        assert_eq!(table.lookup(ip(0), None, at(33_002)).mac, Some(OTHER));
    }

    #[test]
    fn idle_entries_expire_and_a_flap_casts_doubt() {
        let mut table = with_one_proven();
        table.doubt(at(5));
        assert_eq!(table.lookup(ip(0), None, at(5)), Lookup { ask: true, ..KNOWN });
        table.expire(at(120_004));
        assert_eq!(table.proven, 1);
        table.expire(at(120_005));
        assert_eq!((table.entries.len(), table.proven), (0, 0));
    }

    #[test]
    fn strangers_are_answered_without_a_question_and_displace_nobody() {
        let mut table = with_one_proven();
        for stranger in 1..100_000 {
            table.glean(ip(stranger), OTHER, at(1));
            table.update(ip(stranger), OTHER, true, at(1));
            assert_eq!(
                table.lookup(ip(stranger), None, at(1)),
                Lookup { mac: Some(OTHER), ..KNOWN }
            );
        }
        table.glean(ip(0), OTHER, at(1));
        assert_eq!(table.lookup(ip(0), None, at(2)), KNOWN);
        assert_eq!((table.entries.len(), table.proven), (MAX_ON_PROBATION + 1, 1));
        // A route whose entry was displaced goes on sending.
        assert_eq!(table.lookup(ip(1), Some(MAC), at(2)), Lookup { ask: true, ..KNOWN });
    }

    #[test]
    fn the_table_and_the_rate_of_questions_are_bounded() {
        let mut table = Neighbors::default();
        let asked = (0..5000).filter(|&number| table.lookup(ip(number), None, at(0)).ask).count();
        assert_eq!(asked as u64, QUESTION_BURST);
        for number in 0..50_000 {
            table.lookup(ip(number), None, at(1000 + u64::from(number)));
            table.update(ip(number), MAC, true, at(1000 + u64::from(number)));
        }
        assert_eq!(table.entries.len(), MAX_PROVEN + MAX_ON_PROBATION);
    }
}
