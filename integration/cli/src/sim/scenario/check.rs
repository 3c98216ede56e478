//! The limits on a scenario's values, and the defaults that depend on other values.

use std::fmt::Display;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use toml::de::DeTable;

use super::{Fault, Flow, MAX_MESSAGE, Pattern, Plan, Receiver, Scenario};
use crate::sim::input::{InputError, SizeDistribution, line_at};
use crate::units::{BitRate, Size, Time};

const MAX_SENDERS: usize = 10_000;
const MAX_TABLES: usize = 1_000;
pub(in crate::sim) const MAX_IN_FLIGHT: usize = 1024;
pub(in crate::sim) const MAX_DURATION: Time = Time::from_nanos(24 * 3600 * 1_000_000_000);
const MAX_DELAY: Time = Time::from_nanos(10_000_000_000);
pub(in crate::sim) const MIN_TIME: Time = Time::from_nanos(1_000);
const RATES: RangeInclusive<BitRate> =
    BitRate::from_bits_per_second(10_000)..=BitRate::from_bits_per_second(1_600_000_000_000);

/// A value that cannot be used, and where it stands.
#[derive(Debug)]
pub(in crate::sim) struct Flaw {
    place: Place,
    key: &'static str,
    cause: String,
}

/// A table of the file: its name, which is empty at the top, and its index if it repeats.
#[derive(Clone, Copy, Debug)]
struct Place(&'static str, Option<usize>);

impl Flaw {
    /// The flaw, with the line of its key, or else that of its table.
    pub(super) fn in_text(&self, text: &str) -> InputError {
        let offset = || {
            let root = DeTable::parse(text).ok()?.into_inner();
            let Place(name, index) = self.place;
            let mut table = root.get(if name.is_empty() { self.key } else { name })?;
            if let Some(index) = index {
                table = table.get_ref().get(index)?;
            }
            Some(table.get_ref().get(self.key).unwrap_or(table).span().start)
        };
        let line = offset().map(|offset| line_at(text, offset));
        InputError::new(line, format!("`{}` {}", self.key, self.cause))
    }

    /// The flaw, for a plan that was built from flags named as its keys are.
    pub(in crate::sim) fn as_flag(&self) -> String {
        let flag = if self.key == "calls" { "repeat" } else { self.key };
        format!("--{} {}", flag.replace('_', "-"), self.cause)
    }
}

impl Place {
    fn flaw(self, key: &'static str, cause: impl Display) -> Flaw {
        Flaw { place: self, key, cause: cause.to_string() }
    }

    fn require(self, holds: bool, key: &'static str, cause: impl Display) -> Result<(), Flaw> {
        if holds { Ok(()) } else { Err(self.flaw(key, cause)) }
    }

    fn within<T: PartialOrd + Display>(
        self,
        key: &'static str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Flaw> {
        let Some(value) = value.into().filter(|value| !range.contains(value)) else {
            return Ok(());
        };
        Err(self
            .flaw(key, format!("must be from {} to {}, not {value}", range.start(), range.end())))
    }

    fn period(self, start: Time, stop: Option<Time>, duration: Time) -> Result<(), Flaw> {
        self.require(start < duration, "start", format!("must be before the end, {duration}"))?;
        self.require(stop.is_none_or(|stop| stop > start), "stop", "must be after `start`")
    }
}

impl Plan {
    /// Checks every value, and fills in what was left to default. `read` fetches a CSV file.
    pub(in crate::sim) fn check(
        mut self,
        mut read: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Scenario, Flaw> {
        self.check_top()?;
        self.check_network()?;
        for index in 0..self.receivers.len() {
            self.check_receiver(index)?;
        }
        let declared = !self.receivers.is_empty();
        for index in 0..self.flows.len() {
            let place = Place("flow", Some(index));
            let flow = &mut self.flows[index];
            if flow.name.is_empty() {
                flow.name = format!("flow {}", index + 1);
            }
            if flow.pattern == Pattern::AllToAll {
                let cause = "cannot go with all-to-all, whose senders send to one another";
                place.require(flow.to.is_none(), "to", cause)?;
            } else if let to = flow.to.get_or_insert_with(|| "receiver".into())
                && !self.receivers.iter().any(|receiver| receiver.name == *to)
            {
                place.require(!declared, "to", format!("names no [[receiver]]: `{to}`"))?;
                self.receivers.push(Receiver { name: to.clone(), ..Receiver::default() });
            }
            flow.load_sizes(place, &mut read)?;
            self.check_flow(index)?;
        }
        for (index, fault) in self.faults.iter().enumerate() {
            self.check_fault(fault, Place("fault", Some(index)))?;
        }
        let duration = self.duration.nanos();
        let steady = self.flows.iter().any(Flow::is_continuous);
        self.warmup.get_or_insert(Time::from_nanos(if steady { duration / 3 } else { 0 }));
        self.interval.get_or_insert(Time::from_nanos(duration / 300));
        Ok(Scenario(self))
    }

    fn check_top(&self) -> Result<(), Flaw> {
        let top = Place("", None);
        top.within("duration", self.duration, MIN_TIME..=MAX_DURATION)?;
        let early = self.warmup.is_none_or(|warmup| warmup < self.duration);
        top.require(early, "warmup", format!("must be shorter than the run, {}", self.duration))?;
        top.within("interval", self.interval, MIN_TIME..=MAX_DURATION)?;
        top.require(!self.flows.is_empty(), "flow", "is missing: add a [[flow]] table")?;
        let counts = [self.flows.len(), self.receivers.len(), self.faults.len()];
        for (key, count) in ["flow", "receiver", "fault"].into_iter().zip(counts) {
            top.require(
                count <= MAX_TABLES,
                key,
                format!("may appear {MAX_TABLES} times at most"),
            )?;
        }
        Ok(())
    }

    fn check_network(&self) -> Result<(), Flaw> {
        let (place, network) = (Place("network", None), &self.network);
        place.within("link_rate", network.link_rate, RATES)?;
        place.within("uplink_rate", network.uplink_rate, RATES)?;
        place.within("rtt", network.rtt, Time::default()..=MAX_DELAY)?;
        place.within("packet_cost", network.packet_cost, Time::default()..=MAX_DELAY)?;
        place.within("mtu", network.mtu, Size::from_bytes(576)..=Size::from_bytes(9000))?;
        let frame = Size::from_bytes(network.mtu.bytes() + 14);
        place.within("buffer", network.buffer, frame..=Size::from_bytes(4 << 30))?;
        let cause =
            format!("must be below the buffer, {}, or nothing is ever marked", network.buffer);
        place.require(network.ecn.is_none_or(|ecn| ecn < network.buffer), "ecn", cause)?;
        place.within("racks", network.racks, 1..=MAX_TABLES)
    }

    fn check_receiver(&self, index: usize) -> Result<(), Flaw> {
        let (place, receiver) = (Place("receiver", Some(index)), &self.receivers[index]);
        let unique = self.receivers[..index].iter().all(|other| other.name != receiver.name);
        place.require(unique, "name", format!("is used twice: `{}`", receiver.name))?;
        place.within("rack", receiver.rack, 0..=self.network.racks - 1)?;
        place.within("link_rate", receiver.link_rate, RATES)
    }

    fn check_flow(&self, index: usize) -> Result<(), Flaw> {
        let (place, flow) = (Place("flow", Some(index)), &self.flows[index]);
        let earlier = &self.flows[..index];
        let unique = earlier.iter().all(|other| other.name != flow.name)
            && self.receivers.iter().all(|receiver| receiver.name != flow.name);
        place.require(unique, "name", format!("is used twice: `{}`", flow.name))?;
        place.within("senders", flow.senders, 1..=MAX_SENDERS)?;
        place.require(flow.pairs() > 0, "senders", "must be at least 2 for all-to-all")?;
        let total = earlier.iter().map(Flow::pairs).sum::<usize>() + flow.pairs();
        let mut cause = format!("brings the total above {MAX_SENDERS}");
        if self.flows.iter().any(|flow| flow.pattern == Pattern::AllToAll) {
            cause += ", as all-to-all counts each pair of hosts";
        }
        place.require(total <= MAX_SENDERS, "senders", cause)?;
        place.period(flow.start, flow.stop, self.duration)?;
        place.within("stagger", flow.stagger, Time::default()..=self.duration)?;
        place.within("calls", flow.calls, 1..=1_000_000_000)?;
        place.within("in_flight", flow.in_flight, 1..=MAX_IN_FLIGHT)?;
        if let Some(load) = flow.load {
            place.require(load.fraction() > 0.0, "load", "must be above zero")?;
            let cause = "cannot go with `load`, whose calls never wait for others";
            place.require(flow.in_flight.is_none(), "in_flight", cause)?;
            let bytes = flow.distribution.mean_bytes();
            place.require(bytes >= 1.0, "load", "needs messages of a byte or more")?;
        }
        place.within("initial_window", flow.initial_window, 1..=u16::MAX)?;
        place.within("max_rate", flow.max_rate, RATES)?;
        if let Some(levels) = &flow.rc3_levels {
            let refused = |error| place.flaw("rc3_levels", format!("cannot be used: {error}"));
            rondo::Levels::new(levels).map_err(refused)?;
        }
        place.within("rack", flow.rack, 0..=self.network.racks - 1)?;
        place.within("link_rate", flow.link_rate, RATES)?;
        place.within("extra_rtt", flow.extra_rtt, Time::default()..=MAX_DELAY)
    }

    fn check_fault(&self, fault: &Fault, place: Place) -> Result<(), Flaw> {
        if let Some(name) = &fault.hosts {
            let known = self.flows.iter().any(|flow| flow.name == *name)
                || self.receivers.iter().any(|receiver| receiver.name == *name);
            place.require(known, "hosts", format!("names no flow or receiver: `{name}`"))?;
        }
        place.within("jitter", fault.jitter, Time::default()..=MAX_DELAY)?;
        place.period(fault.start, fault.stop, self.duration)
    }
}

impl Flow {
    fn load_sizes(
        &mut self,
        place: Place,
        read: impl FnOnce(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<(), Flaw> {
        if let Some(size) = self.size {
            place.require(self.sizes.is_none(), "sizes", "cannot go with `size`: keep one")?;
            place.within("size", size, Size::default()..=MAX_MESSAGE)?;
            self.distribution = SizeDistribution::fixed(size);
        } else if let Some(path) = &self.sizes {
            let refused = |cause: &dyn Display| {
                place.flaw("sizes", format!("cannot be read from {}: {cause}", path.display()))
            };
            let bytes = read(path).map_err(|error| refused(&error))?;
            self.distribution = SizeDistribution::parse(&bytes).map_err(|error| refused(&error))?;
        }
        Ok(())
    }
}
