//! A distribution of message sizes, from a CSV file.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;

use super::InputError;
use super::table::{Column, Table};
use crate::sim::scenario::MAX_MESSAGE;
use crate::units::{CallRate, Probability, Size};

const SIZE: Column = Column {
    names: &["size", "sizes", "bytes", "length", "messagesize", "msgsize", "flowsize"],
    is_unit: |word| {
        ["b", "kb", "mb", "gb", "kib", "mib", "gib", "bytes"].contains(&&*word.to_lowercase())
    },
};
/// The names of cumulative shares start with `c` and are not `count`.
const WEIGHT: Column = Column {
    names: &[
        "weight",
        "share",
        "fraction",
        "probability",
        "prob",
        "percent",
        "frequency",
        "count",
        "cdf",
        "cumulative",
        "cumulativeshare",
        "cumulativeprobability",
        "cumulativefraction",
    ],
    is_unit: |word| word == "%",
};

/// A number that is not negative. A percentage counts as its fraction.
struct Weight(f64);

impl FromStr for Weight {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        // A call rate is the quantity whose bare form is any positive number.
        let share = text.parse().map(Probability::fraction);
        share.or_else(|_| text.parse().map(CallRate::per_second)).map(Self).map_err(|_| {
            format!("`{text}` is not a weight: write 0.25, 25% or a count, and nothing negative")
        })
    }
}

/// Message sizes, each with its share of the messages.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SizeDistribution(Vec<(Size, f64)>);

impl SizeDistribution {
    /// Reads a CSV file with a `size` column, and either a `weight` or a `cdf` column.
    ///
    /// # Errors
    /// Gives the line and the cause of the first value that is wrong.
    pub fn parse(bytes: &[u8]) -> Result<Self, InputError> {
        let (table, [size, weight]) =
            Table::read(bytes, [&SIZE, &WEIGHT], "`size,weight` or `size,cdf`")?;
        let mut rows = Vec::new();
        for row in &table.rows {
            let bytes: Size = row.get(&size)?;
            if bytes > MAX_MESSAGE {
                let cause = format!("{bytes} is above the largest message, {MAX_MESSAGE}");
                return Err(InputError::new(row.line, cause));
            }
            rows.push((bytes, row.get::<Weight>(&weight)?.0, row.line));
        }
        rows.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));

        let complete = rows.last().is_some_and(|last| last.1 == 1.0 || last.1 == 100.0);
        let cumulative = match weight.name {
            "" => complete && rows.is_sorted_by_key(|row| row.1),
            name => name.starts_with('c') && name != "count",
        };
        let mut weights = BTreeMap::new();
        let (mut below, mut last_line) = (0.0, None);
        for (size, value, line) in rows {
            if value < below {
                let cause = "a cumulative share is below that of a smaller size";
                return Err(InputError::new(line, cause));
            }
            *weights.entry(size).or_insert(0.0) += value - below;
            (below, last_line) = (if cumulative { value } else { 0.0 }, Some(line));
        }
        if cumulative && !complete {
            return Err(InputError::new(last_line, "the cumulative shares must end at 1 or 100%"));
        }
        let total: f64 = weights.values().sum();
        if !total.is_normal() {
            return Err(InputError::new(None, "the weights must add up to a number above zero"));
        }
        // Rounding makes every way of writing the same shares draw the same sizes.
        let share = |weight: f64| (weight / total * 1e12).round() / 1e12;
        let shares = weights.into_iter().map(|(size, weight)| (size, share(weight)));
        Ok(Self(shares.filter(|&(_, share)| share > 0.0).collect()))
    }

    pub(in crate::sim) fn fixed(size: Size) -> Self {
        Self(vec![(size, 1.0)])
    }

    /// The sizes in rising order, with shares that add up to one.
    pub fn shares(&self) -> &[(Size, f64)] {
        &self.0
    }

    pub(in crate::sim) fn mean_bytes(&self) -> f64 {
        self.0.iter().map(|(size, share)| size.bytes() as f64 * share).sum()
    }

    pub(in crate::sim) fn largest(&self) -> Size {
        self.0.last().map(|&(size, _)| size).unwrap_or_default()
    }

    /// The size at `quantile`, from 0 to 1.
    pub(in crate::sim) fn at(&self, mut quantile: f64) -> Size {
        let found = self.0.iter().find(|(_, share)| {
            quantile -= share;
            quantile < 0.0
        });
        found.map_or(self.largest(), |&(size, _)| size)
    }
}
