//! A client that finds the leader, and tries again until one answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use tonic::{Code, Request, Status};

use crate::pb::store_client::StoreClient;
use crate::pb::{Pair, ScanRequest};
use crate::transport::{Channel, Channels};

/// A write's node may be dead, which only silence or a timeout can show.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(5);
/// How long a node that has not answered is left out. Until they elect another, its followers go on
/// naming a dead leader, and each try there takes up to `WRITE_TIMEOUT`.
const REST: Duration = Duration::from_millis(250);
/// A cluster that has no leader for this long has failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Client {
    channels: Channels,
    addresses: Vec<String>,
    /// The place among them of the likeliest leader.
    leader: usize,
}

impl Client {
    pub fn new(channels: Channels, addresses: Vec<String>) -> Self {
        Self { channels, addresses, leader: 0 }
    }

    /// Once this returns, the write is acknowledged. A try that timed out may be applied too, and
    /// later, so a store whose keys are overwritten would number its clients' writes.
    pub async fn put(&mut self, key: Bytes, value: Bytes) -> anyhow::Result<()> {
        self.ask_leader(|channel| {
            let mut request = Request::new(Pair { key: key.clone(), value: value.clone() });
            request.set_timeout(WRITE_TIMEOUT);
            async { StoreClient::new(channel).put(request).await.map(drop) }
        })
        .await
    }

    /// Every pair, with all that had been acknowledged when this began.
    pub async fn scan(&mut self) -> anyhow::Result<BTreeMap<Bytes, Bytes>> {
        self.ask_leader(|channel| scan(channel, false)).await
    }

    /// Makes a call at one node after another, until it succeeds.
    pub async fn ask_leader<T, F>(&mut self, call: impl Fn(Channel) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let started = Instant::now();
        let mut resting = None;
        loop {
            let status = match call(self.channels.to(&self.addresses[self.leader])?).await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            ensure!(status.code() != Code::InvalidArgument, status);
            if started.elapsed() > PATIENCE {
                return Err(status).context("no node leads");
            }
            let named = status
                .metadata()
                .get("leader")
                .and_then(|leader| self.addresses.iter().position(|own| own == leader));
            if status.code() != Code::FailedPrecondition {
                resting = Some((self.leader, Instant::now()));
            }
            let is_resting = |place| {
                resting.is_some_and(|(node, since)| node == place && since.elapsed() < REST)
            };
            let others =
                (1..=self.addresses.len()).map(|step| (self.leader + step) % self.addresses.len());
            self.leader = named
                .into_iter()
                .chain(others)
                .find(|&place| !is_resting(place))
                .unwrap_or(self.leader);
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// Every pair that one node has. Unless its own copy will do, it must lead.
pub async fn scan(node: Channel, is_local: bool) -> Result<BTreeMap<Bytes, Bytes>, Status> {
    let mut parts = StoreClient::new(node).scan(ScanRequest { is_local }).await?.into_inner();
    let mut table = BTreeMap::new();
    while let Some(part) = parts.message().await? {
        table.extend(part.pairs.into_iter().map(|pair| (pair.key, pair.value)));
    }
    Ok(table)
}
