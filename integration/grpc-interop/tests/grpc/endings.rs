//! Calls that end early: by cancellation, by time, or with their server.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use rondo_grpc_interop::Answer;
use tonic::{Code, Request, Response};

use crate::rig::{Client, ask, code_of, everywhere, fed, on_each, over_rondo, read_all};
use crate::scripted::{KINDS, Kind, Scripted, answering};

#[test]
fn dropping_a_call_drops_its_handler() {
    for kind in KINDS {
        let next = everywhere(async |transport| {
            let (service, mut calls) = Scripted::passing();
            let rig = rig!(transport, .add_service(service));
            let client = rig.client();
            let (_request, mut handler) = tokio::select! {
                call = calls.recv() => call.unwrap(),
                result = kind.call(client.clone(), Request::new(ask(0, &[]))) => panic!("{result:?}"),
            };
            handler.closed().await;
            let serve = async { _ = calls.recv().await.unwrap().1.send(answering(["ok"])) };
            tokio::join!(kind.call(client, Request::new(ask(0, &[]))), serve)
                .0
                .unwrap()
                .into_inner()
        });
        assert_eq!(next, [2], "{kind:?}");
    }
}

#[test]
fn dropping_a_response_stream_drops_the_servers() {
    let got = everywhere(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let rig = rig!(transport, .add_service(service));
        let (mut client, (answers, responses)) = (rig.client(), fed());
        answers.send(Ok(Answer::default())).unwrap();
        let serve =
            async { _ = calls.recv().await.unwrap().1.send(Ok(Response::new(responses.boxed()))) };
        let mut stream =
            tokio::join!(client.streaming_output_call(ask(0, &[])), serve).0.unwrap().into_inner();
        let got = stream.message().await.unwrap();
        drop(stream);
        answers.closed().await;
        got
    });
    assert_eq!(got, Some(Answer::default()));
}

#[test]
fn a_request_goes_on_after_its_response_is_dropped_and_the_call_ends_with_it() {
    let got = everywhere(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let rig = rig!(transport, .add_service(service));
        let (mut client, (asks, requests), (answers, responses)) = (rig.client(), fed(), fed());
        let serve = async {
            let (request, handler) = calls.recv().await.unwrap();
            _ = handler.send(Ok(Response::new(responses.boxed())));
            request.into_inner()
        };
        let (response, mut request) = tokio::join!(client.full_duplex_call(requests), serve);
        drop(response.unwrap());
        let mut got = Vec::new();
        for len in 1..4 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            _ = asks.send(ask(len, &[]));
            got.push(
                request
                    .next()
                    .await
                    .map(|ask| ask.map(|ask| ask.payload.len()).map_err(|status| status.code())),
            );
        }
        drop(asks);
        answers.closed().await;
        got
    });
    assert_eq!(got, [1, 2, 3].map(|len| Some(Ok(len))));
}

#[test]
fn a_request_that_was_queued_whole_arrives_although_its_response_is_dropped() {
    let got = over_rondo(async |transport| {
        for _ in 0..3 {
            let (service, mut calls) = Scripted::passing();
            let (rig, (answers, responses)) = (rig!(transport, .add_service(service)), fed());
            let serve = async {
                let (request, handler) = calls.recv().await.unwrap();
                _ = handler.send(Ok(Response::new(responses.boxed())));
                request.into_inner()
            };
            // It is over a stream's first credit, and within the queue before that.
            let (mut client, asks) = (rig.client(), stream::repeat(ask(40_000, &[])).take(5));
            let request =
                tokio::join!(async { drop(client.full_duplex_call(asks).await) }, serve).1;
            let got = Vec::from_iter(request.collect::<Vec<_>>().await.into_iter().map(code_of));
            answers.closed().await;
            // It has a second to arrive in, which a loaded machine can miss.
            if !got.contains(&Code::Aborted) {
                return got;
            }
        }
        panic!("the request was cut short three times");
    });
    assert_eq!(got, [Code::Ok; 5]);
}

#[test]
fn a_service_that_has_answered_can_go_on_reading_its_request() {
    for kind in [Kind::ClientStream, Kind::Duplex] {
        let got = everywhere(async |transport| {
            let (service, mut calls) = Scripted::passing();
            let (rig, (asks, requests)) = (rig!(transport, .add_service(service)), fed());
            let mut client = rig.client();
            let call = async {
                match kind {
                    Kind::Duplex => {
                        read_all(client.full_duplex_call(requests).await.unwrap().get_mut())
                            .await
                            .0
                            .len()
                    }
                    _ => {
                        client.streaming_input_call(requests).await.unwrap().get_ref().payload_bytes
                            as usize
                    }
                }
            };
            let serve = async {
                let (request, handler) = calls.recv().await.unwrap();
                let answer = tokio::task::yield_now().map(|()| Ok(Answer { payload: vec![0] }));
                _ = handler.send(Ok(Response::new(stream::once(answer).boxed())));
                request.into_inner()
            };
            let (answered, request) = tokio::join!(call, serve);
            (0..100).for_each(|_| asks.send(ask(50_000, &[])).unwrap());
            drop(asks);
            let got = Vec::from_iter(request.collect::<Vec<_>>().await.into_iter().map(code_of));
            // The call is over with that, or a shutdown would wait for it.
            drop((client, rig.stop));
            rig.serving.await.unwrap();
            (answered, got)
        });
        assert_eq!(got, (1, vec![Code::Ok; 100]), "{kind:?}");
    }
}

#[test]
fn a_call_is_over_when_both_sides_have_ended_although_its_service_keeps_the_request() {
    let got = everywhere(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let (rig, (asks, requests)) = (rig!(transport, .add_service(service)), fed());
        let mut client = rig.client();
        let serve = async {
            let (request, handler) = calls.recv().await.unwrap();
            _ = handler.send(answering(["early"]));
            request.into_inner()
        };
        let (response, request) = tokio::join!(client.full_duplex_call(requests), serve);
        assert_eq!(read_all(response.unwrap().get_mut()).await.1, Code::Ok);
        (0..3).for_each(|_| asks.send(ask(1000, &[])).unwrap());
        drop((asks, client, rig.stop));
        rig.serving.await.unwrap();
        Vec::from_iter(request.collect::<Vec<_>>().await.into_iter().map(code_of))
    });
    assert_eq!(got, [Code::Ok; 3]);
}

/// Tonic shows a service `CANCELLED` as the end of the request.
#[test]
fn a_cancelled_request_never_passes_for_a_whole_one() {
    let ends = on_each(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let rig = rig!(transport, .add_service(service));
        let mut request = Request::new(stream::iter([ask(1, &[])]).chain(stream::pending()));
        let (handle, mut client) = (request.cancellation_handle(), rig.client());
        let serve = async {
            let (mut request, _handler) = calls.recv().await.unwrap();
            request.get_mut().next().await.unwrap().unwrap();
            handle.cancel();
            request.get_mut().next().await.map(code_of)
        };
        let (result, end) = tokio::join!(client.streaming_input_call(request), serve);
        (code_of(result), end)
    });
    assert_eq!(ends, [(Code::Cancelled, None), (Code::Cancelled, Some(Code::Aborted))]);
}

#[test]
fn an_early_answer_ends_a_request_that_would_never_end() {
    let total = everywhere(async |transport| {
        let rig = rig!(transport, .add_service(Scripted::duplex(async |_| answering(["enough"]))));
        let (asks, requests) = fed();
        let endless = stream::repeat(ask(50_000, &[])).take(100).chain(requests);
        let total = rig.client().streaming_input_call(endless).await.unwrap().into_inner();
        asks.closed().await;
        total.payload_bytes
    });
    assert_eq!(total, 6);
}

#[test]
fn a_service_sees_the_timeout_and_is_dropped_when_it_passes() {
    for kind in KINDS {
        let codes = on_each(async |transport| {
            let (service, mut calls) = Scripted::passing();
            let rig = rig!(transport, .add_service(service));
            let (client, mut millis) = (rig.client(), 10);
            // On a loaded machine a short timeout can pass before the call arrives.
            loop {
                let mut request = Request::new(ask(0, &[]));
                request.set_timeout(Duration::from_millis(millis));
                let sent = request.metadata().get("grpc-timeout").cloned();
                let code = code_of(kind.call(client.clone(), request).await);
                // An earlier try may have arrived late, and stand before this one.
                while let Ok((request, mut handler)) = calls.try_recv() {
                    handler.closed().await;
                    if request.metadata().get("grpc-timeout") == sent.as_ref() {
                        return code;
                    }
                }
                millis *= 2;
            }
        });
        assert_eq!(codes, [Code::Cancelled, Code::DeadlineExceeded], "{kind:?}");
    }
}

#[test]
fn a_calls_timeout_is_for_all_of_its_stream() {
    for kind in [Kind::ServerStream, Kind::Duplex] {
        let code = over_rondo(async |transport| {
            let rig = rig!(transport, .add_service(Scripted::duplex(async |_| Ok(Response::new(stream::pending().boxed())))));
            let mut request = Request::new(ask(0, &[]));
            request.set_timeout(Duration::from_millis(50));
            code_of(kind.call(rig.client(), request).await)
        });
        assert_eq!(code, Code::DeadlineExceeded);
    }
}

#[test]
fn the_timeouts_of_a_channel_and_a_server_end_a_wait_for_the_response() {
    const SHORT: Duration = Duration::from_millis(20);
    let codes = on_each(async |transport| {
        let silent = || Scripted::duplex(|_| std::future::pending());
        let (hasty, patient) = (
            rig!(transport, .timeout(SHORT).add_service(silent())),
            rig!(transport, .add_service(silent())),
        );
        let mut clients =
            [hasty.client(), Client::new(transport.channel(patient.address, Some(SHORT)))];
        [
            code_of(clients[0].unary_call(ask(0, &[])).await),
            code_of(clients[1].unary_call(ask(0, &[])).await),
        ]
    });
    assert_eq!(codes, [[Code::Cancelled; 2], [Code::DeadlineExceeded; 2]]);
}

#[test]
fn those_timeouts_spare_a_stream_that_has_begun() {
    let got = everywhere(async |transport| {
        // It must be long enough for the response to begin, however loaded the machine is.
        let mut timeout = Duration::from_millis(50);
        loop {
            let slow = Scripted::duplex(move |_| async move {
                let late = stream::once(async move {
                    tokio::time::sleep(2 * timeout).await;
                    Ok(Answer::default())
                });
                Ok(Response::new(late.boxed()))
            });
            let rig = rig!(transport, .timeout(timeout).add_service(slow));
            let mut client = Client::new(transport.channel(rig.address, Some(timeout)));
            match client.streaming_output_call(ask(0, &[])).await {
                Ok(mut response) => return read_all(response.get_mut()).await,
                Err(_) => timeout *= 2,
            }
        }
    });
    assert_eq!(got, (vec![Answer::default()], Code::Ok));
}

/// The handlers answer only once the shutdown has begun, and the streams then have far to go.
/// Over HTTP/2 the end of the connection can overtake the last of a stream.
#[test]
fn a_graceful_shutdown_finishes_open_calls_of_every_kind_and_takes_no_more() {
    let (results, late) = over_rondo(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let rig = rig!(transport, .add_service(service));
        let client = rig.client();
        let open =
            KINDS.map(|kind| tokio::spawn(kind.call(client.clone(), Request::new(ask(0, &[])))));
        let mut handlers = Vec::new();
        while handlers.len() < open.len() {
            handlers.extend(calls.recv().await);
        }
        rig.stop.send(()).unwrap();
        // Until the shutdown has begun a call is still served.
        loop {
            let late = Kind::Unary.call(client.clone(), Request::new(ask(0, &[])));
            tokio::select! {
                _ = late => break,
                call = calls.recv() => drop(call.unwrap().1.send(answering(["early"]))),
            }
        }
        assert!(!rig.serving.is_finished());
        for (_, handler) in handlers {
            let answers = stream::repeat(Answer { payload: vec![0; 50_000] }).take(100).map(Ok);
            _ = handler.send(Ok(Response::new(answers.boxed())));
        }
        let results = futures_util::future::join_all(open).await;
        let results = Vec::from_iter(
            results
                .into_iter()
                .map(|call| call.unwrap().unwrap().into_inner().iter().sum::<usize>()),
        );
        drop(calls);
        rig.serving.await.unwrap();
        (results, code_of(Kind::Unary.call(client, Request::new(ask(0, &[]))).await))
    });
    assert_eq!((results, late), (vec![50_000, 50_000, 5_000_000, 5_000_000], Code::Unavailable));
}
