//! The meter that reports to the recorder of the `metrics` crate.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;
use std::time::Instant;

use hashbrown::HashMap;
use metrics::{Counter, Histogram, Unit};
use packet_codec::wire::Status;

use super::Side;
use crate::{CallError, Method, StreamId};

/// A call's method, and the low 48 bits of its start in units of 16 ns, which go round in 52 days.
/// It is one word because every slot holds one. The default stands for a call that is not counted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp(u64);

impl Stamp {
    const TIME: u64 = (1 << 48) - 1;
    const NANOS_PER_TICK: u128 = 16;

    pub(crate) fn now(method: Method) -> Self {
        Self(u64::from(method.0) << 48 | Self::ticks().max(1))
    }

    fn ticks() -> u64 {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        (EPOCH.elapsed().as_nanos() / Self::NANOS_PER_TICK + 1) as u64 & Self::TIME
    }

    fn seconds(self) -> f64 {
        (Self::ticks().wrapping_sub(self.0) & Self::TIME) as f64 * Self::NANOS_PER_TICK as f64 / 1e9
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Series {
    side: Side,
    is_stream: bool,
    /// `None` for those that are not served, or any peer could make 65,536 series.
    method: Option<u16>,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Outcome {
    Ok,
    ApplicationError,
    NoSuchMethod,
    Overloaded,
    BadRequest,
    BadReply,
    Unanswered,
    DeadlineExceeded,
    Cancelled,
    SessionEnded,
    Other,
}

impl Outcome {
    fn of_status(status: Status) -> Self {
        match status {
            Status::OK => Self::Ok,
            Status::APPLICATION => Self::ApplicationError,
            Status::NO_SUCH_METHOD => Self::NoSuchMethod,
            Status::OVERLOADED => Self::Overloaded,
            Status::BAD_REQUEST => Self::BadRequest,
            Status::BAD_REPLY => Self::BadReply,
            Status::UNANSWERED => Self::Unanswered,
            Status::EXPIRED => Self::DeadlineExceeded,
            _ => Self::Other,
        }
    }

    fn of_error(error: Option<&CallError>) -> Self {
        let Some(error) = error else { return Self::Ok };
        match error {
            CallError::Application(_) => Self::ApplicationError,
            CallError::NoSuchMethod(_) => Self::NoSuchMethod,
            CallError::Overloaded => Self::Overloaded,
            CallError::BadRequest(_) | CallError::Refused(_) => Self::BadRequest,
            CallError::BadReply(_) | CallError::ReplyTooLarge(_) | CallError::NoRoomForStream => {
                Self::BadReply
            }
            CallError::Unanswered => Self::Unanswered,
            CallError::DeadlineExceeded { .. } => Self::DeadlineExceeded,
            CallError::Cancelled { .. } | CallError::StreamCancelled => Self::Cancelled,
            CallError::SessionEnded { .. } | CallError::Unavailable { .. } => Self::SessionEnded,
            _ => Self::Other,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ApplicationError => "application_error",
            Self::NoSuchMethod => "no_such_method",
            Self::Overloaded => "overloaded",
            Self::BadRequest => "bad_request",
            Self::BadReply => "bad_reply",
            Self::Unanswered => "unanswered",
            Self::DeadlineExceeded => "deadline_exceeded",
            Self::Cancelled => "cancelled",
            Self::SessionEnded => "session_ended",
            Self::Other => "other",
        }
    }
}

#[derive(Default)]
pub(crate) struct Meter {
    /// Each is registered at its first use, since that hashes its labels and takes a lock.
    series: AssertUnwindSafe<HashMap<Series, (Counter, Histogram)>>,
    /// That of the current callback's request, until it is answered or deferred.
    request: Stamp,
    streams: HashMap<StreamId, (Side, Stamp)>,
}

impl Meter {
    pub(crate) fn end_call(&mut self, stamp: Stamp, error: Option<&CallError>) {
        self.record((Side::Client, false), stamp, Outcome::of_error(error));
    }

    pub(crate) fn begin_request(&mut self, method: Method) {
        self.request = Stamp::now(method);
    }

    pub(crate) fn take_request(&mut self) -> Stamp {
        std::mem::take(&mut self.request)
    }

    pub(crate) fn end_request(&mut self, stamp: Stamp, status: Status) {
        self.record((Side::Server, false), stamp, Outcome::of_status(status));
    }

    pub(crate) fn begin_stream(&mut self, stream: StreamId, side: Side, stamp: Stamp) {
        self.streams.insert(stream, (side, stamp));
    }

    pub(crate) fn finish_stream(&mut self, stream: StreamId, status: Status) {
        if let Some(&(side @ Side::Server, stamp)) = self.streams.get(&stream) {
            self.streams.remove(&stream);
            self.record((side, true), stamp, Outcome::of_status(status));
        }
    }

    pub(crate) fn end_stream(&mut self, stream: StreamId, error: Option<&CallError>) {
        if let Some((side, stamp)) = self.streams.remove(&stream) {
            self.record((side, true), stamp, Outcome::of_error(error));
        }
    }

    fn record(&mut self, (side, is_stream): (Side, bool), stamp: Stamp, outcome: Outcome) {
        if stamp.0 == 0 {
            return;
        }
        let is_served = (side, outcome) != (Side::Server, Outcome::NoSuchMethod);
        let series = Series {
            side,
            is_stream,
            method: is_served.then_some((stamp.0 >> 48) as u16),
            outcome,
        };
        let (count, latency) = self.series.entry(series).or_insert_with(|| register(series));
        count.increment(1);
        latency.record(stamp.seconds());
    }
}

#[cold]
fn register(Series { side, is_stream, method, outcome }: Series) -> (Counter, Histogram) {
    let (count, latency) = match side {
        Side::Client => ("rondo_client_calls_total", "rondo_client_call_duration_seconds"),
        Side::Server => ("rondo_server_calls_total", "rondo_server_call_duration_seconds"),
    };
    metrics::describe_counter!(count, Unit::Count, "Calls and streams that have ended");
    metrics::describe_histogram!(latency, Unit::Seconds, "How long each took");
    let labels = [
        ("method", method.map_or_else(|| "unknown".to_owned(), |method| method.to_string())),
        ("kind", if is_stream { "stream" } else { "call" }.to_owned()),
        ("outcome", outcome.name().to_owned()),
    ];
    (metrics::counter!(count, &labels), metrics::histogram!(latency, &labels))
}
