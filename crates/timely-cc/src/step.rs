//! The rate update.

use crate::{Algorithm, Band, Hyperactive, Params, Rate, Sample};

/// What a flow remembers between steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    rate: Rate,
    /// The previous sample, in nanoseconds, once `sampled`.
    rtt: f32,
    /// The moving average of the differences between samples, in nanoseconds.
    rtt_diff: f32,
    /// The length of the run that [`Hyperactive`] waits for.
    run: f32,
    sampled: bool,
}

impl State {
    /// A flow that sends at `rate` and has no samples yet.
    #[inline]
    pub const fn new(rate: Rate) -> Self {
        Self { rate, rtt: 0.0, rtt_diff: 0.0, run: 0.0, sampled: false }
    }

    /// The rate to send at.
    #[inline]
    pub const fn rate(&self) -> Rate {
        self.rate
    }

    /// The same history at another rate, with no run towards a hyperactive increase. Use it to
    /// undo an increase that the sender did not use.
    #[inline]
    #[must_use]
    pub const fn with_rate(self, rate: Rate) -> Self {
        Self { rate, run: 0.0, ..self }
    }

    /// The moving average of the differences between samples, over `min_rtt`.
    #[inline]
    pub fn gradient(&self, params: &Params) -> f64 {
        f64::from(self.rtt_diff) / f64::from(params.min_rtt)
    }
}

/// Takes one sample. The new rate always lies between the floor and the ceiling.
#[inline]
#[must_use]
pub fn step(params: &Params, state: State, sample: Sample) -> State {
    // The first sample has no predecessor; comparing it with zero would fake a steep rise.
    let diff = if state.sampled { sample.rtt - state.rtt } else { 0.0 };
    let rtt_diff = params.alpha * diff + (1.0 - params.alpha) * state.rtt_diff;
    let mut next = State { rtt: sample.rtt, rtt_diff, sampled: true, ..state };

    let band = params.band_of(sample.rtt);
    let gradient = next.gradient(params);
    let (run, boost) = hyperactive(params, state.run, sample.weight, band, gradient);
    next.run = run;

    let rate = params.clamp(state.rate).bits_per_second();
    let (rtt, beta) = (f64::from(sample.rtt), f64::from(params.beta));
    let increase = params.delta_at(rate) * boost;
    let mut change = match (band, params.algorithm) {
        (Band::Low, _) => increase,
        (Band::High, _) => -rate * beta * (1.0 - f64::from(params.high) / rtt),
        (Band::Middle, Algorithm::Original) if gradient <= 0.0 => increase,
        (Band::Middle, Algorithm::Original) => -rate * beta * gradient,
        (Band::Middle, Algorithm::Patched) => {
            let weight = (2.0 * gradient + 0.5).clamp(0.0, 1.0);
            let error = rtt / f64::from(params.reference) - 1.0;
            // Under the reference the second term is a gain too. Capping it at δ keeps a steeper
            // gradient from ever raising the rate; the paper's reference, `low`, never gets here.
            increase * (1.0 - weight) + weight * (-rate * beta * error).min(increase)
        }
    };
    if band != Band::High && sample.cycle > params.reference {
        change *= f64::from(params.reference / sample.cycle);
    }
    change = change.max(-rate * f64::from(params.max_decrease));
    change = change.min(rate * f64::from(params.max_increase));
    next.rate = params.clamp(Rate::from_bits_per_second(rate + change * f64::from(sample.weight)));
    next
}

/// Extends or ends the run of samples that had room. Returns it, and the multiple of δ to add.
/// A run counts full updates, so that frequent samples do not hurry it.
#[inline]
fn hyperactive(params: &Params, run: f32, weight: f32, band: Band, gradient: f64) -> (f32, f64) {
    const MAX_DOUBLINGS: u32 = 40;
    let longer = run + weight;
    match params.hyperactive {
        Hyperactive::Gradient { after, factor } if band == Band::Middle && gradient <= 0.0 => {
            (longer, if longer >= f32::from(after) { f64::from(factor) } else { 1.0 })
        }
        Hyperactive::Doubling { after } if band == Band::Low => {
            let doublings = (longer as u32).saturating_sub(after.into()).min(MAX_DOUBLINGS);
            (longer, (1_u64 << doublings) as f64)
        }
        _ => (0.0, 1.0),
    }
}
