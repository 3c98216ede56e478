//! [`timely_cc::Controller`], in the session's types.

use core::num::NonZeroU16;

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};
use timely_cc::{ConfigError, Params, Settings, Span, Time};

use super::{Controller, Feedback, Path};

/// Rondo's default controller: patched Timely, given the queueing delay once a round trip.
///
/// It is [`timely_cc::Controller`] and adds nothing, so what holds for that holds in an endpoint.
///
/// ```
/// use core::num::NonZeroU16;
/// use rondo_session::congestion::{Controller, Path, Timely};
/// use rtt_clock::{Instant, Nanos};
///
/// let mut timely = Timely::default().with_initial_window(NonZeroU16::new(10).unwrap());
/// timely.on_start(&Path::new(Instant::ZERO, Nanos::from_micros(6), 1500));
/// assert_eq!((timely.window(), timely.rate()), (15_000, None));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Timely(timely_cc::Controller);

impl Timely {
    /// The default initial window, in packets. A thousand senders that start at once then fit in
    /// 6 MB of switch buffer.
    pub const INITIAL_WINDOW: NonZeroU16 = Settings::RONDO.initial_window_packets;

    /// A controller with another rate update. Its thresholds count from the path's base RTT.
    pub fn new(params: Params) -> Self {
        Self(params.into())
    }

    /// A controller with any of its settings changed.
    ///
    /// ```
    /// use rondo_session::congestion::Timely;
    ///
    /// let mut settings = timely_cc::Settings::default();
    /// settings.timely.max_rate = timely_cc::Rate::from_mbps(100.0);
    /// let timely = Timely::with_settings(&settings)?;
    /// assert_eq!(timely.inner().pacing_rate().unwrap().bits_per_second(), 100_000_000);
    /// # Ok::<(), timely_cc::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// Names the first setting that is out of range.
    pub fn with_settings(settings: &Settings) -> Result<Self, ConfigError> {
        timely_cc::Controller::new(settings).map(Self)
    }

    /// Sets how many packets a new or long-idle session may send before it hears back.
    #[must_use]
    pub fn with_initial_window(self, packets: NonZeroU16) -> Self {
        Self(self.0.with_initial_window(packets))
    }

    /// The controller that does the work.
    pub fn inner(&self) -> &timely_cc::Controller {
        &self.0
    }
}

impl From<timely_cc::Controller> for Timely {
    fn from(controller: timely_cc::Controller) -> Self {
        Self(controller)
    }
}

impl Controller for Timely {
    fn on_start(&mut self, path: &Path) {
        let rate =
            |rate: Rate| timely_cc::Rate::from_bits_per_second(rate.bits_per_second() as f64);
        let mut inner = timely_cc::Path::new(time(path.now), span(path.rtt), path.packet_bytes);
        (inner.link_rate, inner.seed) = (path.link_rate.map(rate), path.seed);
        inner.is_scheduled = path.is_scheduled;
        self.0.on_start(&inner);
    }

    fn on_path_change(&mut self, path: &Path) {
        self.on_start(path);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn on_feedback(&mut self, feedback: &Feedback) {
        let mut inner = timely_cc::Feedback::new(time(feedback.now), time(feedback.sent_at));
        inner.rtt = feedback
            .rtt
            .map(|rtt| timely_cc::RttSample::between(span(rtt.at_least), span(rtt.at_most)));
        inner.acked_bytes = feedback.acked_bytes;
        inner.lost_bytes = feedback.lost_bytes;
        inner.marked_bytes = feedback.marked_bytes;
        inner.limited = feedback.limited;
        self.0.on_feedback(&inner);
    }

    #[inline]
    fn on_idle(&mut self, idle: Nanos) {
        self.0.on_idle(span(idle));
    }

    #[inline]
    fn window(&self) -> u32 {
        self.0.window()
    }

    #[inline]
    fn rate(&self) -> Option<Rate> {
        self.0.pacing_rate().map(|rate| Rate::from_bits_per_second(rate.bits_per_second()))
    }

    fn sees_queue(&self) -> bool {
        self.0.sees_queue()
    }

    #[inline]
    fn bypass_rtt(&self) -> Option<Nanos> {
        self.0.bypass_rtt().map(|rtt| Nanos::from_nanos(rtt.as_nanos()))
    }
}

#[inline]
fn time(instant: Instant) -> Time {
    Time::from_nanos(instant.as_nanos())
}

#[inline]
fn span(nanos: Nanos) -> Span {
    Span::from_nanos(nanos.as_nanos())
}

#[cfg(test)]
mod tests {
    use crate::congestion::Builtin;

    #[test]
    fn a_session_spends_at_most_344_bytes_on_its_controller() {
        assert!(size_of::<Builtin>() <= 344, "{} bytes", size_of::<Builtin>());
    }
}
