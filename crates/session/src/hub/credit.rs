//! Dividing the host's receive queue among the sessions that are using it.

use rtt_clock::{Instant, Nanos};

use super::settings::HubSettings;
use crate::settings::Grant;

const EPOCH: Nanos = Nanos::from_millis(10);
/// A session is busy from this many datagrams in an epoch, so keepalives take nobody's share.
const BUSY_FROM: u32 = 4;

/// One session's datagrams in the last epoch in which it had any.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    epoch: u32,
    datagrams: u32,
    /// Whether it was busy in the epoch before that one.
    was_busy: bool,
}

#[derive(Clone, Copy, Debug)]
struct Queues {
    receive_datagrams: u32,
    fill_datagrams: u32,
    fill_is_isolated: bool,
}

/// Counts the busy sessions of this epoch and the last. `grant` divides the queues by the larger
/// of the two counts.
#[derive(Debug)]
pub(super) struct Credits {
    queues: Queues,
    epoch: u32,
    epoch_ends: Instant,
    busy: u32,
    busy_before: u32,
    /// Peers that were offered a session in this epoch, and may send before they are counted.
    offers: u32,
    grant: Grant,
}

impl Credits {
    pub(super) fn new(settings: &HubSettings) -> Self {
        let HubSettings { receive_datagrams, fill_datagrams, fill_is_isolated, .. } = *settings;
        let queues = Queues { receive_datagrams, fill_datagrams, fill_is_isolated };
        let grant = share(&queues, 1, 1);
        Self {
            queues,
            epoch: 0,
            epoch_ends: Instant::ZERO,
            busy: 0,
            busy_before: 0,
            offers: 0,
            grant,
        }
    }

    /// What each peer may have in flight.
    #[inline(always)]
    pub(super) fn grant(&self) -> Grant {
        self.grant
    }

    /// How many peers are busy.
    #[inline(always)]
    pub(super) fn busy(&self) -> u32 {
        self.busy.max(self.busy_before)
    }

    /// Counts a datagram of a session.
    #[inline(always)]
    pub(super) fn note(&mut self, activity: &mut Activity, now: Instant) {
        if now >= self.epoch_ends {
            self.next_epoch(now);
        }
        if activity.epoch != self.epoch {
            *activity = self.brought_up_to_date(*activity);
        }
        activity.datagrams += 1;
        if activity.datagrams == BUSY_FROM {
            self.busy += 1;
            self.divide();
        }
    }

    /// A session has ended. Counting it on would starve a server whose sessions are short.
    pub(super) fn forget(&mut self, activity: Activity) {
        let activity = self.brought_up_to_date(activity);
        self.busy = self.busy.saturating_sub(u32::from(activity.datagrams >= BUSY_FROM));
        self.busy_before = self.busy_before.saturating_sub(activity.was_busy.into());
        self.divide();
    }

    #[cold]
    fn brought_up_to_date(&self, activity: Activity) -> Activity {
        match self.epoch.wrapping_sub(activity.epoch) {
            0 => activity,
            age => {
                let was_busy = age == 1 && activity.datagrams >= BUSY_FROM;
                Activity { epoch: self.epoch, datagrams: 0, was_busy }
            }
        }
    }

    /// What a peer may send before its first acknowledgement.
    pub(super) fn offer(&mut self, now: Instant) -> Grant {
        if now >= self.epoch_ends {
            self.next_epoch(now);
        }
        self.offers = self.offers.saturating_add(1);
        let busy = self.busy.max(self.busy_before);
        share(&self.queues, busy + 1, busy.saturating_add(self.offers))
    }

    #[cold]
    fn next_epoch(&mut self, now: Instant) {
        self.busy_before = if now < self.epoch_ends + EPOCH { self.busy } else { 0 };
        (self.busy, self.offers) = (0, 0);
        (self.epoch, self.epoch_ends) = (self.epoch.wrapping_add(1), now + EPOCH);
        self.divide();
    }

    #[cold]
    fn divide(&mut self) {
        let busy = self.busy.max(self.busy_before).max(1);
        self.grant = share(&self.queues, busy, busy);
    }
}

fn share(queues: &Queues, senders: u32, fillers: u32) -> Grant {
    let narrow = |packets: u32| u16::try_from(packets).unwrap_or(u16::MAX);
    // An eighth is kept for acknowledgements and handshakes, which no credit covers.
    let normal = queues.receive_datagrams - queues.receive_datagrams / 8;
    let fillers = if queues.fill_is_isolated { 1 } else { fillers };
    Grant {
        credit: narrow((normal / senders).max(2)),
        fill_credit: narrow(queues.fill_datagrams.div_ceil(fillers)),
    }
}
