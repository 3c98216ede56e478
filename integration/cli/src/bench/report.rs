//! What a run of `rondo bench` prints.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::generator::Tally;
use super::latency::Latencies;
use super::phase::Reading;
use super::settings::Settings;
use super::workload::Workload;
use crate::os;

#[derive(Debug, Default, Serialize)]
pub(super) struct Figures {
    pub(super) calls: u64,
    pub(super) errors: u64,
    /// The errors that were refusals by an overloaded server.
    pub(super) overloaded: u64,
    /// The errors that were calls which passed `--call-timeout`.
    pub(super) timed_out: u64,
    pub(super) slow_calls: u64,
    /// Calls of an open loop that were due, but never found a place in flight.
    pub(super) unsent: u64,
    pub(super) seconds: f64,
    pub(super) calls_per_second: f64,
    pub(super) goodput_gbps: f64,
    pub(super) p50_us: Option<f64>,
    pub(super) p99_us: Option<f64>,
    pub(super) p999_us: Option<f64>,
    pub(super) max_us: Option<f64>,
    pub(super) retransmits: u64,
    pub(super) false_losses: u64,
    /// Datagrams that the client sent.
    pub(super) datagrams: u64,
    pub(super) fill_sent: u64,
    pub(super) fill_back_offs: u64,
    /// The highest count that `incr` saw.
    pub(super) counter: Option<i64>,
    pub(super) client_peak_bytes: Option<u64>,
    pub(super) server_peak_bytes: Option<u64>,
    /// The share of a core that the local server used.
    pub(super) server_cpu: Option<f64>,
}

impl Figures {
    /// For a phase that has `started` so many calls in so many `seconds`.
    pub(super) fn of(
        (settings, workload): (&Settings, &Workload),
        (tally, started, seconds): (&Tally, u64, f64),
        latencies: &mut Latencies,
        [first, last]: [Reading; 2],
    ) -> Self {
        let (before, after) = (first.counters, last.counters);
        let cpu = last.server_cpu.zip(first.server_cpu).map(|(to, from)| to.saturating_sub(from));
        let offered = settings.rate.zip(settings.duration).map_or(0.0, |(rate, duration)| {
            rate.per_second() * duration.duration().as_secs_f64().min(seconds)
        });
        let calls_per_second = tally.calls as f64 / seconds;
        Figures {
            calls: tally.calls,
            errors: tally.errors,
            overloaded: tally.overloaded,
            timed_out: tally.timed_out,
            slow_calls: tally.slow_calls,
            unsent: (offered as u64).saturating_sub(started),
            seconds,
            calls_per_second,
            goodput_gbps: calls_per_second * settings.payload_bytes() * 8e-9,
            p50_us: latencies.micros_at(0.5),
            p99_us: latencies.micros_at(0.99),
            p999_us: latencies.micros_at(0.999),
            max_us: latencies.micros_at(1.0),
            retransmits: after.retransmits - before.retransmits,
            false_losses: after.false_losses - before.false_losses,
            datagrams: after.datagrams_sent - before.datagrams_sent,
            fill_sent: after.fill_sent - before.fill_sent,
            fill_back_offs: after.fill_back_offs - before.fill_back_offs,
            counter: match workload {
                Workload::Incr { highest, .. } if tally.calls > 0 => Some(highest.load(Relaxed)),
                _ => None,
            },
            client_peak_bytes: os::peak_memory_bytes(std::process::id()),
            server_peak_bytes: last.server_peak_bytes,
            server_cpu: cpu.map(|cpu| cpu.as_secs_f64() / seconds),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    pub(super) figures: Figures,
    pub(super) settings: &'a Settings,
}

/// `value` to three significant digits, or all of its whole ones.
pub(crate) fn digits(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

pub(crate) fn call_rate(per_second: f64) -> String {
    match per_second {
        1e6.. => format!("{} M calls/s", digits(per_second / 1e6)),
        1e4.. => format!("{} k calls/s", digits(per_second / 1e3)),
        _ => format!("{} calls/s", digits(per_second)),
    }
}

pub(crate) fn latency(micros: Option<f64>) -> String {
    match micros {
        Some(micros @ 1e3..) => format!("{} ms", digits(micros / 1e3)),
        Some(micros) => format!("{} µs", digits(micros)),
        None => "none".into(),
    }
}

/// Every setting that has a value, as the flags name them.
fn write_settings(f: &mut fmt::Formatter<'_>, settings: &Settings) -> fmt::Result {
    use serde_json::Value;
    let Ok(Value::Object(all)) = serde_json::to_value(settings) else { return Err(fmt::Error) };
    let mut width = 0;
    for (name, value) in all {
        let name = name.replace('_', "-");
        let text = match value {
            Value::Null | Value::Bool(false) => continue,
            Value::Number(number) if number.as_f64() == Some(0.0) && !name.ends_with("size") => {
                continue;
            }
            _ if !settings.bears_on_the_run(&name) => continue,
            Value::Bool(true) => name,
            Value::String(text) => format!("{name}={text}"),
            other => format!("{name}={other}"),
        };
        if width + text.len() > 80 {
            write!(f, "\n{:11}", "")?;
            width = 0;
        }
        write!(f, " {text}")?;
        width += text.len() + 1;
    }
    writeln!(f)
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { figures: run, settings } = self;
        write!(f, "settings   ")?;
        write_settings(f, settings)?;
        writeln!(
            f,
            "calls       {} in {} s, {} errors",
            run.calls,
            digits(run.seconds),
            run.errors
        )?;
        if run.overloaded + run.timed_out > 0 {
            writeln!(
                f,
                "errors      {} refused as overloaded, {} timed out",
                run.overloaded, run.timed_out
            )?;
        }
        if run.unsent > 0 {
            writeln!(f, "unsent      {}: --rate is more than could be done", run.unsent)?;
        }
        if run.slow_calls > 0 {
            writeln!(f, "slow calls  {} besides", run.slow_calls)?;
        }
        if let Some(counter) = run.counter {
            writeln!(f, "counter     {counter}")?;
        }
        writeln!(f, "rate        {}", call_rate(run.calls_per_second))?;
        writeln!(f, "goodput     {} Gbit/s", digits(run.goodput_gbps))?;
        let [p50, p99, p999, max] = [run.p50_us, run.p99_us, run.p999_us, run.max_us].map(latency);
        writeln!(f, "latency     p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}")?;
        write!(f, "retransmits {} of {} datagrams sent", run.retransmits, run.datagrams)
    }
}
