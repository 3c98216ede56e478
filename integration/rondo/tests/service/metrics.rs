//! What the feature `metrics` counts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{
    Counter, CounterFn, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use rondo::{AppError, Headers, Method, StreamEvent, Workers};

use crate::common::{ECHO, WORK, echo, endpoint};

/// Each series' values, by its name and labels.
#[derive(Clone, Default)]
struct Notes(Arc<Mutex<BTreeMap<String, Vec<f64>>>>);

struct Series(Notes, String);

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        self.0.0.lock().unwrap().entry(self.1.clone()).or_default().push(value);
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, _: u64) {
        unreachable!("a count only grows");
    }
}

impl Notes {
    fn series(&self, key: &Key) -> Arc<Series> {
        let labels: Vec<_> = key.labels().map(|label| label.value()).collect();
        Arc::new(Series(self.clone(), format!("{} {}", key.name(), labels.join(" "))))
    }
}

impl Recorder for Notes {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

#[test]
fn both_sides_count_each_call_and_stream_once_by_method_and_outcome() {
    let mut router = echo()
        .on_workers(WORK, &Workers::new(1, 4).unwrap(), |_| {
            std::thread::sleep(Duration::from_millis(20));
            AppError::new(1, "")
        })
        .inline(Method(3), |_, _, _| {})
        .stream(ECHO, |cx, stream, _| {
            cx.finish_stream(stream, (), &Headers::new());
            |_, _, _| {}
        });
    // It calls itself, so one thread sees both sides.
    let (notes, mut endpoint) = (Notes::default(), endpoint());
    let own = endpoint.local_addr();
    let session = endpoint.connect(own).unwrap();
    metrics::with_local_recorder(&notes, || {
        let (tell, told) = std::sync::mpsc::channel();
        let ends = move |_: &mut _, _, event: StreamEvent<'_>| {
            tell.send(matches!(event, StreamEvent::Ended(_))).unwrap()
        };
        router.caller(&mut endpoint).open_stream(session, ECHO, ends).unwrap();
        endpoint.run_until(&mut router, |_| told.try_recv() == Ok(true));
        for method in [1, 1, 2, 3, 98, 99] {
            let _ = endpoint.call_blocking(&mut router, session, Method(method), "");
        }
    });

    let notes = notes.0.lock().unwrap();
    let counts = |name: &str| -> Vec<_> {
        let own = notes
            .iter()
            .filter_map(|(series, values)| Some((series.strip_prefix(name)?, values.len())));
        own.map(|(labels, count)| format!("{count}:{labels}")).collect()
    };
    let shared =
        ["2: 1 call ok", "1: 1 stream ok", "1: 2 call application_error", "1: 3 call unanswered"];
    let unserved = [
        &["1: 98 call no_such_method", "1: 99 call no_such_method"][..],
        &["2: unknown call no_such_method"],
    ];
    for (side, unserved) in ["client", "server"].into_iter().zip(unserved) {
        assert_eq!(counts(&format!("rondo_{side}_calls_total")), [&shared, unserved].concat());
        assert_eq!(
            counts(&format!("rondo_{side}_call_duration_seconds")),
            [&shared, unserved].concat()
        );
        let slow =
            notes[&format!("rondo_{side}_call_duration_seconds 2 call application_error")][0];
        assert!((0.02..60.0).contains(&slow), "{slow}");
    }
}
