//! Openraft's calls to the other nodes, through the generated client.

use std::time::Duration;

use futures_util::stream;
use openraft::alias::{SnapshotOf, VoteOf};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Request, Response, Status};

use crate::pb::replication_client::ReplicationClient;
use crate::pb::{Encoded, SnapshotPart};
use crate::transport::{Channel, Channels};
use crate::types::{Rejection, Table, Types, decode, encode, parts};

/// After this, openraft is left to try a call again.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Peer {
    channels: Channels,
    address: String,
}

impl RaftNetworkFactory<Types> for Channels {
    type Network = Peer;

    async fn new_client(&mut self, _: u64, node: &BasicNode) -> Peer {
        Peer { channels: self.clone(), address: node.addr.clone() }
    }
}

impl Peer {
    fn client(&self) -> Result<ReplicationClient<Channel>, Unreachable<Types>> {
        self.channels
            .to(&self.address)
            .map(ReplicationClient::new)
            .map_err(|status| Unreachable::new(&status))
    }
}

fn timed(message: &impl Serialize) -> Request<Encoded> {
    let mut request = Request::new(encode(message));
    request.set_timeout(CALL_TIMEOUT);
    request
}

fn answer<T: DeserializeOwned>(
    response: Result<Response<Encoded>, Status>,
) -> Result<T, Unreachable<Types>> {
    response
        .and_then(|response| decode(response.get_ref()))
        .map_err(|status| Unreachable::new(&status))
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Table;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let result: Result<_, Rejection> = answer(self.client()?.append(timed(&request)).await)?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(answer(self.client()?.vote(timed(&request)).await)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Table>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let header = Some(encode(&(vote, &snapshot.meta, snapshot.snapshot.len())));
        let rest = parts(snapshot.snapshot).map(|pairs| SnapshotPart { header: None, pairs });
        let all = std::iter::once(SnapshotPart { header, pairs: Vec::new() }).chain(rest);
        let mut client = self.client()?;
        tokio::select! {
            response = client.install_snapshot(stream::iter(all)) => Ok(answer(response)?),
            closed = cancel => Err(closed.into()),
        }
    }
}
