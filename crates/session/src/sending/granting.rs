//! The credit that a session gives its peer.

/// The highest packet number with which the peer may send data. It never falls.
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
    /// Whether the peer waits its turn, and so has no standing credit.
    is_queued: bool,
}

impl Granting {
    #[inline(always)]
    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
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

    pub(crate) fn set_queued(&mut self, is_queued: bool) {
        self.is_queued = is_queued;
    }

    /// The `credit` of an `ACK` whose newest packet is `largest`.
    #[inline(always)]
    pub(crate) fn credit(&mut self, largest: u64, standing: u16) -> u16 {
        let standing = if self.is_queued { 0 } else { standing };
        (self.limit, self.has_news) = (self.limit.max(largest + u64::from(standing)), false);
        u16::try_from(self.limit - largest).unwrap_or(u16::MAX)
    }

    #[inline(always)]
    pub(crate) fn take_favoured(&mut self) -> u8 {
        core::mem::take(&mut self.favoured)
    }
}
