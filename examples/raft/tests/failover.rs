//! Real processes on loopback.

use rondo_raft::cluster::Cluster;
use rondo_raft::failover;
use rondo_raft::transport::Transport;

async fn no_acknowledged_write_is_lost(transport: Transport) -> anyhow::Result<()> {
    let mut cluster = Cluster::start(env!("CARGO_BIN_EXE_rondo-raft").as_ref(), transport).await?;
    let failover = failover::run(&mut cluster, 1000).await?;
    assert!(failover.before >= 1000 && failover.acknowledged.len() > failover.before);
    assert_ne!(cluster.leader().await?.id, failover.killed);
    assert_eq!(failover.missing_from(&cluster.client().scan().await?), 0);
    assert_eq!(failover.missing_from(&Default::default()), failover.acknowledged.len());

    let id = cluster.add_empty_follower().await?;
    assert_eq!(failover.missing_from(&cluster.copy_at(id).await?), 0);
    let follower = cluster.describe(id).await?;
    assert!(follower.snapshot_pairs >= 1000 && follower.snapshot_parts > 1, "{follower:?}");

    // Only with the new node are two of the three left after this.
    let leader = cluster.leader().await?.id;
    cluster
        .kill(if leader == id {
            (1..=3).find(|&old| old != failover.killed).unwrap()
        } else {
            leader
        })
        .await?;
    cluster.client().put("last".into(), "write".into()).await?;
    assert_eq!(failover.missing_from(&cluster.client().scan().await?), 0);
    Ok(())
}

#[tokio::test]
async fn over_rondo_no_acknowledged_write_is_lost_and_an_empty_follower_catches_up() {
    no_acknowledged_write_is_lost(Transport::Rondo).await.unwrap();
}

#[tokio::test]
async fn over_http2_no_acknowledged_write_is_lost_and_an_empty_follower_catches_up() {
    no_acknowledged_write_is_lost(Transport::Http2).await.unwrap();
}
