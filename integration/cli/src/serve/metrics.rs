//! The server's counters and gauges, in Prometheus's text format.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Duration;

use rondo::{Endpoint, Stats, Transport};
use rondo_kv::Usage;

/// A thread that takes longer than this to answer is shown with its last reading.
const PATIENCE: Duration = Duration::from_secs(1);

/// An endpoint's figures. Those of sessions are extremes, since a series for each would be unbounded.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    stats: Stats,
    longest_rtt: Duration,
    paced_sessions: u64,
    lowest_rate: Option<u64>,
    smallest_window: Option<u32>,
}

/// Where a polling thread leaves a reading when asked. Between scrapes it pays one load per poll.
pub(super) struct Meter {
    wanted: AtomicBool,
    waker: Waker,
    latest: Mutex<Reading>,
    renewed: Condvar,
}

impl Meter {
    pub(super) fn new(waker: Waker) -> Self {
        Self { wanted: false.into(), waker, latest: Mutex::default(), renewed: Condvar::new() }
    }

    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.load(Relaxed)
    }

    #[cold]
    pub(super) fn publish<T: Transport>(&self, endpoint: &Endpoint<T>) {
        let mut reading = Reading { stats: endpoint.stats(), ..Reading::default() };
        for session in endpoint.sessions().filter_map(|id| endpoint.session_stats(id)) {
            let rate = session.rate.map(|rate| rate.bits_per_second());
            reading.longest_rtt = reading.longest_rtt.max(session.rtt);
            reading.paced_sessions += u64::from(rate.is_some());
            reading.lowest_rate = reading.lowest_rate.into_iter().chain(rate).min();
            reading.smallest_window =
                reading.smallest_window.into_iter().chain([session.window]).min();
        }
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = reading;
        self.wanted.store(false, Relaxed);
        self.renewed.notify_all();
    }

    pub(super) fn read(&self) -> Reading {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        self.wanted.store(true, Relaxed);
        self.waker.wake_by_ref();
        let waited = self.renewed.wait_timeout_while(latest, PATIENCE, |_| self.is_wanted());
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

type Series = (&'static str, &'static str, fn(&Reading) -> u64);

#[rustfmt::skip]
const SERIES: [Series; 26] = [
    ("requests_total", "Requests that arrived whole", |r| r.stats.counters.requests),
    ("overloaded_total", "Requests answered as overloaded", |r| r.stats.overloaded),
    ("datagrams_sent_total", "Datagrams sent", |r| r.stats.counters.datagrams_sent),
    ("datagrams_received_total", "Datagrams taken", |r| r.stats.counters.datagrams_received),
    ("sent_bytes_total", "Bytes sent, with all headers", |r| r.stats.counters.wire_bytes_sent),
    ("retransmits_total", "Lost packets that were sent again", |r| r.stats.counters.retransmits),
    ("false_losses_total", "Packets acknowledged after being given up", |r| r.stats.counters.false_losses),
    ("duplicates_total", "Messages and fragments that came again", |r| r.stats.counters.duplicates),
    ("probes_total", "Pings sent because an answer was late", |r| r.stats.counters.probes),
    ("fill_sent_total", "RC3 fill packets sent", |r| r.stats.counters.fill_sent),
    ("fill_back_offs_total", "Times that RC3 fill was suspended", |r| r.stats.counters.fill_back_offs),
    ("sessions", "Sessions held", |r| r.stats.sessions as u64),
    ("sessions_paced", "Sessions that congestion control paces", |r| r.paced_sessions),
    ("lowest_rate_bits_per_second", "The lowest pacing rate, or 0", |r| r.lowest_rate.unwrap_or(0)),
    ("smallest_window_bytes", "The smallest window, or 0", |r| r.smallest_window.unwrap_or(0).into()),
    ("requests_open", "Requests arriving or running", |r| r.stats.gauges.requests_open),
    ("requests_deferred", "Requests with the workers", |r| r.stats.deferred as u64),
    ("messages_queued", "Messages waiting to be sent", |r| r.stats.gauges.messages_queued),
    ("datagrams_queued", "Datagrams waiting in the transport", |r| r.stats.transport.tx_queued),
    ("in_flight_bytes", "Bytes sent and not yet settled", |r| r.stats.gauges.bytes_in_flight),
    ("request_bytes", "Bytes held against the request budget", |r| r.stats.request_bytes as u64),
    ("reply_bytes", "Bytes held against the reply budget", |r| r.stats.reply_bytes as u64),
    ("served_slots", "Slots allocated for peers' calls", |r| r.stats.served_slots as u64),
    ("streams", "Streams that are open", |r| r.stats.streams as u64),
    ("unread_bytes", "Bytes of streams that wait for their readers", |r| r.stats.unread_bytes as u64),
    ("handshakes", "TLS handshakes under way", |r| r.stats.handshakes as u64),
];

/// The page for one reading of each thread, and the store's.
pub(super) fn page(threads: &[Reading], store: Usage) -> String {
    let mut page = String::new();
    let mut family = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (String, f64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(page, "# HELP rondo_{name} {help}.\n# TYPE rondo_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(page, "rondo_{name}{labels} {value}");
        }
    };
    let each = || threads.iter().enumerate();
    let label = |thread| format!("{{thread=\"{thread}\"}}");
    for (name, help, value) in SERIES {
        family(
            name,
            help,
            &mut each().map(|(thread, reading)| (label(thread), value(reading) as f64)),
        );
    }
    let mut rtts =
        each().map(|(thread, reading)| (label(thread), reading.longest_rtt.as_secs_f64()));
    family("longest_rtt_seconds", "The longest smoothed round trip of a session", &mut rtts);
    let mut drops = each().flat_map(|(thread, Reading { stats, .. })| {
        let below = [
            ("receive_overflow", stats.transport.rx_overflow),
            ("checksum", stats.transport.rx_bad_checksum),
            ("malformed_frame", stats.transport.rx_malformed),
            ("not_ours", stats.transport.rx_not_ours),
            ("send_failed", stats.transport.tx_failed),
        ];
        let reasons = stats.drops.iter().map(|(reason, count)| (reason.name(), count)).chain(below);
        reasons.map(move |(why, count)| {
            (format!("{{thread=\"{thread}\",reason=\"{why}\"}}"), count as f64)
        })
    });
    family("drops_total", "Datagrams dropped", &mut drops);
    for (name, help, value) in [
        ("kv_keys", "Keys in the store", store.keys),
        ("kv_bytes", "What the keys are charged", store.bytes),
        ("kv_limit_bytes", "The store's memory limit", store.limit_bytes),
    ] {
        family(name, help, &mut [(String::new(), value as f64)].into_iter());
    }
    page
}
