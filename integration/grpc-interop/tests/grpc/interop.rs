//! The cases of gRPC's `doc/interop-test-descriptions.md`, under its names and with its figures.
//!
//! Left out are those that need cloud credentials. The soaks are short.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use http_body_util::{BodyExt, Full};
use prost::Message;
use rondo_grpc_interop::test_service_server::TestServiceServer;
use rondo_grpc_interop::unimplemented_service_client::UnimplementedServiceClient;
use rondo_grpc_interop::{Answer, Ask, Empty, Load};
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Request, Status, Streaming};
use tower::ServiceExt;
use tower::layer::layer_fn;

use crate::frames::{Flags, compress_some};
use crate::interop_server::{
    ECHOED_HEADER, ECHOED_TRAILER, Features, Interop, LOAD_TRAILER, service,
};
use crate::rig::{
    AnyChannel, Client, Rig, Transport, ask, code_of, everywhere, fed, on_each, read_all,
};
use crate::scripted::Scripted;

const LARGE_REQUEST: usize = 271_828;
const LARGE_RESPONSE: u32 = 314_159;
const REQUESTS: [usize; 4] = [27_182, 8, 1828, 45_904];
const RESPONSES: [u32; 4] = [31_415, 9, 2653, 58_979];

fn start(transport: Transport) -> Rig {
    rig!(transport, .layer(layer_fn(Features)).add_service(service()))
}

fn large() -> Ask {
    ask(LARGE_REQUEST, &[LARGE_RESPONSE])
}

fn size_of(answer: &Answer) -> u32 {
    assert!(answer.payload.iter().all(|&byte| byte == 0));
    answer.payload.len() as u32
}

async fn unary(client: &mut Client, ask: Ask) -> Result<u32, Code> {
    client
        .unary_call(ask)
        .await
        .map(|answer| size_of(answer.get_ref()))
        .map_err(|status| status.code())
}

async fn sizes(stream: &mut Streaming<Answer>) -> (Vec<u32>, Code) {
    let (answers, code) = read_all(stream).await;
    (answers.iter().map(size_of).collect(), code)
}

/// A client that notes which of the responses' messages are compressed.
fn watching(rig: &Rig) -> (Client, Flags) {
    let flags = Flags::default();
    let noted = flags.clone();
    let watch = move |response: http::Response<Body>| response.map(|body| noted.watch(body));
    (Client::new(AnyChannel::new(rig.channel().map_response(watch))), flags)
}

#[test]
fn empty_unary() {
    let answer = everywhere(async |transport| {
        start(transport).client().empty_call(Empty {}).await.unwrap().into_inner()
    });
    assert_eq!(answer.encoded_len(), 0);
}

#[test]
fn large_unary() {
    assert_eq!(
        everywhere(async |transport| unary(&mut start(transport).client(), large()).await),
        Ok(LARGE_RESPONSE)
    );
}

/// A layer of the server stands for the caching proxy, and one of the client marks the calls.
#[test]
fn cacheable_unary() {
    let payloads = everywhere(async |transport| {
        let rig = rig!(transport, .layer(layer_fn(proxy)).add_service(service()));
        let mut cacheable = Client::new(AnyChannel::new(rig.channel().map_request(
            |mut request: http::Request<Body>| {
                *request.method_mut() = http::Method::GET;
                request.headers_mut().insert("x-user-ip", "1.2.3.4".parse().unwrap());
                request
            },
        )));
        let mut payloads = Vec::new();
        for client in [&mut cacheable.clone(), &mut cacheable, &mut rig.client()] {
            payloads
                .push(client.cacheable_unary_call(ask(8, &[])).await.unwrap().into_inner().payload);
        }
        payloads
    });
    assert_eq!(payloads, [b"0", b"0", b"1"]);
}

type Kept = Arc<Mutex<HashMap<bytes::Bytes, (bytes::Bytes, http::HeaderMap)>>>;

fn proxy<S>(origin: S) -> AnyChannel
where
    S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: Clone + Send + Sync + 'static,
    S::Future: Send,
{
    let kept = Kept::default();
    AnyChannel::new(tower::service_fn(move |request| {
        cache(Arc::clone(&kept), origin.clone(), request)
    }))
}

async fn cache<S>(
    kept: Kept,
    origin: S,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status>
where
    S: tower::Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
{
    let (head, body) = request.into_parts();
    let (key, is_cacheable) = (body.collect().await?.to_bytes(), head.method == http::Method::GET);
    let known = kept.lock().unwrap().get(&key).filter(|_| is_cacheable).cloned();
    let (data, trailers) = match known {
        Some(known) => known,
        None => {
            let request = http::Request::from_parts(head, Body::new(Full::new(key.clone())));
            let Ok(response) = origin.oneshot(request).await;
            assert!(response.headers().contains_key("cache-control"));
            let body = response.into_body().collect().await?;
            let trailers = body.trailers().unwrap().clone();
            let fresh = (body.to_bytes(), trailers);
            kept.lock().unwrap().insert(key, fresh.clone());
            fresh
        }
    };
    Ok(http::Response::new(Body::new(Full::new(data).with_trailers(async { Some(Ok(trailers)) }))))
}

#[test]
fn client_compressed_unary() {
    let results = everywhere(async |transport| {
        let (rig, expecting) = (start(transport), || Ask { expect_compressed: true, ..large() });
        [
            unary(&mut rig.client(), expecting()).await,
            unary(&mut rig.client().send_compressed(Gzip), expecting()).await,
            unary(&mut rig.client(), large()).await,
        ]
    });
    assert_eq!(results, [Err(Code::InvalidArgument), Ok(LARGE_RESPONSE), Ok(LARGE_RESPONSE)]);
}

#[test]
fn server_compressed_unary() {
    let flags = everywhere(async |transport| {
        let rig = start(transport);
        let (client, flags) = watching(&rig);
        for compressed in [true, false] {
            let mut ask = large();
            ask.wishes[0].compressed = compressed;
            assert_eq!(
                unary(&mut client.clone().accept_compressed(Gzip), ask).await,
                Ok(LARGE_RESPONSE)
            );
        }
        flags.get()
    });
    assert_eq!(flags, [true, false]);
}

#[test]
fn client_streaming() {
    let total = everywhere(async |transport| {
        let asks = stream::iter(REQUESTS.map(|len| ask(len, &[])));
        start(transport).client().streaming_input_call(asks).await.unwrap().into_inner()
    });
    assert_eq!(total.payload_bytes, 74_922);
}

#[test]
fn client_compressed_streaming() {
    let (probe, total) = everywhere(async |transport| {
        let rig = start(transport);
        let first = || Ask { expect_compressed: true, ..ask(27_182, &[]) };
        let probe = code_of(rig.client().streaming_input_call(stream::iter([first()])).await);
        let mut client = Client::new(AnyChannel::new(rig.channel().map_request(
            |mut request: http::Request<Body>| {
                request.headers_mut().insert("grpc-encoding", "gzip".parse().unwrap());
                request.map(|body| compress_some(body, vec![true, false]))
            },
        )));
        (
            probe,
            client
                .streaming_input_call(stream::iter([first(), ask(45_904, &[])]))
                .await
                .unwrap()
                .into_inner(),
        )
    });
    assert_eq!((probe, total.payload_bytes), (Code::InvalidArgument, 73_086));
}

#[test]
fn server_streaming() {
    let result = everywhere(async |transport| {
        let rig = start(transport);
        sizes(rig.client().streaming_output_call(ask(0, &RESPONSES)).await.unwrap().get_mut()).await
    });
    assert_eq!(result, (RESPONSES.to_vec(), Code::Ok));
}

#[test]
fn server_compressed_streaming() {
    let result = everywhere(async |transport| {
        // Tonic would compress every message, so here only the server's layer does.
        let plain = TestServiceServer::new(Interop::default());
        let rig = rig!(transport, .layer(layer_fn(Features)).add_service(plain));
        let mut ask = ask(0, &[31_415, 92_653]);
        ask.wishes[0].compressed = true;
        let (client, flags) = watching(&rig);
        let mut client = client.accept_compressed(Gzip);
        (sizes(client.streaming_output_call(ask).await.unwrap().get_mut()).await, flags.get())
    });
    assert_eq!(result, ((vec![31_415, 92_653], Code::Ok), vec![true, false]));
}

#[test]
fn ping_pong() {
    let result = everywhere(async |transport| {
        let (rig, (asks, requests)) = (start(transport), fed());
        let (mut answers, mut got) =
            (rig.client().full_duplex_call(requests).await.unwrap().into_inner(), Vec::new());
        for (len, size) in REQUESTS.into_iter().zip(RESPONSES) {
            asks.send(ask(len, &[size])).unwrap();
            got.push(size_of(&answers.message().await.unwrap().unwrap()));
        }
        drop(asks);
        (got, sizes(&mut answers).await)
    });
    assert_eq!(result, (RESPONSES.to_vec(), (vec![], Code::Ok)));
}

#[test]
fn empty_stream() {
    let result = everywhere(async |transport| {
        let rig = start(transport);
        sizes(rig.client().full_duplex_call(stream::empty()).await.unwrap().get_mut()).await
    });
    assert_eq!(result, (vec![], Code::Ok));
}

#[test]
fn custom_metadata() {
    fn tagged<T>(message: T) -> Request<T> {
        let mut request = Request::new(message);
        request
            .metadata_mut()
            .insert(ECHOED_HEADER, "test_initial_metadata_value".parse().unwrap());
        request.metadata_mut().insert_bin(ECHOED_TRAILER, MetadataValue::from_bytes(&[0xab; 3]));
        request
    }
    let echoed = |metadata: &MetadataMap| {
        let header = metadata.get(ECHOED_HEADER).map(|value| value.to_str().unwrap().to_owned());
        (header, metadata.get_bin(ECHOED_TRAILER).map(|value| value.to_bytes().unwrap().to_vec()))
    };
    let found = everywhere(async |transport| {
        let rig = start(transport);
        // For a unary call, tonic gives the two together.
        let unary = rig.client().unary_call(tagged(large())).await.unwrap();
        let mut duplex =
            rig.client().full_duplex_call(tagged(stream::iter([large()]))).await.unwrap();
        assert_eq!(sizes(duplex.get_mut()).await, (vec![LARGE_RESPONSE], Code::Ok));
        let trailers = duplex.get_mut().trailers().await.unwrap().unwrap();
        [unary.metadata(), duplex.metadata(), &trailers].map(echoed)
    });
    let (header, trailer) = (Some("test_initial_metadata_value".to_owned()), Some(vec![0xab; 3]));
    assert_eq!(found, [(header.clone(), trailer.clone()), (header, None), (None, trailer)]);
}

fn echo_status(message: &str) {
    let failing = || Ask { status_code: 2, status_message: message.into(), ..Ask::default() };
    let statuses = everywhere(async |transport| {
        let rig = start(transport);
        let unary = rig.client().unary_call(failing()).await.unwrap_err();
        let mut duplex = rig.client().full_duplex_call(stream::iter([failing()])).await.unwrap();
        let duplex = duplex.get_mut().message().await.unwrap_err();
        [unary, duplex].map(|status: Status| (status.code(), status.message().to_owned()))
    });
    assert_eq!(statuses, [(); 2].map(|()| (Code::Unknown, message.to_owned())));
}

#[test]
fn status_code_and_message() {
    echo_status("test status message");
}

#[test]
fn special_status_message() {
    echo_status("\t\ntest with whitespace\r\nand Unicode BMP ☺ and non-BMP 😈\t\n");
}

/// The generated stub refuses the one, and the generated router the other.
#[test]
fn unimplemented_method() {
    let codes = everywhere(async |transport| {
        let rig = start(transport);
        let mut unknown = tonic::client::Grpc::new(rig.channel());
        unknown.ready().await.unwrap();
        let (path, codec) = (
            "/grpc.testing.TestService/Unknown".parse().unwrap(),
            tonic_prost::ProstCodec::<_, Empty>::default(),
        );
        [
            code_of(rig.client().unimplemented_call(Empty {}).await),
            code_of(unknown.unary(Request::new(Empty {}), path, codec).await),
        ]
    });
    assert_eq!(codes, [Code::Unimplemented; 2]);
}

#[test]
fn unimplemented_service() {
    let code = everywhere(async |transport| {
        code_of(
            UnimplementedServiceClient::new(start(transport).channel())
                .unimplemented_call(Empty {})
                .await,
        )
    });
    assert_eq!(code, Code::Unimplemented);
}

#[test]
fn cancel_after_begin() {
    let code = everywhere(async |transport| {
        let (rig, mut request) = (start(transport), Request::new(stream::pending()));
        let (handle, mut client) = (request.cancellation_handle(), rig.client());
        code_of(
            tokio::join!(biased; client.streaming_input_call(request), async { handle.cancel() }).0,
        )
    });
    assert_eq!(code, Code::Cancelled);
}

#[test]
fn cancel_after_first_response() {
    let result = everywhere(async |transport| {
        let (rig, (asks, requests)) = (start(transport), fed());
        asks.send(ask(27_182, &[31_415])).unwrap();
        let mut request = Request::new(requests);
        let handle = request.cancellation_handle();
        let mut answers = rig.client().full_duplex_call(request).await.unwrap().into_inner();
        let first = size_of(&answers.message().await.unwrap().unwrap());
        handle.cancel();
        (first, sizes(&mut answers).await)
    });
    assert_eq!(result, (31_415, (vec![], Code::Cancelled)));
}

/// The description demands `DEADLINE_EXCEEDED`. Over HTTP/2 the call times out too, but tonic calls
/// that `CANCELLED`. It also enforces no deadline once a response has begun, so this server never begins.
#[test]
fn timeout_on_sleeping_server() {
    let statuses = on_each(async |transport| {
        let rig = rig!(transport, .add_service(Scripted::duplex(|_| pending())));
        let (asks, requests) = fed();
        asks.send(ask(27_182, &[])).unwrap();
        let mut request = Request::new(requests);
        request.set_timeout(Duration::from_millis(1));
        let status = rig.client().full_duplex_call(request).await.unwrap_err();
        (
            status.code(),
            status.message().starts_with(if transport.is_rondo {
                "the deadline passed"
            } else {
                "Timeout expired"
            }),
        )
    });
    assert_eq!(statuses, [(Code::Cancelled, true), (Code::DeadlineExceeded, true)]);
}

#[test]
fn concurrent_large_unary() {
    let count = everywhere(async |transport| {
        // One of the runs is enough for 600 MB.
        let count = if transport.has_tls
            || tokio::runtime::Handle::current().metrics().num_workers() == 1
        {
            30
        } else {
            1000
        };
        let rig = start(transport);
        let client = rig.client();
        let calls = (0..count).map(async |_| unary(&mut client.clone(), large()).await);
        join_all(calls).await.into_iter().filter(|size| *size != Ok(LARGE_RESPONSE)).count()
    });
    assert_eq!(count, 0);
}

/// Says how many of the calls succeeded.
fn soak(makes_channels: bool, pause: Duration) -> usize {
    everywhere(async |transport| {
        let rig = start(transport);
        let (mut client, mut successes) = (rig.client(), 0);
        for _ in 0..10 {
            if makes_channels {
                client = rig.client();
            }
            successes += usize::from(unary(&mut client, large()).await == Ok(LARGE_RESPONSE));
            tokio::time::sleep(pause).await;
        }
        successes
    })
}

#[test]
fn rpc_soak() {
    assert_eq!(soak(false, Duration::ZERO), 10);
}

#[test]
fn channel_soak() {
    assert_eq!(soak(true, Duration::ZERO), 10);
}

#[test]
fn long_lived_channel() {
    assert_eq!(soak(false, Duration::from_millis(30)), 10);
}

fn load([cpu_utilization, memory_utilization, util]: [f64; 3]) -> Load {
    let utilization = [("util".into(), util)].into();
    Load { cpu_utilization, memory_utilization, utilization, ..Load::default() }
}

const LOADS: [[f64; 3]; 2] = [[0.821, 0.5847, 0.30499], [0.29309, 0.2, 0.2039]];

/// Tonic has no balancing policies to hand a report to, so in this and the next the caller reads it.
#[test]
fn orca_per_rpc() {
    let sent = Load { request_cost: [("cost".into(), 3456.32)].into(), ..load(LOADS[0]) };
    let report = everywhere(async |transport| {
        let rig = start(transport);
        let answer = rig
            .client()
            .unary_call(Ask { load: Some(sent.clone()), ..Ask::default() })
            .await
            .unwrap();
        Load::decode(answer.metadata().get_bin(LOAD_TRAILER).unwrap().to_bytes().unwrap()).unwrap()
    });
    assert_eq!(report, sent);
}

#[test]
fn orca_oob() {
    let reports = everywhere(async |transport| {
        let (rig, (asks, requests), mut got) = (start(transport), fed(), Vec::new());
        let mut client = rig.client();
        let mut reports = client.watch_load(Empty {}).await.unwrap().into_inner();
        let mut answers = client.full_duplex_call(requests).await.unwrap().into_inner();
        for report in LOADS.map(load) {
            asks.send(Ask { load: Some(report), ..ask(0, &[1]) }).unwrap();
            answers.message().await.unwrap().unwrap();
            got.extend(reports.message().await.unwrap());
        }
        got
    });
    assert_eq!(reports, LOADS.map(load));
}
