//! Keeping the packets that have been granted within the host's receive queue.

use rtt_clock::{Instant, Nanos};

/// A peer that has used none of its grant for between one and two of these no longer counts.
const EPOCH: Nanos = Nanos::from_millis(100);

/// One claim's part of the count.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reservation {
    packets: u32,
    epoch: u32,
}

/// Counts the packets that are granted and have not come, by the epoch in which their peer was
/// last granted, or used a grant. Without epochs, a dead peer would hold its room until it timed out.
#[derive(Debug, Default)]
pub(super) struct Room {
    packets: [u32; 2],
    epoch: u32,
    epoch_ends: Instant,
}

impl Room {
    pub(super) fn reserved(&self) -> u32 {
        self.packets[0] + self.packets[1]
    }

    /// When reservations next lapse.
    pub(super) fn lapses_at(&self) -> Instant {
        self.epoch_ends
    }

    pub(super) fn handle_time(&mut self, now: Instant) {
        if now >= self.epoch_ends {
            (self.packets, self.epoch) = ([0, self.packets[0]], self.epoch.wrapping_add(1));
            self.epoch_ends = now + EPOCH;
        }
    }

    /// Replaces a reservation with one of so many packets. One that stays the same goes on ageing:
    /// a peer that leaves its grant unused, and sends only bare `ACK`s, must not keep it for ever.
    pub(super) fn set(&mut self, reservation: &mut Reservation, packets: u32) {
        if packets == reservation.packets {
            return;
        }
        if let Some(count) =
            self.packets.get_mut(self.epoch.wrapping_sub(reservation.epoch) as usize)
        {
            *count = count.saturating_sub(reservation.packets);
        }
        self.packets[0] += packets;
        *reservation = Reservation { packets, epoch: self.epoch };
    }
}

#[cfg(test)]
mod tests {
    use super::{EPOCH, Instant, Reservation, Room};

    #[test]
    fn an_unused_grant_lapses_although_its_peer_is_heard() {
        let (mut room, mut reservation) = (Room::default(), Reservation::default());
        let reserved = [0, 1, 2, 3].map(|epoch| {
            room.handle_time(Instant::ZERO + EPOCH * epoch);
            room.set(&mut reservation, 10);
            room.reserved()
        });
        assert_eq!(reserved, [10, 10, 0, 0]);
    }
}
