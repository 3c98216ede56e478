//! `tonic-health` and `tonic-reflection`, as they are published.

use rondo_grpc_interop::DESCRIPTORS;
use tonic::Code;
use tonic_health::ServingStatus::{NotServing, Serving};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::rig::{code_of, everywhere, fed};

#[test]
fn health_is_checked_and_watched() {
    let seen = everywhere(async |transport| {
        let (reporter, service) = tonic_health::server::health_reporter();
        reporter.set_service_status("store", Serving).await;
        let rig = rig!(transport, .add_service(service));
        let (mut client, about) = (HealthClient::new(rig.channel()), |name: &str| {
            HealthCheckRequest { service: name.into() }
        });
        let checked = client.check(about("store")).await.unwrap().into_inner();
        let mut watch = client.watch(about("store")).await.unwrap().into_inner();
        let first = watch.message().await.unwrap().unwrap();
        reporter.set_service_status("store", NotServing).await;
        let second = watch.message().await.unwrap().unwrap();
        (
            [checked, first, second].map(|health| health.status().as_str_name()),
            code_of(client.check(about("other")).await),
        )
    });
    assert_eq!(seen, (["SERVING", "SERVING", "NOT_SERVING"], Code::NotFound));
}

#[test]
fn reflection_lists_and_describes_the_services() {
    let responses = everywhere(async |transport| {
        let service = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS);
        let rig = rig!(transport, .add_service(service.build_v1().unwrap()));
        let ((asks, requests), mut responses) = (fed(), Vec::new());
        let mut stream = ServerReflectionClient::new(rig.channel())
            .server_reflection_info(requests)
            .await
            .unwrap()
            .into_inner();
        for request in [
            MessageRequest::ListServices(String::new()),
            MessageRequest::FileContainingSymbol("grpc.testing.Ask".into()),
        ] {
            asks.send(ServerReflectionRequest {
                message_request: Some(request),
                ..Default::default()
            })
            .unwrap();
            responses.extend(stream.message().await.unwrap().unwrap().message_response);
        }
        responses
    });
    let [
        MessageResponse::ListServicesResponse(list),
        MessageResponse::FileDescriptorResponse(files),
    ] = &responses[..]
    else {
        panic!("{responses:?}");
    };
    assert!(list.service.iter().any(|service| service.name == "grpc.testing.TestService"));
    assert!(DESCRIPTORS.ends_with(&files.file_descriptor_proto[0]));
}
