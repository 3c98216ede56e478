//! What decides how fast a session sends.

mod builtin;
mod timely;

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

pub use builtin::{Builtin, Unlimited};
pub use timely::Timely;

/// A congestion controller. Each side of a session has one, for the bytes that it sends.
///
/// An endpoint holds one as a pattern, and clones it for every session. Bytes are counted as on
/// the wire, with the Ethernet, IP and UDP headers. RC3 fill is never reported.
pub trait Controller: Clone {
    /// The handshake has measured the path. Nothing was sent before this.
    fn on_start(&mut self, path: &Path);

    /// Some packets were acknowledged or declared lost.
    fn on_feedback(&mut self, feedback: &Feedback);

    /// Sending resumes after `idle` with nothing to send and no ack-eliciting packet in flight.
    fn on_idle(&mut self, idle: Nanos) {
        let _ = idle;
    }

    /// What has been learnt of the path no longer holds: the peer has moved to another address, or
    /// the recent losses have proved to be a fault of the path and no congestion. Packets may still
    /// be in flight. A controller does best to start over.
    fn on_path_change(&mut self, path: &Path) {
        let _ = path;
    }

    /// How many bytes may be in flight. A packet may start while fewer are, so one always can.
    fn window(&self) -> u32;

    /// The rate to pace at, or `None` to bypass the pacer while the path is uncongested.
    fn rate(&self) -> Option<Rate>;

    /// Whether the sessions let their receivers schedule them, and schedule their own peers. If
    /// not, credit only keeps a receiver's queue from overflowing. It must not change.
    fn takes_grants(&self) -> bool {
        true
    }

    /// Whether a queue now stands on the path. A receiver that does not know its link's speed
    /// takes this to mean that the link may be full.
    fn sees_queue(&self) -> bool {
        false
    }

    /// The round trip, as in [`RttSample::at_least`], below which feedback would now change nothing
    /// if it had no loss or mark and was not `limited`. A hub then spares small calls the work: it
    /// gives such feedback as a sum, with about one sample in a hundred. It also leaves out
    /// [`on_idle`](Self::on_idle) for a pause of under 500 µs, and for one of about a length that has
    /// already left the window unchanged. With `None`, every acknowledgement is reported.
    fn bypass_rtt(&self) -> Option<Nanos> {
        None
    }
}

/// What is known of a path when a session starts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Path {
    /// The time.
    pub now: Instant,
    /// The handshake's round trip. A retry or a slow host makes it too long, never too short.
    pub rtt: Nanos,
    /// The size of a full packet on the wire.
    pub packet_bytes: u32,
    /// The speed of the local link, where it is known.
    pub link_rate: Option<Rate>,
    /// Random bits, for a controller that must not move in step with its neighbours.
    pub seed: u64,
    /// Whether the receiver schedules its own link, so that the controller has only the links
    /// before that to manage.
    pub is_scheduled: bool,
}

impl Path {
    /// A path whose link speed is unknown.
    pub fn new(now: Instant, rtt: Nanos, packet_bytes: u32) -> Self {
        Self { now, rtt, packet_bytes, link_rate: None, seed: 0, is_scheduled: false }
    }
}

/// One measured round trip, less the time that the peer says it held the packet, and less the
/// packet's serialisation on the local link.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RttSample {
    /// The round trip was no longer than this. Take the path's base RTT from it.
    pub at_most: Nanos,
    /// The same, less the longest that the packet and its acknowledgement can have waited for a
    /// busy host to pick them up. Take congestion from it. With receive timestamps at both ends it
    /// equals `at_most`.
    pub at_least: Nanos,
}

impl RttSample {
    /// A round trip that is known exactly.
    pub fn exact(rtt: Nanos) -> Self {
        Self { at_most: rtt, at_least: rtt }
    }
}

/// The packets that one acknowledgement, or the loss timer, took out of flight.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Feedback {
    /// The time.
    pub now: Instant,
    /// The round trip of the largest packet acknowledged, if it is newly acknowledged.
    pub rtt: Option<RttSample>,
    /// When the newest of these packets was sent.
    pub sent_at: Instant,
    /// Bytes newly acknowledged.
    pub acked_bytes: u32,
    /// Bytes newly declared lost.
    pub lost_bytes: u32,
    /// About how many of the bytes acknowledged lately arrived with an ECN mark. Each counts once.
    pub marked_bytes: u32,
    /// Bytes still in flight.
    pub in_flight_bytes: u32,
    /// Whether the controller held the sender back while these packets were in flight. If not, the
    /// application, the peer's credit or a rate limit did, and a higher rate would be untested.
    pub limited: bool,
}
