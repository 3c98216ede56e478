//! A sender on a synthetic path.

use timely_cc::{Controller, Feedback, Path, Rate, RttSample, Settings, Span, Time};

use crate::controller;

pub(crate) const PACKET: u32 = 1500;

/// One sender on a synthetic path, advanced a round trip at a time.
pub(crate) struct Flow {
    pub(crate) timely: Controller,
    now: Time,
    pub(crate) limited: bool,
    /// Every so many packets, one is lost.
    pub(crate) lose_every: Option<u64>,
    /// The share of each round's bytes that is marked.
    pub(crate) marked: f64,
    packets: u64,
}

impl Flow {
    pub(crate) fn new(base_micros: u64) -> Self {
        Self::with(base_micros, |_| ())
    }

    pub(crate) fn with(base_micros: u64, change: impl FnOnce(&mut Settings)) -> Self {
        Self::on(&path(base_micros), controller(change))
    }

    /// A flow whose receiver schedules its own link.
    pub(crate) fn scheduled(base_micros: u64, change: impl FnOnce(&mut Settings)) -> Self {
        let mut path = path(base_micros);
        (path.is_scheduled, path.link_rate) = (true, Some(Rate::from_gbps(10.0)));
        Self::on(&path, controller(change))
    }

    pub(crate) fn on(path: &Path, mut timely: Controller) -> Self {
        timely.on_start(path);
        Self { timely, now: Time::ZERO, limited: true, lose_every: None, marked: 0.0, packets: 0 }
    }

    /// Reports packets that leave a microsecond apart, each with the round trip that `micros` gives
    /// for its place.
    pub(crate) fn stream(&mut self, packets: u64, micros: impl Fn(u64) -> u64) -> &mut Self {
        for place in 0..packets {
            self.now = self.now + Span::from_micros(1);
            let rtt = Span::from_micros(micros(place));
            let mut feedback = Feedback::new(self.now + rtt, self.now);
            (feedback.rtt, feedback.acked_bytes) = (Some(RttSample::exact(rtt)), PACKET);
            feedback.marked_bytes = (f64::from(PACKET) * self.marked) as u32;
            feedback.limited = self.limited;
            self.timely.on_feedback(&feedback);
        }
        self
    }

    pub(crate) fn mbps(&self) -> f64 {
        self.timely.timely_rate().unwrap().bits_per_second() / 1e6
    }

    /// Reports a window's worth of packets, up to a credit of 1024, with one acknowledgement.
    pub(crate) fn round(&mut self, sample: RttSample) {
        let count = u64::from(self.timely.window().div_ceil(PACKET).min(1024));
        let (before, after) = (self.packets, self.packets + count);
        let lost = self.lose_every.map_or(0, |every| after / every - before / every);
        let sent_at = self.now;
        self.packets = after;
        self.now = self.now + sample.at_most;
        let mut feedback = Feedback::new(self.now, sent_at);
        feedback.rtt = Some(sample);
        feedback.acked_bytes = (count - lost) as u32 * PACKET;
        feedback.lost_bytes = lost as u32 * PACKET;
        feedback.marked_bytes = (f64::from(feedback.acked_bytes) * self.marked) as u32;
        feedback.limited = self.limited && count < 1024;
        self.timely.on_feedback(&feedback);
    }

    pub(crate) fn rounds(&mut self, count: u32, micros: u64) -> &mut Self {
        (0..count).for_each(|_| self.round(RttSample::exact(Span::from_micros(micros))));
        self
    }

    pub(crate) fn window_packets(&self) -> u32 {
        self.timely.window() / PACKET
    }

    pub(crate) fn is_at_full_speed(&self) -> bool {
        self.window_packets() >= 1024 && self.timely.pacing_rate().is_none()
    }
}

pub(crate) fn path(base_micros: u64) -> Path {
    Path::new(Time::ZERO, Span::from_micros(base_micros), PACKET)
}
