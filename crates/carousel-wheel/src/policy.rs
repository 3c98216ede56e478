//! Limits on the sum of many flows.

use crate::{Pacer, Rate, Span, Time};

/// A limit on the bytes per second, the packets per second, or both, of all that passes through it.
///
/// A policy never looks at queued packets. It keeps its own timestamp, which each packet advances,
/// and the packet leaves at the latest of the timestamps that apply to it:
///
/// ```
/// use carousel_wheel::{Pacer, Policy, Rate, Span, Time};
///
/// let mut flow = Pacer::new();
/// let mut tenant = Policy::UNLIMITED.with_packet_rate(1_000);
/// let rate = Rate::from_bytes_per_second(1_000_000_000);
/// let mut release = |bytes| {
///     let allowed = tenant.stamp(Time::ZERO, bytes, Span::ZERO);
///     flow.stamp(allowed, bytes, rate, Span::ZERO)
/// };
/// assert_eq!(release(1500), Time::ZERO);
/// assert_eq!(release(1500), Time::from_nanos(1_000_000));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    byte_rate: Option<Rate>,
    /// Each packet counts as one byte against this.
    packet_rate: Option<Rate>,
    bytes: Pacer,
    packets: Pacer,
}

impl Policy {
    /// No limit, which is the default.
    pub const UNLIMITED: Self =
        Self { byte_rate: None, packet_rate: None, bytes: Pacer::new(), packets: Pacer::new() };

    /// The same, with bytes limited to `rate` from the next packet on.
    #[must_use]
    pub const fn with_byte_rate(self, rate: Rate) -> Self {
        Self { byte_rate: Some(rate), ..self }
    }

    /// The same, limited to `packets_per_second` from the next packet on; zero is taken as one.
    #[must_use]
    pub const fn with_packet_rate(self, packets_per_second: u64) -> Self {
        let packets = if packets_per_second == 0 { 1 } else { packets_per_second };
        Self { packet_rate: Some(Rate::from_bytes_per_second(packets)), ..self }
    }

    /// The earliest time that the policy allows for the next packet.
    #[inline]
    pub fn ready_at(&self) -> Time {
        self.bytes.ready_at().max(self.packets.ready_at())
    }

    /// Books a packet of `bytes`, and returns when the policy lets it go. `slack` is as for
    /// [`Pacer::stamp`].
    ///
    /// A booking cannot be taken back. If the packet may yet be refused, queue it for
    /// [`ready_at`](Self::ready_at) first, and book it only when that succeeds.
    #[inline]
    pub fn stamp(&mut self, now: Time, bytes: u32, slack: Span) -> Time {
        // Both limits count from the joint time, or the looser would bank what the tighter held.
        let release = self.ready_at().max(now);
        if let Some(rate) = self.byte_rate {
            self.bytes.stamp(release, bytes, rate, slack);
        }
        if let Some(rate) = self.packet_rate {
            self.packets.stamp(release, 1, rate, slack);
        }
        release
    }
}
