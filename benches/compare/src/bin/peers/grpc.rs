//! tonic: unary gRPC calls on one HTTP/2 connection, with raw bytes in place of protobuf.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use rondo_compare::load::Mode;
use rondo_compare::pair::LOOPBACK;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};

use crate::{Peer, WIDE, answer};

/// Large frames cut the cost of bulk calls.
const FRAME: u32 = 1 << 20;

pub type Client = tonic::client::Grpc<Channel>;

impl Peer for Client {
    async fn serve(_: Mode) -> anyhow::Result<()> {
        let incoming = TcpIncoming::bind(LOOPBACK)?.with_nodelay(Some(true));
        println!("{}", incoming.local_addr()?);
        let service = tower::service_fn(async |request: http::Request<tonic::body::Body>| {
            let echo = tower::service_fn(|request: Request<Bytes>| {
                std::future::ready(Ok(Response::new(answer(request.get_ref()))))
            });
            let mut grpc = tonic::server::Grpc::new(Raw).max_decoding_message_size(WIDE as usize);
            Ok::<_, Infallible>(grpc.unary(echo, request).await)
        });
        let server = Server::builder()
            .initial_connection_window_size(WIDE)
            .initial_stream_window_size(WIDE)
            .max_concurrent_streams(4096)
            .max_frame_size(FRAME);
        Ok(server.serve_with_incoming(service, incoming).await?)
    }

    async fn connect(address: &str, _: Mode) -> anyhow::Result<Self> {
        let channel = Channel::from_shared(format!("http://{address}"))?
            .tcp_nodelay(true)
            .initial_connection_window_size(WIDE)
            .initial_stream_window_size(WIDE)
            .buffer_size(4096);
        Ok(Self::new(channel.connect().await?))
    }

    async fn call(&mut self, request: Bytes) -> anyhow::Result<Bytes> {
        self.ready().await?;
        let path = PathAndQuery::from_static("/e/e");
        Ok(self.unary(Request::new(request), path, Raw).await?.into_inner())
    }
}

#[derive(Clone, Copy)]
struct Raw;

impl Raw {
    /// The default would allocate 8 KiB for each message.
    fn small_buffers() -> BufferSettings {
        BufferSettings::new(128, 32 << 10)
    }
}

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, output: &mut EncodeBuf<'_>) -> Result<(), Status> {
        output.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::small_buffers()
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        Self::small_buffers()
    }
}
