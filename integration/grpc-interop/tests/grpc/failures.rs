//! Rondo's own errors as statuses, and the balanced channel.

use std::error::Error;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rondo::tokio::Node;
use rondo::{CallError, Endpoint, Reply, Router};
use rondo_grpc::{METHOD, may_have_run};
use tonic::{Code, Request, Response, Status};

use crate::rig::{Client, RONDO, ask, code_of, config, erase, over_rondo};
use crate::scripted::{KINDS, Kind, Scripted, answering};

fn client_of(server: &Node) -> Client {
    Client::new(RONDO.channel(server.local_addr(), None))
}

async fn failure(kind: Kind, client: Client, len: usize) -> (Code, bool) {
    let status = kind.call(client, Request::new(ask(len, &[]))).await.unwrap_err();
    assert!(status.source().is_some_and(|source| source.is::<CallError>()), "{status:?}");
    (status.code(), may_have_run(&status))
}

#[tokio::test]
async fn a_server_that_is_not_there_is_unavailable_and_has_run_nothing() {
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let builder =
        RONDO.rondo_channel().configure(|config| config.peer_timeout = Duration::from_millis(50));
    let error = builder.clone().connect(silent.local_addr().unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("unreachable"), "{error}");
    let client = Client::new(erase(builder.connect_lazy(silent.local_addr().unwrap()).unwrap()));
    for kind in KINDS {
        assert_eq!(failure(kind, client.clone(), 0).await, (Code::Unavailable, false), "{kind:?}");
    }
}

#[tokio::test]
async fn a_server_without_grpc_is_named_as_such() {
    let server =
        Node::spawn(Endpoint::bind_with("127.0.0.1:0", config()).unwrap(), Router::new()).unwrap();
    let error = RONDO.rondo_channel().connect(server.local_addr()).await.unwrap_err();
    assert!(error.to_string().contains("serves no gRPC"), "{error}");
    for kind in KINDS {
        assert_eq!(
            failure(kind, client_of(&server), 0).await,
            (Code::Unimplemented, false),
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn a_server_that_dies_under_a_call_may_have_run_it() {
    for (kind, has_begun) in KINDS
        .map(|kind| (kind, false))
        .into_iter()
        .chain([(Kind::ServerStream, true), (Kind::Duplex, true)])
    {
        let (service, mut calls) = Scripted::passing();
        let server = RONDO.rondo_server().add_service(service).bind("127.0.0.1:0").unwrap();
        let die = async {
            let mut call = calls.recv().await;
            if let Some((_, handler)) = call.take_if(|_| has_begun) {
                _ = handler.send(Ok(Response::new(stream::pending().boxed())));
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            server.abort().await.unwrap();
        };
        assert_eq!(
            tokio::join!(failure(kind, client_of(&server), 0), die).0,
            (Code::Unavailable, true),
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn a_full_server_and_rondos_limits_exhaust_resources() {
    let (service, mut calls) = Scripted::passing();
    let full = RONDO
        .rondo_server()
        .configure(|config| config.max_deferred = 2)
        .add_service(service)
        .bind("127.0.0.1:0")
        .unwrap();
    let client = client_of(&full);
    // One session may have half of the limit.
    tokio::spawn(Kind::Unary.call(client.clone(), Request::new(ask(0, &[]))));
    let _held = calls.recv().await;
    for kind in KINDS {
        assert_eq!(
            failure(kind, client.clone(), 0).await,
            (Code::ResourceExhausted, false),
            "{kind:?}"
        );
    }

    let verbose = Scripted::duplex(async |mut request| {
        request.get_mut().next().await.unwrap()?;
        Ok(Response::new(
            stream::iter([Ok(rondo_grpc_interop::Answer { payload: vec![0; 2000] })]).boxed(),
        ))
    });
    let narrow = RONDO
        .rondo_server()
        .configure(|config| config.max_message = 1000)
        .add_service(verbose)
        .bind("127.0.0.1:0")
        .unwrap();
    assert_eq!(
        failure(Kind::Unary, client_of(&narrow), 2000).await,
        (Code::ResourceExhausted, false)
    );
    assert_eq!(failure(Kind::Unary, client_of(&narrow), 0).await, (Code::ResourceExhausted, true));
    // The head of this request has left before its message is refused.
    let status =
        Kind::Duplex.call(client_of(&narrow), Request::new(ask(2000, &[]))).await.unwrap_err();
    assert_eq!((status.code(), may_have_run(&status)), (Code::ResourceExhausted, true));
}

#[tokio::test]
async fn a_server_with_no_room_for_a_response_stream_has_run_its_call() {
    let endless = Scripted::duplex(async |_| Ok(Response::new(stream::pending().boxed())));
    let server = RONDO.rondo_server().configure(|config| config.max_served_slots = 1 << 16);
    let server = server.add_service(endless).bind("127.0.0.1:0").unwrap();
    // One session may have half of those slots, and its streams need one of them for their credit.
    let client = client_of(&server);
    let calls = stream::repeat(client).take(1 << 15);
    let calls = calls.map(async |mut client| client.streaming_output_call(ask(0, &[])).await);
    let open: Vec<_> = calls.buffered(64).collect().await;
    let status = open.iter().find_map(|opened| opened.as_ref().err()).unwrap();
    assert_eq!((status.code(), may_have_run(status)), (Code::ResourceExhausted, true), "{status}");
}

#[test]
fn a_panic_fails_its_call_alone_wherever_it_is() {
    fn blow_up<T>() -> T {
        std::panic::resume_unwind(Box::new("as the test asks"))
    }
    for kind in KINDS {
        let results = over_rondo(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::duplex(async |mut request| {
                match request.get_mut().next().await.unwrap()?.payload.len() {
                    0 => blow_up(),
                    1 => Ok(Response::new(stream::once(async { tokio::task::yield_now().await; blow_up() }).boxed())),
                    _ => answering(["fine"]),
                }
            })));
            let client = rig.client();
            let failures =
                [failure(kind, client.clone(), 0).await, failure(kind, client.clone(), 1).await];
            (failures, code_of(kind.call(client, Request::new(ask(2, &[]))).await))
        });
        assert_eq!(results, ([(Code::Unknown, true); 2], Code::Ok), "{kind:?}");
    }
}

#[tokio::test]
async fn a_deadline_says_whether_the_call_had_left() {
    let (service, mut calls) = Scripted::passing();
    let server = RONDO.rondo_server().add_service(service).bind("127.0.0.1:0").unwrap();
    let mut client = client_of(&server);
    // On a loaded machine a short timeout can pass before the call leaves.
    for millis in [0].into_iter().chain((4..).map(|doublings| 1 << doublings)) {
        let mut request = Request::new(ask(0, &[]));
        request.set_timeout(Duration::from_millis(millis));
        let status = client.unary_call(request).await.unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded);
        assert!(millis > 0 || !may_have_run(&status));
        if calls.try_recv().is_ok() {
            return assert!(may_have_run(&status));
        }
    }
}

/// A proxy's status says nothing of the proxy itself, which has run.
#[tokio::test]
async fn a_status_that_a_service_passes_on_may_have_run() {
    let empty =
        Node::spawn(Endpoint::bind_with("127.0.0.1:0", config()).unwrap(), Router::new()).unwrap();
    let backend = client_of(&empty);
    let proxy = Scripted::duplex(move |_| {
        let mut backend = backend.clone();
        async move { Err(backend.unary_call(ask(0, &[])).await.unwrap_err()) }
    });
    let proxy = RONDO.rondo_server().add_service(proxy).bind("127.0.0.1:0").unwrap();
    let status = client_of(&proxy).unary_call(ask(0, &[])).await.unwrap_err();
    assert_eq!((status.code(), may_have_run(&status)), (Code::Unimplemented, true));
}

#[tokio::test]
async fn messages_that_are_no_envelopes_fail_their_call_on_either_side() {
    let server = RONDO.rondo_server().add_service(Scripted::echo()).bind("127.0.0.1:0").unwrap();
    let channel = RONDO.rondo_channel().connect(server.local_addr()).await.unwrap();
    let (mut sender, mut receiver) = channel.rondo().open_stream(METHOD).await.unwrap();
    sender.send("junk").await.unwrap();
    for error in [
        channel.rondo().call(METHOD, "junk").await.unwrap_err(),
        receiver.reply().await.unwrap_err(),
    ] {
        assert!(
            matches!(&error, CallError::BadRequest(why) if why.contains("not of gRPC")),
            "{error}"
        );
    }

    for junk in [&b"junk"[..], b"", b"\0\x01\0"] {
        let router = Router::new()
            .inline(METHOD, move |cx, request, _| cx.reply(request, Reply::from(junk)));
        let server =
            Node::spawn(Endpoint::bind_with("127.0.0.1:0", config()).unwrap(), router).unwrap();
        assert_eq!(failure(Kind::Unary, client_of(&server), 0).await, (Code::Internal, true));
    }
}

/// As a name with these three addresses would have it.
#[tokio::test]
async fn a_channel_to_one_name_keeps_to_one_of_its_addresses() {
    let named = |name| Scripted::duplex(move |_| async move { answering([name]) });
    let servers = ["a", "bb", "ccc"]
        .map(|name| RONDO.rondo_server().add_service(named(name)).bind("127.0.0.1:0").unwrap());
    let channel = RONDO.rondo_channel().connect_lazy(servers[0].local_addr()).unwrap();
    channel.rondo().set_servers(servers.iter().map(Node::local_addr));
    while channel.rondo().servers().await.iter().filter(|server| server.is_up).count() < 3 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let client = Client::new(erase(channel));
    let calls = KINDS.iter().cycle().take(100).map(async |kind| {
        kind.call(client.clone(), Request::new(ask(0, &[]))).await.unwrap().into_inner()
    });
    let mut seen = futures_util::future::join_all(calls).await;
    seen.dedup();
    assert_eq!(seen.len(), 1, "{seen:?}");
}

#[test]
fn a_balanced_channel_spreads_calls_of_every_kind_and_outlasts_a_server() {
    let seen = over_rondo(async |transport| {
        let named = |name| Scripted::duplex(move |_| async move { answering([name]) });
        let servers = ["a", "bb", "ccc"].map(|name| {
            transport.rondo_server().add_service(named(name)).bind("127.0.0.1:0").unwrap()
        });
        let channel =
            transport.rondo_channel().balance_list(servers.iter().map(Node::local_addr)).unwrap();
        let client = Client::new(erase(channel.clone()));
        let reach = async |kind: Kind, count| -> Result<_, Status> {
            let mut seen = std::collections::BTreeSet::new();
            while seen.len() < count {
                let calls = (0..30).map(|_| kind.call(client.clone(), Request::new(ask(0, &[]))));
                for response in futures_util::future::join_all(calls).await {
                    seen.extend(response?.into_inner());
                }
            }
            Ok(Vec::from_iter(seen))
        };
        for kind in KINDS {
            assert_eq!(reach(kind, 3).await.unwrap(), [1, 2, 3]);
        }
        // Calls with a whole request that meet the shutdown are repeated elsewhere.
        let (during, _) = tokio::join!(reach(Kind::ServerStream, 2), servers[0].shut_down());
        during.unwrap();
        while channel.rondo().servers().await.iter().all(|server| server.is_up) {
            tokio::task::yield_now().await;
        }
        [reach(Kind::Unary, 2).await.unwrap(), reach(Kind::Duplex, 2).await.unwrap()]
    });
    assert_eq!(seen, [[2, 3]; 2]);
}
