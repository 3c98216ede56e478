//! tarpc: bincode on one TCP connection.

use bytes::Bytes;
use futures_util::StreamExt;
use rondo_compare::pair::LOOPBACK;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tarpc::tokio_util::codec::{Framed, LengthDelimitedCodec};
use tarpc::{client, context, serde_transport, server};
use tokio::net::{TcpListener, TcpStream};

use crate::{Peer, WIDE, answer};

/// The default queues are shorter than the deepest load.
const QUEUE: usize = 4096;

#[tarpc::service]
pub trait Echo {
    async fn echo(request: Bytes) -> Bytes;
}

#[derive(Clone)]
struct Service;

impl Echo for Service {
    async fn echo(self, _: context::Context, request: Bytes) -> Bytes {
        answer(&request)
    }
}

fn framed(socket: TcpStream) -> std::io::Result<Framed<TcpStream, LengthDelimitedCodec>> {
    socket.set_nodelay(true)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(WIDE as usize).new_framed(socket))
}

impl Peer for EchoClient {
    async fn serve() -> anyhow::Result<()> {
        let listener = TcpListener::bind(LOOPBACK).await?;
        println!("{}", listener.local_addr()?);
        let transport =
            serde_transport::new(framed(listener.accept().await?.0)?, Bincode::default());
        let config = server::Config { pending_response_buffer: QUEUE };
        // The handler never waits, so running it in place beats a task for each request.
        BaseChannel::new(config, transport).execute(Service.serve()).for_each(|call| call).await;
        Ok(())
    }

    async fn connect(address: &str) -> anyhow::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        let mut config = client::Config::default();
        (config.max_in_flight_requests, config.pending_request_buffer) = (QUEUE, QUEUE);
        Ok(Self::new(config, serde_transport::new(framed(socket)?, Bincode::default())).spawn())
    }

    async fn call(&mut self, request: Bytes) -> anyhow::Result<Bytes> {
        Ok(self.echo(context::current(), request).await?)
    }
}
