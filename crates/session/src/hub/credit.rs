//! Dividing the host's receive queue among the sessions that are using it.

use rtt_clock::{Instant, Nanos};

use super::settings::HubSettings;
use crate::settings::Grant;

const EPOCH: Nanos = Nanos::from_millis(10);
/// A session is busy from this many datagrams in an epoch, so keepalives take nobody's share.
const BUSY_FROM: u16 = 4;
/// A session is active from its first message in so many epochs. In a crowd, that is how long each
/// can take to come round.
const EPOCHS_PER_ERA: u32 = 32;

/// One session's datagrams in the last epoch in which it had any.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    epoch: u32,
    /// The last era in which it brought a message.
    era: u32,
    datagrams: u16,
    /// Whether it was active in the era before that one.
    was_active: bool,
    /// Whether it was busy in the epoch before that one.
    was_busy: bool,
}

impl Activity {
    /// Whether the session has had only one datagram in that epoch.
    pub(super) fn is_first(&self) -> bool {
        self.datagrams == 1
    }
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
    busy_now: u32,
    busy_before: u32,
    /// The larger of the two.
    most_busy: u32,
    /// Peers that were offered a session in this epoch, and may send before they are counted.
    offers: u32,
    grant: Grant,
    /// The same three by eras. An offer that has been taken up no longer counts.
    era: u32,
    era_ends: Instant,
    active: u32,
    active_before: u32,
    open_offers: u32,
    /// Each active session's part of the queue, which may be nothing.
    even_part: u16,
    received: u64,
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
            busy_now: 0,
            busy_before: 0,
            most_busy: 0,
            offers: 0,
            era: 2,
            era_ends: Instant::ZERO,
            active: 0,
            active_before: 0,
            open_offers: 0,
            even_part: grant.credit,
            received: 0,
            grant,
        }
    }

    /// What a peer may have in flight. One that `is_scheduled` can ask for more, so it gets only an
    /// even part. Any other gets at least two packets, and more than an even part while it is busy.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn grant(&self, activity: &Activity, is_scheduled: bool) -> Grant {
        let credit = match is_scheduled {
            true => self.even_part,
            false if activity.was_busy || activity.datagrams >= BUSY_FROM => self.grant.credit,
            false => self.even_part.max(2).min(self.grant.credit),
        };
        Grant { credit, ..self.grant }
    }

    /// How many datagrams the sessions have received.
    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// Counts a session that has just brought a message.
    pub(super) fn note_messages(&mut self, activity: &mut Activity) {
        if activity.era != self.era {
            activity.was_active = activity.era.wrapping_add(1) == self.era;
            (activity.era, self.active) = (self.era, self.active + 1);
            self.divide();
        }
    }

    /// A peer has taken up its offer.
    pub(super) fn note_accepted(&mut self) {
        self.open_offers = self.open_offers.saturating_sub(1);
    }

    /// How many peers are busy.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn busy(&self) -> u32 {
        self.most_busy
    }

    /// Counts a datagram of a session, and says whether it is one of its first few in this epoch.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note(&mut self, activity: &mut Activity, now: Instant) -> bool {
        if now >= self.epoch_ends {
            self.next_epoch(now);
        }
        self.received += 1;
        if activity.epoch != self.epoch {
            *activity = self.brought_up_to_date(*activity);
        }
        if activity.datagrams >= BUSY_FROM {
            return false;
        }
        activity.datagrams += 1;
        if activity.datagrams == BUSY_FROM {
            self.busy_now += 1;
            self.divide();
        }
        true
    }

    /// The same for a session that counts as busy already, at a time that has been noted.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_counted(&mut self) {
        self.received += 1;
    }

    /// A session has ended. Counting it on would starve a server whose sessions are short.
    pub(super) fn forget(&mut self, activity: Activity) {
        let activity = self.brought_up_to_date(activity);
        self.busy_now = self.busy_now.saturating_sub(u32::from(activity.datagrams >= BUSY_FROM));
        self.busy_before = self.busy_before.saturating_sub(activity.was_busy.into());
        let age = self.era.wrapping_sub(activity.era);
        self.active = self.active.saturating_sub((age == 0).into());
        let was_active = age == 1 || (age == 0 && activity.was_active);
        self.active_before = self.active_before.saturating_sub(was_active.into());
        self.divide();
    }

    #[cold]
    fn brought_up_to_date(&self, activity: Activity) -> Activity {
        match self.epoch.wrapping_sub(activity.epoch) {
            0 => activity,
            age => {
                let was_busy = age == 1 && activity.datagrams >= BUSY_FROM;
                Activity { epoch: self.epoch, datagrams: 0, was_busy, ..activity }
            }
        }
    }

    /// What a peer may send before its first acknowledgement.
    pub(super) fn offer(&mut self, is_scheduled: bool, now: Instant) -> Grant {
        if now >= self.epoch_ends {
            self.next_epoch(now);
        }
        self.offers = self.offers.saturating_add(1);
        let busy = self.most_busy;
        let grant = share(&self.queues, busy + 1, busy.saturating_add(self.offers));
        self.open_offers = self.open_offers.saturating_add(1);
        let senders = self.active.max(self.active_before).saturating_add(self.open_offers);
        if is_scheduled { Grant { credit: part(&self.queues, senders), ..grant } } else { grant }
    }

    #[cold]
    fn next_epoch(&mut self, now: Instant) {
        self.busy_before = if now < self.epoch_ends + EPOCH { self.busy_now } else { 0 };
        (self.busy_now, self.offers) = (0, 0);
        if now >= self.era_ends {
            let era = EPOCH * EPOCHS_PER_ERA.into();
            let is_next = now < self.era_ends + era;
            self.active_before = if is_next { self.active } else { 0 };
            self.era = self.era.wrapping_add(if is_next { 1 } else { 2 });
            (self.active, self.open_offers, self.era_ends) =
                (0, self.open_offers / 2 * u32::from(is_next), now + era);
        }
        (self.epoch, self.epoch_ends) = (self.epoch.wrapping_add(1), now + EPOCH);
        self.divide();
    }

    #[cold]
    fn divide(&mut self) {
        self.most_busy = self.busy_now.max(self.busy_before);
        let busy = self.most_busy.max(1);
        self.grant = share(&self.queues, busy, busy);
        self.even_part = part(&self.queues, self.active.max(self.active_before).max(busy));
    }
}

fn narrow(packets: u32) -> u16 {
    u16::try_from(packets).unwrap_or(u16::MAX)
}

/// An eighth of the queue is kept for acknowledgements and handshakes, which no credit covers.
fn part(queues: &Queues, senders: u32) -> u16 {
    narrow((queues.receive_datagrams - queues.receive_datagrams / 8) / senders)
}

fn share(queues: &Queues, senders: u32, fillers: u32) -> Grant {
    let fillers = if queues.fill_is_isolated { 1 } else { fillers };
    let fill_credit = narrow(queues.fill_datagrams.div_ceil(fillers));
    Grant { credit: part(queues, senders).max(2), fill_credit }
}
