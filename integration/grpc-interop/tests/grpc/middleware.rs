//! Interceptors, tower layers and `Routes`.

use std::time::Duration;

use rondo_grpc_interop::test_service_client::TestServiceClient;
use tonic::body::Body;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{InterceptorLayer, LayerExt, Routes};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceBuilder;
use tower::util::MapRequestLayer;

use crate::rig::{RONDO, ask, code_of, everywhere};
use crate::scripted::{KINDS, Scripted, answering};

#[derive(Clone)]
struct Tenant(&'static str);

fn authenticate(mut request: Request<()>) -> Result<Request<()>, Status> {
    request
        .metadata()
        .get("authorization")
        .filter(|token| *token == "token")
        .ok_or_else(|| Status::unauthenticated("who?"))?;
    request.extensions_mut().insert(Tenant("blue"));
    Ok(request)
}

fn sign(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.metadata_mut().insert("authorization", "token".parse().unwrap());
    Ok(request)
}

#[test]
fn interceptors_run_on_both_sides_around_a_service_or_a_server() {
    let results = everywhere(async |transport| {
        let greeter = || {
            Scripted::duplex(async |request| {
                answering([request.extensions().get::<Tenant>().unwrap().0])
            })
        };
        let rigs = [
            rig!(transport, .add_service(InterceptedService::new(greeter(), authenticate))),
            rig!(transport, .add_service(InterceptorLayer::new(authenticate).named_layer(greeter()))),
            rig!(transport, .layer(InterceptorLayer::new(authenticate)).add_service(greeter())),
        ];
        let mut results = Vec::new();
        for rig in rigs {
            let mut signed = TestServiceClient::with_interceptor(rig.channel(), sign);
            assert_eq!(signed.unary_call(ask(0, &[])).await.unwrap().get_ref().payload, b"blue");
            for kind in KINDS {
                results.push(code_of(kind.call(rig.client(), Request::new(ask(0, &[]))).await));
            }
        }
        results
    });
    assert_eq!(results, [Code::Unauthenticated; 12]);
}

#[test]
fn layers_run_in_the_order_that_they_were_added_and_see_the_request_of_http() {
    let seen = everywhere(async |transport| {
        let noting = |name: &'static str| {
            MapRequestLayer::new(move |mut request: http::Request<Body>| {
                let [te, content] = ["te", "content-type"]
                    .map(|name| request.headers()[name].to_str().unwrap().to_owned());
                let note = format!(
                    "{name} {} {} {:?} {te} {content}",
                    request.method(),
                    request.uri().path(),
                    request.version()
                );
                request.headers_mut().append("x-note", note.parse().unwrap());
                request
            })
        };
        let service = Scripted::duplex(async |request| {
            let notes =
                request.metadata().get_all("x-note").iter().map(|note| note.to_str().unwrap());
            Err(Status::aborted(Vec::from_iter(notes).join("; ")))
        });
        let rig =
            rig!(transport, .layer(noting("outer")).layer(noting("inner")).add_service(service));
        let mut client = TestServiceClient::new(
            ServiceBuilder::new()
                .concurrency_limit(1)
                .layer(noting("client"))
                .service(rig.channel()),
        );
        client.unary_call(ask(0, &[])).await.unwrap_err().message().to_owned()
    });
    let notes = ["client", "outer", "inner"].map(|name| {
        format!(
            "{name} POST /grpc.testing.TestService/UnaryCall HTTP/2.0 trailers application/grpc"
        )
    });
    assert_eq!(seen, notes.join("; "));
}

#[test]
fn a_layers_limit_holds_over_all_calls_and_its_errors_become_statuses() {
    let codes = everywhere(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let shedding = rig!(transport, .layer(ServiceBuilder::new().load_shed().concurrency_limit(1)).add_service(service));
        let (mut first, mut second) = (shedding.client(), shedding.client());
        let (first, second) = tokio::join!(first.unary_call(ask(0, &[])), async {
            let (_, handler) = calls.recv().await.unwrap();
            let second = second.unary_call(ask(0, &[])).await;
            _ = handler.send(answering([""]));
            second
        });
        let silent = Scripted::duplex(|_| std::future::pending());
        let hasty = rig!(transport, .layer(ServiceBuilder::new().timeout(Duration::from_millis(1))).add_service(silent));
        [first, second, hasty.client().unary_call(ask(0, &[])).await].map(code_of)
    });
    assert_eq!(codes, [Code::Ok, Code::ResourceExhausted, Code::Internal]);
}

#[test]
fn routes_are_served_alone_or_beside_other_services() {
    let results = everywhere(async |transport| {
        let health = || tonic_health::server::health_reporter().1;
        let rigs = [
            rig!(transport, .add_routes(Routes::new(Scripted::echo()).add_service(health()))),
            rig!(transport, .add_routes(Routes::new(Scripted::echo())).add_optional_service(Some(health()))),
            rig!(transport, .add_routes(Routes::new(Scripted::echo())).add_optional_service(Some(health()).filter(|_| false))),
        ];
        let mut results = Vec::new();
        for rig in rigs {
            for kind in KINDS {
                assert_eq!(
                    kind.call(rig.client(), Request::new(ask(5, &[]))).await.unwrap().into_inner(),
                    [5]
                );
            }
            results.push(code_of(
                HealthClient::new(rig.channel()).check(HealthCheckRequest::default()).await,
            ));
        }
        results
    });
    assert_eq!(results, [Code::Ok, Code::Ok, Code::Unimplemented]);
}

#[test]
#[should_panic = "the service grpc.testing.TestService is added twice"]
fn a_service_cannot_hide_another_of_its_name() {
    _ = RONDO.rondo_server().add_service(Scripted::echo()).add_service(Scripted::echo());
}
