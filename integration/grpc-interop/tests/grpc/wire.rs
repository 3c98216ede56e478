//! What a call costs on the wire, and calls on a wire that is bad.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rondo::tokio::Node;
use rondo::transport::{Faults, Faulty};
use rondo::udp::UdpTransport;
use rondo::{Endpoint, Router};
use rondo_grpc_interop::Answer;
use tonic::{Request, Response};

use crate::rig::{Client, RONDO, ask, config, erase, over_rondo};
use crate::scripted::{KINDS, Kind, Scripted};

/// A loaded machine adds probes and acknowledgements, so this looks for one round that has none.
#[test]
fn a_small_call_with_metadata_and_a_timeout_is_one_call_and_one_packet_each_way() {
    for kind in [Kind::Unary, Kind::ServerStream] {
        let cost = over_rondo(async |transport| {
            let server =
                transport.rondo_server().add_service(Scripted::echo()).bind("127.0.0.1:0").unwrap();
            let channel = transport.rondo_channel().connect(server.local_addr()).await.unwrap();
            let (client, mut least) = (Client::new(erase(channel.clone())), [1000; 3]);
            let count = async || {
                let counters = channel.rondo().node().stats().await.unwrap().counters;
                [counters.calls, counters.datagrams_sent, counters.datagrams_received]
            };
            for _ in 0..200 {
                let before = count().await;
                for _ in 0..3 {
                    let mut request = Request::new(ask(500, &[]));
                    request.metadata_mut().insert("authorization", "token".parse().unwrap());
                    request.set_timeout(crate::rig::PATIENCE);
                    kind.call(client.clone(), request).await.unwrap();
                }
                let after = count().await;
                let cost = [0, 1, 2].map(|index| after[index] - before[index]);
                least = std::cmp::min_by_key(least, cost, |cost| cost.iter().sum::<u64>());
            }
            least
        });
        assert_eq!(cost, [3; 3], "{kind:?}");
    }
}

#[tokio::test]
async fn each_call_runs_once_and_arrives_whole_through_loss_duplication_and_reordering() {
    let node = |seed| {
        let mut faults = Faults::default();
        faults.seed = seed;
        (faults.loss, faults.duplication, faults.reordering) = (0.05, 0.05, 0.05);
        let socket = UdpTransport::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Node::spawn(Endpoint::new(Faulty::new(socket, faults).unwrap(), config()).unwrap(), ())
            .unwrap()
    };
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&runs);
    let service = Scripted::duplex(move |mut request| {
        counted.fetch_add(1, SeqCst);
        async move {
            let answer = Answer { payload: request.get_mut().next().await.unwrap()?.payload };
            Ok(Response::new(stream::repeat(answer).take(5).map(Ok).boxed()))
        }
    });
    let server = node(1);
    server.serve(RONDO.rondo_server().add_service(service).mount(Router::new()));
    let client = Client::new(erase(node(2).channel([server.local_addr()]).into()));
    let calls = (0..200).map(async |index| {
        let (kind, len) = (KINDS[index % 4], index * index);
        let count = if matches!(kind, Kind::Unary | Kind::ClientStream) { 1 } else { 5 };
        assert_eq!(
            kind.call(client.clone(), Request::new(ask(len, &[]))).await.unwrap().into_inner(),
            vec![len; count]
        );
    });
    join_all(calls).await;
    assert_eq!(runs.load(SeqCst), 200);
    assert!(server.stats().await.unwrap().counters.retransmits > 0);
}
