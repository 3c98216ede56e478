//! Who calls and who serves: addresses, certificates, and both transports in one process.

use rondo::tokio::Node;
use rondo::{Endpoint, Method, Router};
use rondo_grpc::{Channel, Error};
use rondo_tls::Tls;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request};

use crate::rig::{
    CREDENTIALS, Client, RONDO, SERVER_NAME, Transport, ask, code_of, config, erase, everywhere,
    tls,
};
use crate::scripted::{KINDS, Scripted, answering};

const PROTECTED: Transport = Transport { has_tls: true, ..RONDO };

#[test]
fn a_service_finds_its_callers_address_and_certificates_where_it_always_has() {
    let seen = everywhere(async |transport| {
        let (service, mut calls) = Scripted::passing();
        let (rig, mut seen) = (rig!(transport, .add_service(service)), Vec::new());
        let client = rig.client();
        for kind in KINDS {
            let serve = async {
                let (request, handler) = calls.recv().await.unwrap();
                _ = handler.send(answering([""]));
                request
            };
            let (result, request) =
                tokio::join!(kind.call(client.clone(), Request::new(ask(0, &[]))), serve);
            let own =
                CertificateDer::from_pem_slice(CREDENTIALS.client.certificate.as_bytes()).unwrap();
            assert_eq!(request.peer_certs().as_deref(), transport.has_tls.then_some(&vec![own]));
            assert_eq!(request.local_addr(), Some(rig.address));
            assert_ne!(request.remote_addr(), Some(rig.address));
            seen.push((code_of(result), request.remote_addr().unwrap().ip().to_string()));
        }
        seen
    });
    assert_eq!(seen, vec![(Code::Ok, "127.0.0.1".to_owned()); 4]);
}

#[tokio::test]
async fn each_session_has_its_own_certificates_and_an_anonymous_one_none() {
    let certificate = || {
        Scripted::duplex(async |request| {
            let identity = rondo::peer_identity().unwrap();
            let chain = request
                .peer_certs()
                .map(|chain| Vec::from_iter(chain.iter().map(|der| der.to_vec())));
            assert_eq!(chain.unwrap_or_default(), identity.certificates);
            Err(tonic::Status::aborted(identity.dns_names.concat()))
        })
    };
    let mutual = PROTECTED.rondo_server().add_service(certificate()).bind("127.0.0.1:0").unwrap();
    let own = Tls::builder()
        .identity(&CREDENTIALS.server.certificate, &CREDENTIALS.server.key)
        .build()
        .unwrap();
    let open =
        RONDO.rondo_server().tls(own).add_service(certificate()).bind("127.0.0.1:0").unwrap();
    for (server, name, seen) in [
        (&mutual, "a.example", "a.example"),
        (&mutual, "b.example", "b.example"),
        (&open, "c.example", ""),
    ] {
        let tls = tls(&CREDENTIALS.authority.issue(&[name]).unwrap()).build().unwrap();
        let mut client = Client::new(erase(
            RONDO.rondo_channel().tls(tls).connect(server.local_addr()).await.unwrap(),
        ));
        let status = client.unary_call(ask(0, &[])).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Aborted, seen));
    }
}

#[tokio::test]
async fn a_channel_is_never_less_protected_than_it_was_asked_to_be() {
    let plain = RONDO.rondo_server().add_service(Scripted::echo()).bind("127.0.0.1:0").unwrap();
    let protected =
        PROTECTED.rondo_server().add_service(Scripted::echo()).bind("127.0.0.1:0").unwrap();
    let refused = Channel::connect(format!("https://{}", plain.local_addr())).await.unwrap_err();
    assert!(
        matches!(refused, Error::Name { .. }) && refused.to_string().contains("asks for TLS"),
        "{refused}"
    );

    let mistaken =
        tls(&CREDENTIALS.client).server_name(format!("other.{SERVER_NAME}")).build().unwrap();
    let attempts = [
        (PROTECTED.rondo_channel(), &plain),
        (RONDO.rondo_channel(), &protected),
        (RONDO.rondo_channel().tls(mistaken), &protected),
    ];
    for (builder, server) in attempts {
        let mut client = Client::new(erase(builder.connect_lazy(server.local_addr()).unwrap()));
        let status = client.unary_call(ask(0, &[])).await.unwrap_err();
        assert_eq!((status.code(), rondo_grpc::may_have_run(&status)), (Code::Unavailable, false));
        assert!(status.message().contains("TLS"), "{status}");
    }
}

#[tokio::test]
#[should_panic = "a mounted server cannot turn TLS on"]
async fn a_mounted_server_does_not_drop_its_tls_in_silence() {
    _ = PROTECTED.rondo_server().mount(Router::new());
}

#[tokio::test]
async fn one_service_is_served_on_both_transports_and_one_port_number() {
    let (service, mut calls) = Scripted::passing();
    let (node, incoming) = loop {
        let node = RONDO.rondo_server().add_service(service.clone()).bind("127.0.0.1:0").unwrap();
        if let Ok(incoming) = TcpIncoming::bind(node.local_addr()) {
            break (node, incoming);
        }
    };
    tokio::spawn(
        tonic::transport::Server::builder().add_service(service).serve_with_incoming(incoming),
    );
    for transport in [RONDO, Transport { is_rondo: false, ..RONDO }] {
        let mut client = Client::new(transport.channel(node.local_addr(), None));
        let serve = async { _ = calls.recv().await.unwrap().1.send(answering(["one"])) };
        assert_eq!(
            tokio::join!(client.unary_call(ask(0, &[])), serve).0.unwrap().get_ref().payload,
            b"one"
        );
    }
}

#[tokio::test]
async fn services_share_a_thread_of_their_own_and_its_sessions_with_other_methods() {
    let native = Router::new().inline(Method(1), |cx, request, body| cx.reply(request, body));
    let router = RONDO.rondo_server().add_service(Scripted::echo()).mount(native);
    let server =
        Node::spawn(Endpoint::bind_with("127.0.0.1:0", config()).unwrap(), router).unwrap();
    let node = Node::spawn(Endpoint::bind_with("127.0.0.1:0", config()).unwrap(), ()).unwrap();
    let channel = Channel::from(node.channel([server.local_addr()]));
    for kind in KINDS {
        assert_eq!(
            kind.call(Client::new(erase(channel.clone())), Request::new(ask(99_999, &[])))
                .await
                .unwrap()
                .into_inner(),
            [99_999]
        );
    }
    assert_eq!(channel.rondo().call(Method(1), "native").await, Ok("native".into()));
    assert_eq!(server.stats().await.unwrap().sessions, 1);
}

#[tokio::test]
async fn a_server_stops_at_its_signal_and_says_why_it_cannot_start() {
    let taken = RONDO.rondo_server().bind("127.0.0.1:0").unwrap();
    let error = RONDO.rondo_server().serve(taken.local_addr()).await.unwrap_err();
    assert!(error.to_string().contains("in use"), "{error}");

    let (address, (stop, stopped)) = (taken.local_addr(), tokio::sync::oneshot::channel());
    taken.shut_down().await.unwrap();
    let server = RONDO.rondo_server().add_service(Scripted::echo());
    let serving =
        tokio::spawn(server.serve_with_shutdown(address, async { stopped.await.unwrap() }));
    let mut client = Client::new(erase(RONDO.rondo_channel().connect(address).await.unwrap()));
    assert_eq!(code_of(client.unary_call(ask(0, &[])).await), Code::Ok);
    stop.send(()).unwrap();
    serving.await.unwrap().unwrap();
}
