//! tarpc: bincode on TCP.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use rondo_compare::load::Mode;
use rondo_compare::pair::LOOPBACK;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tarpc::tokio_util::codec::{Framed, LengthDelimitedCodec};
use tarpc::{client, context, serde_transport, server};
use tokio::net::{TcpListener, TcpStream};

use crate::{Peer, WIDE, answer};

/// The default queues are shorter than the deepest load.
const QUEUE: usize = 4096;
/// With the default of 8 KiB, echoes of a kilobyte or more make a system call every few messages.
const ECHO_BUFFER: usize = 1 << 20;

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

fn framed(socket: TcpStream, mode: Mode) -> io::Result<Framed<TcpStream, LengthDelimitedCodec>> {
    socket.set_nodelay(true)?;
    let codec = LengthDelimitedCodec::builder().max_frame_length(WIDE as usize).new_codec();
    if !mode.is_long_echo() {
        return Ok(Framed::new(socket, codec));
    }
    let mut framed = Framed::with_capacity(socket, codec, ECHO_BUFFER);
    framed.set_backpressure_boundary(ECHO_BUFFER);
    Ok(framed)
}

impl Peer for EchoClient {
    async fn serve(mode: Mode) -> anyhow::Result<()> {
        let listener = TcpListener::bind(LOOPBACK).await?;
        println!("{}", listener.local_addr()?);
        let accept = async || {
            let framed = framed(listener.accept().await?.0, mode)?;
            let config = server::Config { pending_response_buffer: QUEUE };
            let channel =
                BaseChannel::new(config, serde_transport::new(framed, Bincode::default()));
            // The handler never waits, so running it in place beats a task for each request.
            io::Result::Ok(channel.execute(Service.serve()).for_each(|call| call))
        };
        for _ in 1..mode.sockets() {
            tokio::spawn(accept().await?);
        }
        accept().await?.await;
        Ok(())
    }

    async fn connect(address: &str, mode: Mode) -> anyhow::Result<Self> {
        let framed = framed(TcpStream::connect(address).await?, mode)?;
        let mut config = client::Config::default();
        (config.max_in_flight_requests, config.pending_request_buffer) = (QUEUE, QUEUE);
        Ok(Self::new(config, serde_transport::new(framed, Bincode::default())).spawn())
    }

    async fn call(&mut self, request: Bytes) -> anyhow::Result<Bytes> {
        Ok(self.echo(context::current(), request).await?)
    }
}
