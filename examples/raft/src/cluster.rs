//! Three nodes on loopback, each a process of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tonic::Status;

use crate::client::{self, Client, PATIENCE};
use crate::pb::admin_client::AdminClient;
use crate::pb::{Description, Empty, Members};
use crate::transport::{Channel, Channels, Transport};

/// Its processes end when it is dropped, or when this one dies.
pub struct Cluster {
    program: PathBuf,
    transport: Transport,
    channels: Channels,
    /// The live ones, by their ids.
    nodes: BTreeMap<u64, (String, Child)>,
    last_id: u64,
}

impl Cluster {
    /// `program` is this package's.
    pub async fn start(program: &Path, transport: Transport) -> anyhow::Result<Self> {
        let (channels, nodes) = (Channels::new(transport), BTreeMap::new());
        let mut cluster = Self { program: program.into(), transport, channels, nodes, last_id: 0 };
        for _ in 0..3 {
            cluster.start_node().await?;
        }
        AdminClient::new(cluster.channel(1)?).found(cluster.members()).await?;
        cluster.leader().await?;
        Ok(cluster)
    }

    async fn start_node(&mut self) -> anyhow::Result<u64> {
        self.last_id += 1;
        let mut command = Command::new(&self.program);
        command.args(["--transport", self.transport.flag(), "node", &self.last_id.to_string()]);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines =
            BufReader::new(child.stdout.take().context("no pipe from the node")?).lines();
        self.nodes.insert(
            self.last_id,
            (lines.next_line().await?.context("a node did not start")?, child),
        );
        Ok(self.last_id)
    }

    fn members(&self) -> Members {
        Members {
            addresses: self.nodes.iter().map(|(&id, (address, _))| (id, address.clone())).collect(),
        }
    }

    fn channel(&self, id: u64) -> Result<Channel, Status> {
        self.channels.to(&self.nodes[&id].0)
    }

    /// A client of the nodes that are alive now.
    pub fn client(&self) -> Client {
        Client::new(
            self.channels.clone(),
            self.nodes.values().map(|(address, _)| address.clone()).collect(),
        )
    }

    pub async fn describe(&self, id: u64) -> anyhow::Result<Description> {
        Ok(AdminClient::new(self.channel(id)?).describe(Empty {}).await?.into_inner())
    }

    /// Waits until a node leads.
    pub async fn leader(&self) -> anyhow::Result<Description> {
        let ask = async |channel| {
            let node = AdminClient::new(channel).describe(Empty {}).await?.into_inner();
            if node.is_leader {
                Ok(node)
            } else {
                Err(Status::failed_precondition("it does not lead"))
            }
        };
        self.client().ask_leader(ask).await
    }

    /// With `SIGKILL`, so the node tells nobody.
    pub async fn kill(&mut self, id: u64) -> anyhow::Result<()> {
        Ok(self.nodes.remove(&id).context("no such node")?.1.kill().await?)
    }

    /// Has every node drop its log, and then makes an empty node a member in place of any dead ones.
    /// It can catch up only from a snapshot. Gives its id once it has.
    pub async fn add_empty_follower(&mut self) -> anyhow::Result<u64> {
        for &id in self.nodes.keys() {
            let mut admin = AdminClient::new(self.channel(id)?);
            tokio::time::timeout(PATIENCE, admin.compact(Empty {}))
                .await
                .context("a log was not dropped")??;
        }
        let (id, members) = (self.start_node().await?, self.members());
        let change = async |channel| AdminClient::new(channel).change(members.clone()).await;
        self.client().ask_leader(change).await?;
        let applied = self.leader().await?.applied_index;
        let catch_up = async {
            while self.describe(id).await?.applied_index < applied {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(id)
        };
        tokio::time::timeout(PATIENCE, catch_up).await.context("the new node did not catch up")?
    }

    /// One node's own copy of the pairs.
    pub async fn copy_at(&self, id: u64) -> anyhow::Result<BTreeMap<Bytes, Bytes>> {
        Ok(client::scan(self.channel(id)?, true).await?)
    }
}
