//! Starting and ending a [`Contest`], and setting the window during one.

use super::contest::Contest;
use super::reading::Reading;
use super::round::Round;
use super::update::rate;
use super::{BITS_PER_SECOND, Controller, MAX_WINDOW, Phase};
use crate::State;

impl Controller {
    /// Starts, carries on or ends a contest with a loss-based flow. Says whether one is on.
    pub(super) fn contest(&mut self, round: &Round, reading: &Reading) -> bool {
        let (rtt, packet, has_loss) =
            (reading.rtt(), self.packet_bytes as f32, round.lost_bytes > 0);
        let is_queued = self.sees_queue();
        let window = match &mut self.phase {
            Phase::Contest(contest) => {
                let window =
                    self.state.rate().bits_per_second() as f32 / BITS_PER_SECOND * contest.peak();
                let Some(factor) = contest.next_round(rtt, has_loss, window / packet) else {
                    self.restart_at(window / rtt / 2.0, round);
                    self.phase = Phase::Steady;
                    return false;
                };
                window * factor
            }
            _ if self.is_scheduled
                && self.lookout.finds_rival(
                    reading,
                    is_queued,
                    has_loss,
                    round.acked_bytes as f32 / packet,
                ) =>
            {
                self.phase = Phase::Contest(Contest::new(rtt));
                (round.acked_bytes as f32).min(self.window as f32)
            }
            _ => return false,
        };
        let Phase::Contest(contest) = self.phase else { return false };
        self.restart_at(window / contest.peak(), round);
        let window = self.speed() * contest.peak();
        self.window = (window as u32).max(self.window_for_floor(rtt)).clamp(1, MAX_WINDOW);
        self.pacing_rate =
            Some(self.bounds.clamp(window / rtt * self.tuning.pacing_headroom * BITS_PER_SECOND));
        self.standing_threshold = u32::MAX;
        self.signals.forget();
        true
    }

    /// Sets the rate to `speed`. An application-limited `round` has not earned a higher one.
    fn restart_at(&mut self, speed: f32, round: &Round) {
        let wanted = self.params.clamp(rate(speed));
        let may_take = round.limited || wanted < self.state.rate();
        self.state = State::new(if may_take { wanted } else { self.state.rate() });
    }
}
