//! The lines that connect and serve: all that differs between Rondo and HTTP/2.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

/// A program that had only one transport would name that one's `Channel`.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Transport {
    Rondo,
    Http2,
}

impl Transport {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Rondo => "rondo",
            Self::Http2 => "http2",
        }
    }

    /// Serves for ever, once it has told `announce` where.
    pub async fn serve(
        self,
        routes: Routes,
        address: SocketAddr,
        announce: impl FnOnce(SocketAddr),
    ) -> anyhow::Result<()> {
        match self {
            Self::Rondo => {
                let node = rondo_grpc::Server::builder().add_routes(routes).bind(address)?;
                announce(node.local_addr());
                node.stopped().await?;
            }
            Self::Http2 => {
                let incoming = TcpIncoming::bind(address)?.with_nodelay(Some(true));
                announce(incoming.local_addr()?);
                tonic::transport::Server::builder()
                    .add_routes(routes)
                    .serve_with_incoming(incoming)
                    .await?;
            }
        }
        Ok(())
    }

    fn connect(self, address: &str) -> anyhow::Result<Channel> {
        let uri = format!("http://{address}");
        Ok(match self {
            Self::Rondo => Channel::new(rondo_grpc::Channel::builder().connect_lazy(uri)?),
            Self::Http2 => {
                let channel = tonic::transport::Channel::from_shared(uri)?.connect_lazy();
                Channel::new(channel.map_err(|error| Status::from_error(error.into())))
            }
        })
    }
}

/// One channel for each address. Clones share them.
#[derive(Clone)]
pub struct Channels {
    transport: Transport,
    open: Arc<Mutex<HashMap<String, Channel>>>,
}

impl Channels {
    pub fn new(transport: Transport) -> Self {
        Self { transport, open: Arc::default() }
    }

    pub fn to(&self, address: &str) -> Result<Channel, Status> {
        let mut open = self.open.lock().unwrap();
        if !open.contains_key(address) {
            let channel = self
                .transport
                .connect(address)
                .map_err(|error| Status::unavailable(error.to_string()))?;
            open.insert(address.to_owned(), channel);
        }
        Ok(open[address].clone())
    }
}
