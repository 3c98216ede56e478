//! Reading a process's memory, and judging whether it is level.

use std::fmt;

use rondo::Stats;

use crate::Outcome;

/// Tables and queues keep the size of their fullest moment, and a later one may be a little fuller.
const HEAP_SLACK: i64 = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    /// Bytes allocated while polling and calling, less those freed.
    heap: i64,
    resident: i64,
}

impl Memory {
    pub(crate) fn read(heap: i64) -> Outcome<Self> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let kib = line.and_then(|line| line.split_whitespace().next()).ok_or("no VmRSS")?;
        Ok(Self { heap, resident: kib.parse::<i64>()? << 10 })
    }

    pub(crate) fn encode(self) -> String {
        format!("{} {}", self.heap, self.resident)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Outcome<Self> {
        let (heap, resident) = str::from_utf8(bytes)?.split_once(' ').ok_or("a bad report")?;
        Ok(Self { heap: heap.parse()?, resident: resident.parse()? })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB heap, {} MiB resident", self.heap >> 10, self.resident >> 20)
    }
}

/// Compares the last reading with the highest of the first half. Only the heap is judged: what is
/// resident at rest is up to the allocator.
pub(crate) fn check_level(side: &str, readings: &[Memory]) -> Outcome {
    let early = readings[..readings.len() / 2].iter().map(|memory| memory.heap).max();
    let (early, last) = early.zip(readings.last()).ok_or("too few rounds")?;
    let growth = last.heap - early;
    println!("{side}: the heap moved by {} KiB in {} rounds", growth / 1024, readings.len() / 2);
    if growth <= HEAP_SLACK { Ok(()) } else { Err(format!("the {side}'s heap grows").into()) }
}

pub(crate) fn check_nothing_held(side: &str, stats: &Stats) -> Outcome {
    match stats.request_bytes + stats.reply_bytes + stats.deferred + stats.served_slots {
        0 => Ok(()),
        _ => Err(format!("the idle {side} holds something: {stats:#?}").into()),
    }
}
