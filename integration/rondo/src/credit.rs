//! Dividing the transport's receive queue among the sessions that are using it.

use rondo_session::Grant;
use rondo_transport::Limits;
use rtt_clock::{Instant, Nanos};

const EPOCH: Nanos = Nanos::from_millis(10);
/// A session is busy from this many datagrams in an epoch, so keepalives take nobody's share.
const BUSY_FROM: u32 = 4;

/// One session's datagrams in the last epoch in which it had any.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    epoch: u32,
    datagrams: u32,
    /// Whether it was busy in the epoch before that one.
    was_busy: bool,
}

#[derive(Debug)]
pub(crate) struct Credits {
    limits: Limits,
    epoch: u32,
    epoch_ends: Instant,
    busy: u32,
    busy_before: u32,
    /// Peers that were offered a session in this epoch, and may send before they are counted.
    offers: u32,
    pub(crate) grant: Grant,
}

impl Credits {
    pub(crate) fn new(limits: Limits) -> Self {
        let grant = share(&limits, 1, 1);
        Self {
            limits,
            epoch: 0,
            epoch_ends: Instant::ZERO,
            busy: 0,
            busy_before: 0,
            offers: 0,
            grant,
        }
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, activity: &mut Activity, now: Instant) {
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
    pub(crate) fn forget(&mut self, activity: Activity) {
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
    pub(crate) fn offer(&mut self, now: Instant) -> Grant {
        if now >= self.epoch_ends {
            self.next_epoch(now);
        }
        self.offers = self.offers.saturating_add(1);
        let busy = self.busy.max(self.busy_before);
        share(&self.limits, busy + 1, busy.saturating_add(self.offers))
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
        self.grant = share(&self.limits, busy, busy);
    }
}

fn share(limits: &Limits, senders: u32, fillers: u32) -> Grant {
    let narrow = |packets: u32| u16::try_from(packets).unwrap_or(u16::MAX);
    // An eighth is kept for acknowledgements and handshakes, which no credit covers.
    let normal = limits.receive_datagrams - limits.receive_datagrams / 8;
    let fillers = if limits.fill_is_isolated { 1 } else { fillers };
    Grant {
        credit: narrow((normal / senders).max(2)),
        fill_credit: narrow(limits.fill_datagrams.div_ceil(fillers)),
    }
}
