//! The healed phase: with the faults gone, everything must finish and everything must come back.

use rondo::{Gauges, Nanos, SessionId};
use rondo_netsim::HostId;

use crate::cluster::{Cluster, Node};
use crate::ledger::State;
use crate::mix::StreamScript;
use crate::plan::{HOST_MTUS, Script};
use crate::streams::Side;

/// Enough for the largest workload at the lowest rate, after the longest timeout.
const PATIENCE: Nanos = Nanos::from_secs(400);
/// Enough for what is on its way to arrive, stragglers apart.
const SETTLING: Nanos = Nanos::from_millis(200);

pub(crate) fn run(cluster: &mut Cluster) {
    cluster.world.tell(HostId::from_index(0), format_args!("the network heals"));
    let overhead = cluster.world.plan.overhead();
    for endpoint in cluster.nodes.iter().map(|node| &node.endpoint) {
        // No handshake agrees on such a size.
        let sizes =
            endpoint.sessions().filter_map(|id| Some(endpoint.session_stats(id)?.max_datagram));
        let is_odd = |size: &usize| {
            *size > 0
                && ![28, 48].iter().any(|headers| HOST_MTUS.contains(&(size + headers - overhead)))
        };
        cluster.world.tally.add("session: narrowed", sizes.filter(is_odd).count() as u64);
    }
    cluster.net.heal();
    cluster.world.is_hostile = false;
    demand(cluster, "calls never completed", |cluster| cluster.world.ledger.pending == 0);
    demand(cluster, "streams never ended", has_no_streams);

    // What has ended must stay ended, whatever is heard again.
    cluster.replay_all();
    cluster.run_for(SETTLING);
    demand(cluster, "a shutdown never ended", |cluster| {
        let mut closing = cluster.nodes.iter().filter(|node| node.memory.is_shutting_down);
        closing.all(|node| node.endpoint.session_count() == 0)
    });
    demand(cluster, "resources never came back", |cluster| cluster.nodes.iter().all(is_at_rest));
    for host in cluster.hosts() {
        if cluster.nodes[host].memory.is_shutting_down {
            cluster.restart(host, false);
        }
    }

    try_surviving_sessions(cluster);
    try_new_sessions(cluster);
    cluster.hosts().for_each(|host| cluster.act(host, |_, cx| cx.shut_down()));
    demand(cluster, "sessions never closed", has_no_sessions);
    cluster.run_for(PATIENCE);
    assert!(cluster.nodes.iter().all(is_at_rest), "resources outlived their sessions: {cluster}");
}

/// A session may turn out to be dead at its other end. If it is not, its call must succeed.
fn try_surviving_sessions(cluster: &mut Cluster) {
    for host in cluster.hosts() {
        for session in Vec::from_iter(cluster.nodes[host].endpoint.sessions()) {
            let mut state = call(cluster, host, session, 40).cloned();
            if state == Some(State::Failed(rondo::CallError::Overloaded)) {
                // It may have taken a high slot, for which the peer has no room. A rest frees those.
                cluster.run_for(Nanos::from_secs(3));
                state = call(cluster, host, session, 40).cloned();
            }
            let Some(state) = state else { continue };
            match state {
                State::Succeeded => cluster.world.tally.add("session: survived", 1),
                State::Failed(rondo::CallError::SessionEnded { .. }) => {}
                other => panic!("a call on a surviving session failed: {other:?}"),
            }
        }
    }
    close_all(cluster);
}

fn try_new_sessions(cluster: &mut Cluster) {
    for host in cluster.hosts() {
        let (here, there) = (&cluster.nodes[host], (host.index() + 1) % cluster.nodes.len());
        let (peer, there) = (cluster.net.address(HostId::from_index(there)), &cluster.nodes[there]);
        let len = here.config.max_message.min(there.config.max_message).min(10_000);
        // A straggling confirmation may open a session, and take what this one needs, just then.
        let succeeded = (0..3).any(|_| {
            let session = cluster.act(host, |app, cx| app.connect(cx, peer));
            let state = session.and_then(|session| call(cluster, host, session, len));
            let succeeded = state == Some(&State::Succeeded)
                && session.is_some_and(|session| carries_a_stream(cluster, host, session, len));
            close_all(cluster);
            succeeded
        });
        assert!(
            succeeded,
            "a fresh call or stream failed: {:?}",
            cluster.world.ledger.calls.last()
        );
    }
}

fn call(cluster: &mut Cluster, host: HostId, session: SessionId, len: usize) -> Option<&State> {
    let number = cluster.act(host, |app, cx| app.call(cx, session, Script::plain(len)))?;
    demand(cluster, "a fresh call never completed", |cluster| cluster.world.ledger.pending == 0);
    Some(&cluster.world.ledger.call(number).state)
}

/// Seeds without streams are spared this.
fn carries_a_stream(cluster: &mut Cluster, host: HostId, session: SessionId, len: usize) -> bool {
    if cluster.world.mix.streamed == 0.0 {
        return true;
    }
    let script = StreamScript::plain(len / 4);
    let number = cluster.act(host, |app, cx| app.open_stream(cx, session, script));
    demand(cluster, "a fresh stream never ended", has_no_streams);
    let streams = &mut cluster.world.streams;
    number.is_some_and(|number| streams.get(number).end(Side::Opener).state == State::Succeeded)
}

fn close_all(cluster: &mut Cluster) {
    let closed = (0..400).any(|_| {
        for host in cluster.hosts() {
            cluster
                .act(host, |_, cx| Vec::from_iter(cx.sessions()).iter().for_each(|&s| cx.close(s)));
        }
        cluster.run_until(PATIENCE / 400, has_no_sessions)
    });
    assert!(closed, "sessions never closed: {cluster}");
}

fn demand(cluster: &mut Cluster, failure: &str, done: impl Fn(&Cluster) -> bool) {
    assert!(cluster.run_until(PATIENCE, done), "{failure}: {cluster}");
}

fn has_no_streams(cluster: &Cluster) -> bool {
    cluster.world.streams.open_ends == 0
}

fn has_no_sessions(cluster: &Cluster) -> bool {
    cluster.nodes.iter().all(|node| node.endpoint.session_count() == 0)
}

fn is_at_rest(node: &Node) -> bool {
    let stats = node.endpoint.stats();
    let Gauges { calls_pending, requests_open, messages_queued, .. } = stats.gauges;
    node.memory.responders.is_empty()
        && (calls_pending, requests_open, messages_queued) == (0, 0, 0)
        && (stats.deferred, stats.served_slots, stats.handshakes) == (0, 0, 0)
        && (stats.request_bytes, stats.reply_bytes) == (0, 0)
        && (stats.streams, stats.unread_bytes) == (0, 0)
}
