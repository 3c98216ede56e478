//! Killing the leader while clients write.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::watch;

use crate::cluster::Cluster;

const WRITERS: usize = 16;

pub struct Failover {
    /// Each write has a key of its own.
    pub acknowledged: BTreeMap<Bytes, Bytes>,
    /// How many of those were before the kill.
    pub before: usize,
    pub killed: u64,
    /// From the kill until every writer has had a write acknowledged that the dead leader cannot have.
    pub outage: Duration,
}

/// Writes so many pairs, kills the leader in the midst of more, and stops once there are twice as many.
pub async fn run(cluster: &mut Cluster, writes: usize) -> anyhow::Result<Failover> {
    let (client, acknowledged) = (cluster.client(), watch::Sender::new(BTreeMap::new()));
    let is_dead = Cell::new(false);
    let write = async |writer| {
        let (mut client, mut resumed_at) = (client.clone(), None);
        for serial in 0.. {
            let (key, value) = (
                Bytes::from(format!("{writer}/{serial}")),
                Bytes::from(format!("{:0100}", serial ^ writer)),
            );
            let follows_kill = is_dead.get();
            client.put(key.clone(), value.clone()).await?;
            acknowledged.send_modify(|all| drop(all.insert(key, value)));
            resumed_at = resumed_at.or(follows_kill.then(Instant::now));
            if resumed_at.is_some() && acknowledged.borrow().len() >= 2 * writes {
                break;
            }
        }
        resumed_at.context("a writer never resumed")
    };
    let kill = async {
        acknowledged.subscribe().wait_for(|all| all.len() >= writes).await?;
        let leader = cluster.leader().await?.id;
        let (before, killed_at) = (acknowledged.borrow().len(), Instant::now());
        cluster.kill(leader).await?;
        is_dead.set(true);
        anyhow::Ok((leader, before, killed_at))
    };
    let (resumed, (killed, before, killed_at)) =
        tokio::try_join!(try_join_all((0..WRITERS).map(write)), kill)?;
    let outage = resumed.into_iter().max().unwrap_or(killed_at) - killed_at;
    Ok(Failover {
        acknowledged: acknowledged.send_replace(BTreeMap::new()),
        before,
        killed,
        outage,
    })
}

impl Failover {
    /// How many of the acknowledged writes `table` lacks.
    pub fn missing_from(&self, table: &BTreeMap<Bytes, Bytes>) -> usize {
        self.acknowledged.iter().filter(|&(key, value)| table.get(key) != Some(value)).count()
    }
}
