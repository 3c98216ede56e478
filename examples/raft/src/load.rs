//! Measuring writes.

use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use tokio::task::JoinSet;

use crate::cluster::Cluster;

const WARM_UP: Duration = Duration::from_millis(200);
/// Each writer goes round so many keys.
const KEYS: usize = 100;
const VALUE: Bytes = Bytes::from_static(&[b'v'; 100]);

#[derive(Clone, Copy)]
pub struct Figures {
    pub writes_per_second: f64,
    pub median: Duration,
    pub p99: Duration,
}

/// Each writer makes its next write when its last has been acknowledged.
pub async fn measure(cluster: &Cluster, writers: usize, span: Duration) -> anyhow::Result<Figures> {
    let from = Instant::now() + WARM_UP;
    let writers = JoinSet::from_iter((0..writers).map(|writer| {
        let mut client = cluster.client();
        async move {
            let mut latencies = Vec::new();
            for serial in 0.. {
                let started = Instant::now();
                client.put(format!("{writer}/{}", serial % KEYS).into(), VALUE).await?;
                match Instant::now() {
                    now if now >= from + span => break,
                    now if now >= from => latencies.push(now - started),
                    _ => {}
                }
            }
            anyhow::Ok(latencies)
        }
    }));
    let mut all =
        writers.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?.concat();
    ensure!(!all.is_empty(), "no write was acknowledged");
    all.sort();
    let writes_per_second = all.len() as f64 / span.as_secs_f64();
    Ok(Figures { writes_per_second, median: all[all.len() / 2], p99: all[all.len() * 99 / 100] })
}
