//! What keeps thousands of sessions from probing a slow peer to death, and from giving it up.
//!
//! A peer that is merely behind answers every session late. Each would probe it, which puts it
//! further behind, until some session has heard nothing for its timeout. So probes are rationed,
//! and a peer that answers any of its sessions counts as alive for them all. A session whose own
//! probes keep going unanswered still ends.

use core::net::{IpAddr, SocketAddr};

use rtt_clock::{Instant, Nanos};

/// Peers share so many places by their hash, which bounds the memory and the probes of the hub.
const PLACES: usize = 32;
/// The peers of one place may probe this often, and save up for so many probes.
const PLACE_INTERVAL: Nanos = Nanos::from_millis(1);
const PLACE_BURST: u64 = 16;
/// Probes beyond those share one ration: one this often, and one for so many datagrams received.
const SHARED_INTERVAL: Nanos = Nanos::from_micros(200);
const SHARED_BURST: u64 = 64;
const DATAGRAMS_PER_PROBE: u64 = 8;

/// Names an endpoint: an address, and a shard behind it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PeerHash(u64);

impl PeerHash {
    pub(super) fn of(address: SocketAddr, shard: u8) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => u128::from(ip.to_bits()),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let within_host = u64::from(address.port()) << 8 | u64::from(shard);
        // In a crowd nearly every datagram needs this, so it is three multiplications.
        let mix = |hash: u64, word: u64| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        Self([(ip >> 64) as u64, ip as u64, within_host].into_iter().fold(1, mix))
    }

    /// Which of so many places the peer has.
    pub(super) fn place_among(self, places: usize) -> usize {
        self.0 as usize % places
    }
}

/// A token bucket, as the time at which it would be full again.
#[derive(Clone, Copy, Debug, Default)]
struct Ration(Instant);

impl Ration {
    fn take(&mut self, interval: Nanos, burst: u64, now: Instant) -> bool {
        let has_any = self.0 <= now + interval * burst;
        if has_any {
            self.0 = self.0.max(now) + interval;
        }
        has_any
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Place {
    ration: Ration,
    /// The peer that was heard last, and when.
    heard: (PeerHash, Instant),
}

#[derive(Debug, Default)]
pub(super) struct Crowd {
    places: [Place; PLACES],
    shared: Ration,
    /// The hub's count of datagrams received, as far as they have been spent on probes.
    spent: u64,
}

impl Crowd {
    fn place(&mut self, peer: PeerHash) -> &mut Place {
        &mut self.places[peer.place_among(PLACES)]
    }

    /// A session of this peer has shown that the path works in both directions.
    pub(super) fn note_heard(&mut self, peer: PeerHash, now: Instant) {
        self.place(peer).heard = (peer, now);
    }

    /// When one last did, if that is still known.
    pub(super) fn heard_at(&mut self, peer: PeerHash) -> Option<Instant> {
        let (last, at) = self.place(peer).heard;
        (last == peer).then_some(at)
    }

    /// Takes a probe from the ration of a peer's own place, so that a crowd elsewhere cannot delay it.
    pub(super) fn take_own(&mut self, peer: PeerHash, now: Instant) -> bool {
        self.place(peer).ration.take(PLACE_INTERVAL, PLACE_BURST, now)
    }

    /// Takes a probe from the shared ration, when the hub has `received` so many datagrams in all.
    pub(super) fn take_shared(&mut self, received: u64, now: Instant) -> bool {
        self.spent = self.spent.max(received.saturating_sub(SHARED_BURST * DATAGRAMS_PER_PROBE));
        let is_earned = received - self.spent >= DATAGRAMS_PER_PROBE;
        if is_earned {
            self.spent += DATAGRAMS_PER_PROBE;
        }
        is_earned || self.shared.take(SHARED_INTERVAL, SHARED_BURST, now)
    }

    /// When the shared ration next has a probe, if no datagram comes first.
    pub(super) fn refills_at(&self) -> Instant {
        self.shared.0 - SHARED_INTERVAL * SHARED_BURST
    }
}
