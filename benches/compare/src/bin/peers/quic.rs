//! quinn: one QUIC stream for each call. QUIC always encrypts, which no other contender does.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use quinn::rustls::RootCertStore;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{ClientConfig, Connection, Endpoint, RecvStream, SendStream, ServerConfig};
use rondo_compare::load::Mode;
use rondo_compare::load::reply_to;
use rondo_compare::pair::LOOPBACK;

use crate::{Peer, WIDE};

const HOST: &str = "localhost";

fn transport() -> Arc<quinn::TransportConfig> {
    let mut config = quinn::TransportConfig::default();
    config
        .max_concurrent_bidi_streams(4096_u32.into())
        .stream_receive_window(WIDE.into())
        .send_window(WIDE.into())
        .send_fairness(false)
        .initial_mtu(1472)
        .mtu_discovery_config(None);
    Arc::new(config)
}

/// An endpoint whose socket buffer is as large as the UDP floor's.
fn endpoint(server: Option<ServerConfig>) -> anyhow::Result<Endpoint> {
    let socket = std::net::UdpSocket::bind(LOOPBACK)?;
    let state = quinn::udp::UdpSocketState::new((&socket).into())?;
    state.set_recv_buffer_size((&socket).into(), 4 << 20)?;
    Ok(Endpoint::new(Default::default(), server, socket, Arc::new(quinn::TokioRuntime))?)
}

impl Peer for Connection {
    async fn serve(_: Mode) -> anyhow::Result<()> {
        let identity = rcgen::generate_simple_self_signed([HOST.into()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let certificate = identity.cert.der();
        let mut config = ServerConfig::with_single_cert(vec![certificate.clone()], key.into())?;
        config.transport_config(transport());
        let endpoint = endpoint(Some(config))?;
        println!("{}", serde_json::json!([endpoint.local_addr()?, certificate.as_ref()]));
        let connection = endpoint.accept().await.context("the endpoint closed")?.await?;
        loop {
            let (reply, request) = connection.accept_bi().await?;
            tokio::spawn(respond(request, reply));
        }
    }

    async fn connect(line: &str, _: Mode) -> anyhow::Result<Self> {
        let (address, certificate): (_, Vec<u8>) = serde_json::from_str(line)?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.into())?;
        let mut config = ClientConfig::with_root_certificates(Arc::new(roots))?;
        config.transport_config(transport());
        Ok(endpoint(None)?.connect_with(config, address, HOST)?.await?)
    }

    async fn call(&mut self, request: Bytes) -> anyhow::Result<Bytes> {
        let (mut send, mut receive) = self.open_bi().await?;
        send.write_chunk(request).await?;
        send.finish()?;
        Ok(receive.read_to_end(WIDE as usize).await?.into())
    }
}

async fn respond(mut request: RecvStream, mut reply: SendStream) -> anyhow::Result<()> {
    let request = request.read_to_end(WIDE as usize).await?;
    reply.write_all(reply_to(&request)).await?;
    Ok(reply.finish()?)
}
