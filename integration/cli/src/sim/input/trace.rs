//! A series of RTT samples, from a CSV file.

use super::InputError;
use super::table::{Column, Table, is_bare};
use crate::units::Time;

const RTT: Column = Column {
    names: &["rtt", "rtts", "rttsample", "roundtrip", "roundtriptime", "latency", "delay"],
    is_unit: is_time_unit,
};
const TIME: Column = Column { names: &["time", "t", "timestamp", "at"], is_unit: is_time_unit };

fn is_time_unit(word: &str) -> bool {
    word.starts_with(char::is_alphabetic) && format!("1 {word}").parse::<Time>().is_ok()
}

/// One row of an [`RttTrace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceSample {
    /// When it was taken, if the file says.
    pub time: Option<Time>,
    /// The round trip.
    pub rtt: Time,
}

/// RTT samples in the order that they were taken. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RttTrace(Vec<TraceSample>);

impl RttTrace {
    /// Reads a CSV file with an `rtt` column, and perhaps a `time` column. A bare number takes the
    /// unit in its heading, as in `rtt_us`, or else `unit`.
    ///
    /// # Errors
    /// Gives the line and the cause of the first value that is wrong.
    pub fn parse(bytes: &[u8], unit: Option<&str>) -> Result<Self, InputError> {
        let (table, [mut rtt]) = Table::read(bytes, [&RTT], "`rtt_us` or `time_us,rtt_us`")?;
        let mut time = table.heading(&TIME)?;
        for heading in time.iter_mut().chain([&mut rtt]) {
            heading.unit = heading.unit.take().or(unit.map(String::from));
        }
        let mut samples: Vec<TraceSample> = Vec::new();
        for row in &table.rows {
            let read = |heading| {
                row.get(heading).map_err(|error| match row.cell(heading) {
                    cell if is_bare(cell) && heading.unit.is_none() && is_time(cell) => {
                        let cause = format!(
                            "`{cell}` has no unit: write {cell}us, put the unit in the heading \
                             as in `rtt_us`, or pass --unit us"
                        );
                        InputError::new(row.line, cause)
                    }
                    _ => error,
                })
            };
            let sample =
                TraceSample { time: time.as_ref().map(read).transpose()?, rtt: read(&rtt)? };
            if samples.last().is_some_and(|last| sample.time < last.time) {
                return Err(InputError::new(row.line, "the time goes back: sort the rows by time"));
            }
            samples.push(sample);
        }
        Ok(Self(samples))
    }

    /// The samples.
    pub fn samples(&self) -> &[TraceSample] {
        &self.0
    }
}

fn is_time(number: &str) -> bool {
    format!("{number} us").parse::<Time>().is_ok()
}
