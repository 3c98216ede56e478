//! A port's receive timestamps, on the host's clock.

use std::time::SystemTime;

use rtt_clock::{Clock, ForeignClock, Instant};

use crate::driver::{Device, Frame, TimestampField};
use crate::negotiate::Kind;

pub(crate) struct Timestamps {
    field: TimestampField,
    host: Clock,
    port: ForeignClock,
    /// `net_pcap` gives the wall clock in microseconds, where a NIC gives its own ticks.
    is_wall_clock: bool,
    now: Instant,
}

impl Timestamps {
    pub(crate) fn new(device: &Device) -> Option<Self> {
        let is_wall_clock = device.kind() == Kind::Pcap;
        let port = if is_wall_clock {
            ForeignClock::nanoseconds()
        } else {
            ForeignClock::unknown_frequency()
        };
        let field = device.timestamp_field()?;
        Some(Self { field, host: Clock::new(), port, is_wall_clock, now: Instant::ZERO })
    }

    /// Called once for each burst, before its timestamps are converted.
    pub(crate) fn refresh(&mut self, device: &Device) {
        self.now = self.host.now();
        if self.port.is_due(self.now) {
            let before = self.now;
            let ticks = if self.is_wall_clock { wall_nanos() } else { device.clock() };
            self.now = self.host.now();
            if let Some(ticks) = ticks {
                self.port.observe(before, ticks, self.now);
            }
        }
    }

    #[inline]
    pub(crate) fn of(&self, frame: &Frame) -> Option<Instant> {
        let stamp = frame.timestamp(self.field)?;
        let ticks = if self.is_wall_clock { stamp.checked_mul(1000)? } else { stamp };
        self.port.convert(ticks, self.now)
    }
}

fn wall_nanos() -> Option<u64> {
    SystemTime::UNIX_EPOCH.elapsed().ok()?.as_nanos().try_into().ok()
}
