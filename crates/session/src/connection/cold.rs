//! The state that only loss, silence, a troubled path or RC3 fill calls for.

use packet_codec::wire::Features;
use rtt_clock::Instant;

use super::path::Trouble;
use crate::sending::HarmWatch;
use crate::stats::Counters;
use crate::storage::Store;

/// It lies apart from its connection, so that it takes no room in the cache beside the state that
/// every packet needs. The parts are independent.
pub(super) struct Cold<S: Store> {
    /// From the first loss or error report, until the session rests on a path that is well.
    pub(super) trouble: Option<S::Boxed<Trouble>>,
    /// The largest datagram that both hellos allow.
    pub(super) ceiling: u16,
    pub(super) peer_features: Features,
    /// Only with RC3 on.
    pub(super) harm: Option<S::Boxed<HarmWatch>>,
    /// How many packets of RC3 fill the peer allows in flight.
    pub(super) fill_credit: u16,
    pub(super) rare: RareCounters,
    /// Only for an acceptor.
    pub(super) cookie_issued: Instant,
}

impl<S: Store> Default for Cold<S> {
    fn default() -> Self {
        let (trouble, ceiling, peer_features, harm, fill_credit, rare) = Default::default();
        Self {
            trouble,
            ceiling,
            peer_features,
            harm,
            fill_credit,
            rare,
            cookie_issued: Instant::ZERO,
        }
    }
}

/// The [`Counters`] of the same names.
#[derive(Clone, Copy, Default)]
pub(super) struct RareCounters {
    pub(super) retransmits: u64,
    pub(super) false_losses: u64,
    pub(super) probes: u64,
    pub(super) fill_sent: u64,
    pub(super) fill_back_offs: u64,
}

impl RareCounters {
    pub(super) fn counters(self) -> Counters {
        let Self { retransmits, false_losses, probes, fill_sent, fill_back_offs } = self;
        let rest = Counters::default();
        Counters { retransmits, false_losses, probes, fill_sent, fill_back_offs, ..rest }
    }
}
