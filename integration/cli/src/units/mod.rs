//! Quantities as people type them: `32`, `4MiB`, `12 MB`, `25Gbit`, `6µs`, `1.5s`, `0.1%`, `100k`.
//!
//! Each type parses from text, and deserializes from text or a bare number. It serializes as a
//! plain number, in the unit that its documentation names. What could mean two things is refused,
//! with both spellings in the message.

mod number;

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use number::{Quantity, prefix, rounded, scaled, split};

/// Why some text is not the quantity that was expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}: {cause}")]
pub struct UnitError {
    text: String,
    expected: &'static str,
    cause: String,
}

/// A number of bytes. `KB`, `MB` and `GB` are powers of 1000; `KiB`, `MiB` and `GiB` of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(u64);

impl Size {
    /// A size of `bytes`.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, true)?;
        let (scale, rest) = prefix(&unit);
        let letter = unit.chars().next().unwrap_or_default().to_ascii_uppercase();
        let decimal = scale % 1000.0 == 0.0;
        match &*rest.to_lowercase() {
            "" if decimal => Err(format!(
                "the unit is ambiguous: write {value}{letter}B for powers of 1000, \
                 or {value}{letter}iB for powers of 1024"
            )),
            "b" if decimal && rest == "b" && unit.starts_with(letter) => Err(format!(
                "the unit is ambiguous, as a small b often means bits: write {value}{letter}B"
            )),
            "" | "b" | "byte" | "bytes" if scale == 1.0 && value.fract() != 0.0 => {
                Err("it must be a whole number of bytes".into())
            }
            "" | "b" | "byte" | "bytes" => rounded(value * scale).map(Self),
            _ => Err(format!("the unit `{unit}` is none of B, KB, MB, GB, KiB, MiB and GiB")),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u64, &str); 6] = [
            (1 << 30, "GiB"),
            (1_000_000_000, "GB"),
            (1 << 20, "MiB"),
            (1_000_000, "MB"),
            (1_000, "KB"),
            (1 << 10, "KiB"),
        ];
        let exact = UNITS.iter().find(|(scale, _)| self.0 != 0 && self.0.is_multiple_of(*scale));
        let (scale, unit) = exact.unwrap_or(&(1, "B"));
        f.pad(&format!("{} {unit}", self.0 / scale))
    }
}

/// Bits per second, above zero: `25G`, `25Gbit`, `25 Gbps` or `25 Gb/s`; in bytes, `3 GB/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BitRate(u64);

impl BitRate {
    /// A rate of `bits` per second; zero is taken as one.
    pub const fn from_bits_per_second(bits: u64) -> Self {
        Self(if bits == 0 { 1 } else { bits })
    }

    /// The rate in bits per second.
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, false)?;
        let (scale, rest) = prefix(&unit);
        let multiple = &unit[..unit.len() - rest.len()];
        let lower = rest.to_lowercase();
        let per_second = ["/second", "/sec", "/s", "ps"].iter().find_map(|s| lower.strip_suffix(s));
        let bits = match per_second.unwrap_or(&lower) {
            "" if unit.is_empty() => {
                return Err(format!(
                    "without a unit it is ambiguous: write {value}Gbit, {value}Mbit or {value}bit"
                ));
            }
            "b" if rest == "B" || rest == "BPS" => {
                return Err(format!(
                    "the unit is ambiguous: write {value}{multiple}bit for bits, \
                     or {value}{multiple}B/s for bytes"
                ));
            }
            "b" if rest.starts_with('B') => 8.0,
            "byte" | "bytes" => 8.0,
            "b" | "bit" | "bits" | "be" => 1.0,
            "" if per_second.is_none() => 1.0,
            _ => {
                return Err(format!("the unit `{unit}` is none of Gbit, Mbit, Kbit, bit and MB/s"));
            }
        };
        match rounded(value * scale * bits)? {
            0 => Err("it must be above zero".into()),
            rate => Ok(Self(rate)),
        }
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1.0, "bit/s"), (1e3, "Kbit/s"), (1e6, "Mbit/s"), (1e9, "Gbit/s")];
        f.pad(&scaled(self.0 as f64, &units))
    }
}

/// A span of time: `500ns`, `6us`, `6µs`, `40 ms`, `1.5s`, `2min`, `1h`. It serializes as seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// A span of `nanos` nanoseconds.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// The span in nanoseconds.
    pub const fn nanos(self) -> u64 {
        self.0
    }

    /// The span as the standard library's type.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, false)?;
        // Keyboards give the micro sign or the Greek letter.
        let lower = unit.to_lowercase().replace(['\u{b5}', '\u{3bc}'], "u");
        let nanos = match lower.strip_suffix('s').filter(|s| s.len() > 1).unwrap_or(&lower) {
            "" if value == 0.0 => 0.0,
            "" => {
                return Err(format!(
                    "without a unit it is ambiguous: write {value}s, {value}ms or {value}us"
                ));
            }
            "m" => return Err(format!("the unit is ambiguous: write {value}min or {value}ms")),
            "ns" | "nsec" | "nanosecond" => 1.0,
            "us" | "usec" | "microsecond" => 1e3,
            "ms" | "msec" | "millisecond" => 1e6,
            "s" | "sec" | "second" => 1e9,
            "min" | "minute" => 60e9,
            "h" | "hr" | "hour" => 3600e9,
            _ => return Err(format!("the unit `{unit}` is none of ns, us, ms, s, min and h")),
        };
        rounded(value * nanos).map(Self)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0 as f64, &[(1.0, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s")]))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.duration().as_secs_f64())
    }
}

/// A chance or a share, from 0 to 1: `0.01`, `1e-2` or `1%`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
pub struct Probability(f64);

impl Probability {
    /// The value, from 0 to 1.
    pub const fn fraction(self) -> f64 {
        self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, false)?;
        match &*unit {
            "" if value <= 1.0 => Ok(Self(value)),
            "%" if value <= 100.0 => Ok(Self(value / 100.0)),
            "" if value <= 100.0 => {
                Err(format!("it is above 1: write {value}% or {}", value / 100.0))
            }
            "" | "%" => Err("it is above 100%".into()),
            _ => Err("write a fraction such as 0.01, or a percentage such as 1%".into()),
        }
    }
}

impl fmt::Display for Probability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}%", (self.0 * 1e12).round() / 1e10))
    }
}

/// A whole number: `100000`, `100,000`, `100k`, `1e5`, `2M`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Count(u64);

impl Count {
    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, true)?;
        match prefix(&unit) {
            (scale, "") if scale == 1.0 && value.fract() != 0.0 => Err("it must be whole".into()),
            (scale, "") => rounded(value * scale).map(Self),
            _ => Err(format!("the unit `{unit}` is none of k, M and G")),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Calls per second, above zero: `5000`, `100k`, `2.5M/s`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub struct CallRate(f64);

impl CallRate {
    /// Calls per second.
    pub const fn per_second(self) -> f64 {
        self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Quantity { value, unit } = split(text, true)?;
        let (scale, rest) = prefix(&unit);
        match &*rest.to_lowercase() {
            _ if value == 0.0 => Err("it must be above zero".into()),
            "" | "/s" | "/sec" | "calls/s" | "rps" | "qps" | "hz" => Ok(Self(value * scale)),
            _ => Err("write calls per second, such as 5000, 100k or 2M/s".into()),
        }
    }
}

impl fmt::Display for CallRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&scaled(self.0, &[(1.0, "calls/s"), (1e3, "k calls/s"), (1e6, "M calls/s")]))
    }
}

/// Reads text, or a bare number as the text that it was written as.
struct TextOrNumber<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = UnitError>> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! from_text {
    ($($type:ty => $expected:literal),*) => {$(
        impl FromStr for $type {
            type Err = UnitError;
            fn from_str(text: &str) -> Result<Self, UnitError> {
                Self::parse(text)
                    .map_err(|cause| UnitError { text: text.into(), expected: $expected, cause })
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(TextOrNumber($expected, PhantomData))
            }
        }
    )*};
}

from_text!(
    Size => "a size", BitRate => "a bit rate", Time => "a time", Probability => "a probability",
    Count => "a count", CallRate => "a call rate"
);

#[cfg(test)]
mod tests;
