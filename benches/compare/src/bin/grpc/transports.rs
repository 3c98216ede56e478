//! The lines that connect and serve, which are all that differs between the two transports.

use std::net::SocketAddr;

use rondo_compare::pair::LOOPBACK;
use rondo_grpc::rondo::{Config, Wait};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};

use crate::service::bench_server::BenchServer;
use crate::service::{LONGEST, Service, payload};
use crate::{Args, Transport};

/// HTTP/2's windows are wider than any load has in flight, and its large frames cut the cost of bulk.
const WINDOW: u32 = 16 << 20;
const FRAME: u32 = 1 << 20;
const NAME: &str = "bench.example";

/// The CA's certificate, and the certificate and the key that both sides have, in PEM.
pub type Credentials = [String; 3];

fn settings(
    args: &Args,
    [authority, certificate, key]: &Credentials,
) -> anyhow::Result<impl FnOnce(&mut Config)> {
    let tls =
        Tls::builder().identity(certificate, key).trust(authority).server_name(NAME).build()?;
    let (tls, wait) =
        (args.tls.then(|| tls.into()), if args.sleep { Wait::default() } else { Wait::Spin });
    Ok(move |config: &mut Config| (config.tls, config.wait) = (tls, wait))
}

/// Prints what the client needs on one line, then serves for ever.
pub async fn serve(args: &Args) -> anyhow::Result<()> {
    payload(0);
    let authority = Authority::new()?;
    let own = authority.issue(&[NAME])?;
    let credentials = [authority.certificate(), own.certificate, own.key];
    let announce = |address: SocketAddr| println!("{}", serde_json::json!([address, credentials]));
    let service = BenchServer::new(Service).max_decoding_message_size(2 * LONGEST);
    if args.transport == Transport::Rondo {
        let server = rondo_grpc::Server::builder().configure(settings(args, &credentials)?);
        let server = if args.routes {
            server.add_routes(Routes::new(service))
        } else {
            server.add_service(service)
        };
        let node = server.bind(LOOPBACK)?;
        announce(node.local_addr());
        return Ok(node.stopped().await.map(drop)?);
    }
    let mut server = tonic::transport::Server::builder()
        .initial_connection_window_size(WINDOW)
        .initial_stream_window_size(WINDOW)
        .max_concurrent_streams(4096)
        .max_frame_size(FRAME);
    if args.tls {
        let [authority, certificate, key] = &credentials;
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        server = server.tls_config(tls.client_ca_root(Certificate::from_pem(authority)))?;
    }
    let incoming = TcpIncoming::bind(LOOPBACK)?.with_nodelay(Some(true));
    announce(incoming.local_addr()?);
    Ok(server.add_service(service).serve_with_incoming(incoming).await?)
}

pub async fn over_rondo(
    args: &Args,
    (address, credentials): &(SocketAddr, Credentials),
) -> anyhow::Result<rondo_grpc::Channel> {
    Ok(rondo_grpc::Channel::builder()
        .configure(settings(args, credentials)?)
        .connect(address)
        .await?)
}

pub async fn over_http2(
    args: &Args,
    (address, credentials): &(SocketAddr, Credentials),
) -> anyhow::Result<tonic::transport::Channel> {
    let mut endpoint =
        Endpoint::from_shared(format!("{}://{address}", if args.tls { "https" } else { "http" }))?
            .initial_connection_window_size(WINDOW)
            .initial_stream_window_size(WINDOW)
            .max_frame_size(FRAME)
            .buffer_size(4096);
    if args.tls {
        let [authority, certificate, key] = credentials;
        let tls =
            ClientTlsConfig::new().identity(Identity::from_pem(certificate, key)).domain_name(NAME);
        endpoint = endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(authority)))?;
    }
    Ok(endpoint.connect().await?)
}
