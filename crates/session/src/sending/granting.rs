//! The credit that a session gives its peer.

/// The peer may send data in the packets up to `limit`, which never falls. While it does not wait
/// its turn it also has standing credit, which each `ACK` states anew.
#[derive(Debug, Default)]
pub(crate) struct Granting {
    limit: u64,
    /// Whether a grant has raised the limit since the last `ACK`.
    has_news: bool,
    /// How many of the packets so granted are for the peer's oldest message.
    favoured: u8,
    /// The low bits of the peer's newest packet when it was last granted more with no credit left.
    /// Until it sends another, nothing shows that it has heard.
    woken_at: Option<u16>,
    has_pinged: bool,
    /// How many packets the peer last said that it could use in a round trip.
    peer_window: u16,
    /// The low bits of the newest packet that has brought a demand.
    demand_at: u32,
    /// The standing credit of the last `ACK`.
    standing: u16,
    /// Whether the peer waits its turn, and so has no standing credit.
    is_queued: bool,
}

impl Granting {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_news(&self) -> bool {
        self.has_news
    }

    pub(crate) fn grant(&mut self, limit: u64, favoured: u8, largest: u64) {
        if self.limit <= largest {
            (self.woken_at, self.has_pinged) = (Some(largest as u16), false);
        }
        (self.limit, self.has_news) = (limit.max(self.limit), true);
        self.favoured = self.favoured.saturating_add(favoured);
    }

    /// Whether the news must come with a `PING`, so that this side's probe timer repeats it.
    ///
    /// The peer's own timer does that if the `ACK` `reports` a new packet. And a peer that had
    /// credit left will use it, which draws another `ACK`.
    pub(crate) fn needs_ping(&mut self, reports: bool, largest: u64) -> bool {
        self.woken_at.take_if(|at| reports || *at != largest as u16);
        self.woken_at.is_some() && !core::mem::replace(&mut self.has_pinged, true)
    }

    /// A packet was lost, which may have been that `PING`.
    pub(crate) fn repeat(&mut self, largest: u64) {
        if self.woken_at == Some(largest as u16) {
            (self.has_news, self.has_pinged) = (true, false);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn peer_window(&self) -> u16 {
        self.peer_window
    }

    /// Whether a packet after `number`, and no later than `largest`, has brought a demand. The
    /// peer's claim cannot tell, as a withdrawal ends it.
    pub(crate) fn has_later_demand(&self, number: u64, largest: u64) -> bool {
        let lead = u64::from(self.demand_at.wrapping_sub(number as u32));
        (1..=largest.saturating_sub(number)).contains(&lead)
    }

    /// Packet `number` has brought a demand. The peer keeps the standing credit that it is about
    /// to use, or it would stall for a round trip until its first grant.
    pub(crate) fn handle_demand(&mut self, window: u16, number: u64) {
        (self.peer_window, self.demand_at) = (window, number as u32);
        self.limit =
            self.limit.max(number + u64::from(core::mem::take(&mut self.standing).min(window)));
    }

    pub(crate) fn set_queued(&mut self, is_queued: bool) {
        self.is_queued = is_queued;
    }

    /// The `credit` of an `ACK` whose newest packet is `largest`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn credit(&mut self, largest: u64, standing: u16) -> u16 {
        (self.standing, self.has_news) = (standing, false);
        if self.limit <= largest && !self.is_queued {
            return standing;
        }
        if self.is_queued {
            self.standing = 0;
        }
        u16::try_from(self.limit.saturating_sub(largest)).unwrap_or(u16::MAX).max(self.standing)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_favoured(&mut self) -> u8 {
        core::mem::take(&mut self.favoured)
    }
}
