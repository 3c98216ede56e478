//! One node: openraft behind the three generated services.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ForwardToLeader, RaftError};
use openraft::{BasicNode, Config, ReadPolicy, Snapshot, SnapshotPolicy, TryAsRef};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::log::Log;
use crate::machine::Machine;
use crate::pb::admin_server::{Admin, AdminServer};
use crate::pb::replication_server::{Replication, ReplicationServer};
use crate::pb::store_server::{Store, StoreServer};
use crate::pb::{Description, Empty, Encoded, Members, Pair, Pairs, ScanRequest, SnapshotPart};
use crate::transport::{Channels, Transport};
use crate::types::{Put, Raft, Rejection, Types, decode, encode, parts};

/// The longest. A follower waits this long for its leader's lease to end, and then from half of it to
/// all of it again, before it stands for election.
pub const ELECTION_TIMEOUT: Duration = Duration::from_millis(100);

/// An entry of the log must fit a message beside `max_payload_entries` others.
const LONGEST_PAIR: usize = 8 << 10;

struct Node {
    raft: Raft,
    machine: Machine,
    snapshot_pairs: AtomicU64,
    snapshot_parts: AtomicU64,
}

/// Runs an empty node for ever, once it has told `announce` its address.
pub async fn run(
    id: u64,
    transport: Transport,
    address: SocketAddr,
    announce: impl FnOnce(SocketAddr),
) -> anyhow::Result<()> {
    let timeout = ELECTION_TIMEOUT.as_millis() as u64;
    let config = Config {
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        heartbeat_interval: timeout / 4,
        backoff: Some("10ms 20ms ...200ms".into()),
        max_payload_entries: 300,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(20_000),
        install_snapshot_timeout: 10_000,
        ..Config::default()
    };
    let (config, machine) = (Arc::new(config.validate()?), Machine::default());
    let raft =
        Raft::new(id, config, Channels::new(transport), Log::default(), machine.clone()).await?;
    let node = Arc::new(Node { raft, machine, snapshot_pairs: 0.into(), snapshot_parts: 0.into() });
    let routes = Routes::new(StoreServer::from_arc(Arc::clone(&node)))
        .add_service(ReplicationServer::from_arc(Arc::clone(&node)))
        .add_service(AdminServer::from_arc(node));
    transport.serve(routes, address, announce).await
}

fn failed(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}

/// Names the leader, if that is who the call should have gone to.
fn redirected<E>(error: RaftError<Types, E>) -> Status
where
    E: std::error::Error + TryAsRef<ForwardToLeader<Types>>,
{
    let Some(forward) = error.forward_to_leader() else { return failed(error) };
    let mut status = Status::failed_precondition("this node does not lead");
    if let Some(leader) = forward.leader_node.as_ref().and_then(|node| node.addr.parse().ok()) {
        status.metadata_mut().insert("leader", leader);
    }
    status
}

fn nodes(members: Members) -> BTreeMap<u64, BasicNode> {
    members.addresses.into_iter().map(|(id, address)| (id, BasicNode::new(address))).collect()
}

#[tonic::async_trait]
impl Store for Node {
    type ScanStream = BoxStream<'static, Result<Pairs, Status>>;

    async fn put(&self, request: Request<Pair>) -> Result<Response<Empty>, Status> {
        let Pair { key, value } = request.into_inner();
        if key.len() + value.len() > LONGEST_PAIR {
            return Err(Status::invalid_argument(format!("a pair may have {LONGEST_PAIR} bytes")));
        }
        // As slices, they would keep all of tonic's buffer for as long as they are stored.
        let put = Put { key: key.to_vec().into(), value: value.to_vec().into() };
        self.raft.client_write(put).await.map_err(redirected)?;
        Ok(Response::new(Empty {}))
    }

    async fn scan(
        &self,
        request: Request<ScanRequest>,
    ) -> Result<Response<Self::ScanStream>, Status> {
        if !request.get_ref().is_local {
            self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.map_err(redirected)?;
        }
        Ok(Response::new(
            stream::iter(parts(self.machine.table())).map(|pairs| Ok(Pairs { pairs })).boxed(),
        ))
    }
}

#[tonic::async_trait]
impl Replication for Node {
    async fn append(&self, request: Request<Encoded>) -> Result<Response<Encoded>, Status> {
        let result = self.raft.append_entries(decode(request.get_ref())?).await.map_err(failed)?;
        Ok(Response::new(encode(&result.map_err(Rejection::from))))
    }

    async fn vote(&self, request: Request<Encoded>) -> Result<Response<Encoded>, Status> {
        let result = self.raft.vote(decode(request.get_ref())?).await.map_err(failed)?;
        Ok(Response::new(encode(&result)))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<SnapshotPart>>,
    ) -> Result<Response<Encoded>, Status> {
        let (mut parts, mut table, mut count) = (request.into_inner(), BTreeMap::new(), 0);
        let header = parts.message().await?.and_then(|first| first.header).unwrap_or_default();
        let (vote, meta, len): (_, _, usize) = decode(&header)?;
        while let Some(part) = parts.message().await? {
            table.extend(part.pairs.into_iter().map(|pair| (pair.key, pair.value)));
            count += 1;
        }
        // Over HTTP/2, a request that was cancelled seems to end like any other.
        if table.len() != len {
            return Err(Status::data_loss("the snapshot was cut short"));
        }
        let snapshot = Snapshot { meta, snapshot: Arc::new(table) };
        let result = self.raft.install_full_snapshot(vote, snapshot).await.map_err(failed)?;
        self.snapshot_pairs.fetch_add(len as u64, Relaxed);
        self.snapshot_parts.fetch_add(count, Relaxed);
        Ok(Response::new(encode(&result)))
    }
}

#[tonic::async_trait]
impl Admin for Node {
    async fn found(&self, members: Request<Members>) -> Result<Response<Empty>, Status> {
        self.raft.initialize(nodes(members.into_inner())).await.map_err(failed)?;
        Ok(Response::new(Empty {}))
    }

    async fn change(&self, members: Request<Members>) -> Result<Response<Empty>, Status> {
        let nodes = nodes(members.into_inner());
        for (&id, node) in &nodes {
            self.raft.add_learner(id, node.clone(), true).await.map_err(redirected)?;
        }
        self.raft
            .change_membership(BTreeSet::from_iter(nodes.into_keys()), false)
            .await
            .map_err(redirected)?;
        Ok(Response::new(Empty {}))
    }

    async fn compact(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        let applied = self.raft.metrics().borrow_watched().last_applied;
        // A snapshot that is being built already is an older one, and stands for this request.
        while self.raft.metrics().borrow_watched().purged < applied {
            self.raft.trigger().snapshot().await.map_err(failed)?;
            self.raft
                .trigger()
                .purge_log(applied.map_or(0, |applied| applied.index))
                .await
                .map_err(failed)?;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Response::new(Empty {}))
    }

    async fn describe(&self, _: Request<Empty>) -> Result<Response<Description>, Status> {
        let applied = self.raft.metrics().borrow_watched().last_applied;
        Ok(Response::new(Description {
            id: *self.raft.node_id(),
            is_leader: self.raft.is_leader(),
            applied_index: applied.map_or(0, |applied| applied.index),
            snapshot_pairs: self.snapshot_pairs.load(Relaxed),
            snapshot_parts: self.snapshot_parts.load(Relaxed),
        }))
    }
}
