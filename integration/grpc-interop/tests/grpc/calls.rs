//! What the four kinds of call carry: metadata, statuses, and messages of any size and pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use rondo_grpc_interop::{Answer, Ask};
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::{KeyAndValueRef, MetadataMap, MetadataValue};
use tonic::{Code, Request, Response, Status};

use crate::rig::{Client, PATIENCE, ask, code_of, everywhere, fed, on_each, over_rondo, read_all};
use crate::scripted::{KINDS, Kind, Scripted, answering};

fn metadata() -> MetadataMap {
    let mut metadata = MetadataMap::new();
    for value in ["first", "", "with, a comma"] {
        metadata.append("x-text", value.parse().unwrap());
    }
    for value in [Vec::from_iter(0..=255), vec![], vec![7; 5000]] {
        metadata.append_bin("x-bytes-bin", MetadataValue::from_bytes(&value));
    }
    metadata
}

/// The test's own entries.
fn own(metadata: &MetadataMap) -> Vec<(String, Vec<u8>)> {
    let mut entries = Vec::from_iter(metadata.iter().map(|entry| match entry {
        KeyAndValueRef::Ascii(key, value) => (key.to_string(), value.as_bytes().to_vec()),
        KeyAndValueRef::Binary(key, value) => (key.to_string(), value.to_bytes().unwrap().to_vec()),
    }));
    entries.retain(|(key, _)| key.starts_with("x-"));
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries
}

#[test]
fn text_and_binary_metadata_go_both_ways_with_repeated_keys_in_order() {
    for kind in KINDS {
        let echoed = everywhere(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::duplex(async |request| {
                let mut response = answering(["ok"])?;
                *response.metadata_mut() = request.into_parts().0;
                Ok(response)
            })));
            let request = Request::from_parts(metadata(), Default::default(), ask(0, &[]));
            own(kind.call(rig.client(), request).await.unwrap().metadata())
        });
        assert_eq!(echoed, own(&metadata()), "{kind:?}");
    }
}

#[test]
fn a_status_keeps_its_code_message_details_and_metadata_before_or_after_messages() {
    let status = |code: u8| {
        Status::with_details_and_metadata(
            i32::from(code).into(),
            "100% wrong\n",
            vec![0, 255, code].into(),
            metadata(),
        )
    };
    for (kind, follows_messages) in KINDS
        .map(|kind| (kind, false))
        .into_iter()
        .chain([(Kind::ServerStream, true), (Kind::Duplex, true)])
    {
        let statuses = everywhere(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::duplex(move |mut request| async move {
                let status = status(request.get_mut().next().await.unwrap()?.payload.len() as u8);
                let messages = stream::repeat(Answer { payload: vec![0; 40_000] }).take(3).map(Ok);
                if follows_messages { Ok(Response::new(messages.chain(stream::iter([Err(status)])).boxed())) } else { Err(status) }
            })));
            let (client, mut statuses) = (rig.client(), Vec::new());
            for code in 1..=16 {
                let got =
                    kind.call(client.clone(), Request::new(ask(code, &[]))).await.unwrap_err();
                assert!(rondo_grpc::may_have_run(&got));
                statuses.push((
                    got.code(),
                    got.message().to_owned(),
                    got.details().to_vec(),
                    own(got.metadata()),
                ));
            }
            statuses
        });
        let sent = (1..=16)
            .map(status)
            .map(|s| (s.code(), s.message().to_owned(), s.details().to_vec(), own(s.metadata())));
        assert!(statuses == Vec::from_iter(sent), "{kind:?}");
    }
}

fn pattern(len: usize) -> Vec<u8> {
    Vec::from_iter(0..251).repeat(len / 251 + 1)[..len].to_vec()
}

/// The sizes lie around each at which a message travels in another way, and over Rondo's `max_message`.
#[test]
fn messages_of_any_size_arrive_unchanged() {
    let intact = everywhere(async |transport| {
        let service = Scripted::echo().max_decoding_message_size(usize::MAX);
        let rig = rig!(transport, .add_service(service));
        let mut client = rig.client().max_decoding_message_size(usize::MAX);
        let mut lens =
            vec![0, 1, 1400, 4087, 4089, 33_000, 65_526, 65_528, 262_150, 4_259_829, 4_259_831];
        lens.extend(180..230);
        lens.extend((!transport.has_tls).then_some(65 << 20));
        let mut intact = true;
        for len in lens {
            let (sent, (asks, requests)) = (Ask { payload: pattern(len), ..Ask::default() }, fed());
            intact &=
                client.unary_call(sent.clone()).await.unwrap().get_ref().payload == sent.payload;
            let mut answers = client.full_duplex_call(requests).await.unwrap().into_inner();
            asks.send(sent.clone()).unwrap();
            intact &= answers.message().await.unwrap().unwrap().payload == sent.payload;
        }
        intact
    });
    assert!(intact);
}

#[test]
fn a_limit_on_a_messages_size_fails_its_call_alone() {
    for kind in KINDS {
        let codes = everywhere(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::echo().max_decoding_message_size(3000).max_encoding_message_size(2000)));
            let (client, mut codes) = (rig.client(), Vec::new());
            for (len, client) in [
                (5 << 20, client.clone()),
                (3500, client.clone()),
                (2500, client.clone()),
                (1500, client.clone().max_decoding_message_size(1000)),
                (1500, client),
            ] {
                codes.push(code_of(kind.call(client, Request::new(ask(len, &[]))).await));
            }
            codes
        });
        // The answer to a client's stream is only a count.
        let answer = if kind == Kind::ClientStream { Code::Ok } else { Code::OutOfRange };
        assert_eq!(
            codes,
            [Code::OutOfRange, Code::OutOfRange, answer, answer, Code::Ok],
            "{kind:?}"
        );
    }
}

/// HTTP/2 can only reset the stream, and so loses the cause.
#[test]
fn a_request_over_the_clients_own_limit_fails_with_its_cause() {
    for kind in KINDS {
        let codes = on_each(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::echo()));
            let status = kind
                .call(rig.client().max_encoding_message_size(10), Request::new(ask(20, &[])))
                .await
                .unwrap_err();
            if transport.is_rondo && matches!(kind, Kind::Unary | Kind::ServerStream) {
                assert!(!rondo_grpc::may_have_run(&status));
            }
            status.code()
        });
        assert_eq!(codes, [Code::Internal, Code::OutOfRange], "{kind:?}");
    }
}

#[test]
fn compression_is_agreed_or_refused_by_tonic() {
    for kind in KINDS {
        let results = everywhere(async |transport| {
            let willing = rig!(transport, .add_service(Scripted::echo().accept_compressed(Gzip).send_compressed(Gzip)));
            let unwilling = rig!(transport, .add_service(Scripted::echo()));
            let mut results = Vec::new();
            for rig in [willing, unwilling] {
                let client = rig.client().send_compressed(Gzip).accept_compressed(Gzip);
                let result = kind.call(client, Request::new(ask(100_000, &[]))).await;
                let encoding = |response: Response<_>| {
                    (response.metadata().get("grpc-encoding").cloned(), response.into_inner())
                };
                results.push(result.map(encoding).map_err(|status| status.code()));
            }
            results
        });
        assert_eq!(
            results,
            [Ok((Some("gzip".parse().unwrap()), vec![100_000])), Err(Code::Unimplemented)],
            "{kind:?}"
        );
    }
}

#[test]
fn metadata_over_the_limit_fails_its_call_with_the_cause() {
    let huge = || {
        MetadataMap::from_headers(
            [("x-huge".parse().unwrap(), "x".repeat(70_000).parse().unwrap())]
                .into_iter()
                .collect(),
        )
    };
    for kind in KINDS {
        let codes = over_rondo(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::duplex(move |mut request| async move {
                let (mut response, status) = (answering(["ok"])?, Status::with_metadata(Code::Aborted, "", huge()));
                match request.get_mut().next().await.unwrap()?.payload.len() {
                    0 => *response.metadata_mut() = huge(),
                    1 => return Err(status),
                    _ => *response.get_mut() = stream::once(async { tokio::task::yield_now().await; Err(status) }).boxed(),
                }
                Ok(response)
            })));
            let mut requests = Vec::from_iter((0..3).map(|len| Request::new(ask(len, &[]))));
            requests.push(Request::from_parts(huge(), Default::default(), ask(0, &[])));
            let mut codes = Vec::new();
            for request in requests {
                let status = kind.call(rig.client(), request).await.unwrap_err();
                assert!(status.message().contains("over the limit of 65535"), "{status}");
                codes.push((status.code(), rondo_grpc::may_have_run(&status)));
            }
            codes
        });
        assert_eq!(
            codes,
            [true, true, true, false].map(|may_have_run| (Code::ResourceExhausted, may_have_run)),
            "{kind:?}"
        );
    }
}

#[test]
fn a_response_begins_before_its_first_message_and_a_server_can_speak_first() {
    for kind in [Kind::ServerStream, Kind::Duplex] {
        let got = everywhere(async |transport| {
            let (service, mut calls) = Scripted::passing();
            let rig = rig!(transport, .add_service(service));
            let (mut client, (answers, responses)) = (rig.client(), fed());
            let call = async {
                match kind {
                    Kind::Duplex => client.full_duplex_call(stream::pending()).await,
                    _ => client.streaming_output_call(ask(0, &[])).await,
                }
            };
            let serve = async {
                _ = calls.recv().await.unwrap().1.send(Ok(Response::new(responses.boxed())))
            };
            let mut stream = tokio::join!(call, serve).0.unwrap().into_inner();
            answers.send(Ok(Answer { payload: "hello".into() })).unwrap();
            let first = stream.message().await.unwrap().unwrap().payload;
            drop(answers);
            (first, read_all(&mut stream).await)
        });
        assert_eq!(got, (b"hello".to_vec(), (vec![], Code::Ok)));
    }
}

#[test]
fn a_thread_with_no_runtime_can_make_calls_with_timeouts() {
    for kind in KINDS {
        let lens = everywhere(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::echo()));
            let client = Client::new(transport.channel(rig.address, Some(PATIENCE)));
            let (done, result) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || {
                let mut request = Request::new(ask(7, &[]));
                request.set_timeout(PATIENCE);
                done.send(futures_executor::block_on(kind.call(client, request)))
            });
            result.await.unwrap().unwrap().into_inner()
        });
        assert_eq!(lens, [7], "{kind:?}");
    }
}

/// Waits until a count stops rising.
async fn settled(count: &AtomicUsize) -> usize {
    loop {
        let before = count.load(SeqCst);
        tokio::time::sleep(Duration::from_millis(50)).await;
        if before > 0 && count.load(SeqCst) == before {
            return before;
        }
    }
}

/// This is the description's unfinished case of flow control.
#[test]
fn a_reader_that_waits_holds_its_writer_back_and_loses_nothing() {
    const COUNT: usize = 3000;
    let (was_held, received) = everywhere(async |transport| {
        let rig = rig!(transport, .add_service(Scripted::echo()));
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&sent);
        let asks = stream::repeat_with(move || ask(10_000 + counted.fetch_add(1, SeqCst), &[]))
            .take(COUNT);
        let mut answers = rig.client().full_duplex_call(asks).await.unwrap().into_inner();
        let was_held = settled(&sent).await < COUNT / 2;
        let (answers, code) = read_all(&mut answers).await;
        (
            was_held,
            (answers.iter().map(|answer| answer.payload.len()).eq(10_000..10_000 + COUNT), code),
        )
    });
    assert_eq!((was_held, received), (true, (true, Code::Ok)));
}

#[test]
fn a_dropped_response_holds_its_server_back_while_the_request_stays_open() {
    const COUNT: usize = 1000;
    let was_held = everywhere(async |transport| {
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&sent);
        let rig = rig!(transport, .add_service(Scripted::duplex(move |request| {
            let counted = Arc::clone(&counted);
            let answers = stream::repeat_with(move || {
                let _open = &request;
                counted.fetch_add(1, SeqCst);
                Ok(Answer { payload: vec![0; 50_000] })
            });
            std::future::ready(Ok(Response::new(answers.take(COUNT).boxed())))
        })));
        let mut client = rig.client();
        drop(client.full_duplex_call(stream::pending()).await.unwrap());
        settled(&sent).await < COUNT / 2
    });
    assert!(was_held);
}

#[test]
fn thousands_of_open_streams_leave_room_for_a_call() {
    let code = everywhere(async |transport| {
        let silent = Scripted::duplex(async |_| {
            Ok(Response::new(
                stream::iter([Ok(Answer::default())]).chain(stream::pending()).boxed(),
            ))
        });
        let rig = rig!(transport, .add_service(silent));
        let (mut client, mut open) = (rig.client(), Vec::new());
        for _ in 0..50 {
            let calls = (0..100)
                .map(async |_| client.clone().streaming_output_call(ask(0, &[])).await.unwrap());
            open.extend(futures_util::future::join_all(calls).await);
        }
        code_of(client.unary_call(ask(0, &[])).await)
    });
    assert_eq!(code, Code::Ok);
}

#[test]
fn more_calls_at_once_than_a_session_has_slots_all_succeed() {
    let wrong = over_rondo(async |transport| {
        let server = transport.rondo_server().configure(|config| config.slots = 50);
        let server = server.add_service(Scripted::echo()).bind("127.0.0.1:0").unwrap();
        let client = crate::rig::Client::new(transport.channel(server.local_addr(), None));
        let calls = (0..2000).map(|index| {
            let call = KINDS[index % 4].call(client.clone(), Request::new(ask(index % 100, &[])));
            tokio::spawn(async move { call.await.unwrap().into_inner() == [index % 100] })
        });
        futures_util::future::join_all(calls)
            .await
            .into_iter()
            .filter(|is_right| !is_right.as_ref().unwrap())
            .count()
    });
    assert_eq!(wrong, 0);
}
