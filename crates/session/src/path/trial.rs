//! One experiment on a path: padded `PING`s whose loss would show a fault, and a control.
//!
//! The **probes** go first: one large datagram, or several in one batch. The **escorts** follow at
//! once, with as many bytes in a form that is known to pass. A queue that had no room for the
//! probes has none for all the escorts, so only a fault of the path loses the first and spares
//! the second. The escorts' acknowledgements also show that loss without a timeout.

/// What a trial has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Every probe arrived.
    Passed,
    /// No probe arrived, and every escort did.
    Failed,
    /// The path was losing other datagrams too.
    Unclear,
}

/// A datagram of a trial that is to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    pub(crate) len: u16,
    /// Whether the device may join it with its neighbours.
    pub(crate) is_batched: bool,
}

/// Datagrams of one size, and what has become of them.
#[derive(Clone, Copy, Debug)]
struct Group {
    len: u16,
    count: u8,
    acked: u8,
    lost: u8,
}

/// Its datagrams take consecutive packet numbers, from `first`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trial {
    first: u64,
    sent: u8,
    probes: Group,
    escorts: Group,
}

impl Trial {
    /// Whether the path carries `len` bytes, where it is known to carry `safe`. It takes up to
    /// `most` packets.
    pub(super) fn of_size(len: u16, safe: u16, first: u64, most: u8) -> Self {
        let escort_len = len.div_ceil(3).min(safe);
        let escorts = len.div_ceil(escort_len).min(u16::from(most) - 1) as u8;
        Self::new(first, (len, 1), (escort_len, escorts))
    }

    /// Whether it carries a batch of `bytes`, in datagrams of `len`.
    pub(super) fn of_batch(bytes: u32, len: u16, first: u64, most: u8) -> Self {
        let count = bytes.div_ceil(len.into()).min(u32::from(most / 2)).max(2) as u8;
        Self::new(first, (len, count), (len, count))
    }

    fn new(first: u64, probes: (u16, u8), escorts: (u16, u8)) -> Self {
        let group = |(len, count)| Group { len, count, acked: 0, lost: 0 };
        Self { first, sent: 0, probes: group(probes), escorts: group(escorts) }
    }

    pub(super) fn probe_len(&self) -> u16 {
        self.probes.len
    }

    pub(super) fn next_to_send(&self) -> Option<Probe> {
        if self.sent < self.probes.count {
            Some(Probe { len: self.probes.len, is_batched: self.probes.count > 1 })
        } else {
            let is_left = self.sent < self.probes.count + self.escorts.count;
            is_left.then_some(Probe { len: self.escorts.len, is_batched: false })
        }
    }

    pub(super) fn note_sent(&mut self) {
        self.sent += 1;
    }

    /// Takes the fate of any packet, and gives the outcome once that is certain.
    pub(super) fn note_fate(&mut self, number: u64, has_arrived: bool) -> Option<Outcome> {
        let place = number.checked_sub(self.first).filter(|&place| place < self.sent.into())?;
        let group =
            if place < self.probes.count.into() { &mut self.probes } else { &mut self.escorts };
        *(if has_arrived { &mut group.acked } else { &mut group.lost }) += 1;
        let Self { probes, escorts, .. } = self;
        if probes.acked == probes.count {
            Some(Outcome::Passed)
        } else if probes.lost == probes.count && escorts.acked == escorts.count {
            Some(Outcome::Failed)
        } else {
            let is_spoilt = probes.lost > 0 && (probes.acked > 0 || escorts.lost > 0);
            is_spoilt.then_some(Outcome::Unclear)
        }
    }
}
