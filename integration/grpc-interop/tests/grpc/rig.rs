//! A server and a channel on any of the transports, and running a test on all of them.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use rondo::{Config, Wait};
use rondo_grpc_interop::test_service_client::TestServiceClient;
use rondo_grpc_interop::{Ask, Wish};
use rondo_tls::Tls;
use rondo_tls::throwaway::{Authority, Issued};
use tokio::runtime::Builder;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig};
use tonic::{Code, Status, Streaming};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const SERVER_NAME: &str = "server.example";

pub(crate) type AnyChannel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
pub(crate) type Client = TestServiceClient<AnyChannel>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transport {
    pub(crate) is_rondo: bool,
    pub(crate) has_tls: bool,
}

pub(crate) const RONDO: Transport = Transport { is_rondo: true, has_tls: false };

/// Runs a test on each transport and each kind of runtime, and gives what all the runs have found.
#[track_caller]
pub(crate) fn everywhere<T: Debug + PartialEq>(test: impl AsyncFn(Transport) -> T) -> T {
    let [over_http, over_rondo] = on_each(test);
    assert_eq!(over_rondo, over_http, "Rondo differs from HTTP/2");
    over_rondo
}

/// The same where the two are known to differ. It gives HTTP/2's result, and Rondo's.
#[track_caller]
pub(crate) fn on_each<T: Debug + PartialEq>(test: impl AsyncFn(Transport) -> T) -> [T; 2] {
    [false, true]
        .map(|is_rondo| on_runtimes(async |has_tls| test(Transport { is_rondo, has_tls }).await))
}

#[track_caller]
pub(crate) fn over_rondo<T: Debug + PartialEq>(test: impl AsyncFn(Transport) -> T) -> T {
    on_runtimes(async |has_tls| test(Transport { is_rondo: true, has_tls }).await)
}

/// A node runs in one way with no workers, in another with one, and in a third with several.
#[track_caller]
fn on_runtimes<T: Debug + PartialEq>(test: impl AsyncFn(bool) -> T) -> T {
    let [first, others @ ..] =
        [(false, 0), (false, 1), (false, 2), (true, 0), (true, 2)].map(|(has_tls, workers)| {
            let mut builder = if workers == 0 {
                Builder::new_current_thread()
            } else {
                Builder::new_multi_thread()
            };
            let runtime = builder.worker_threads(workers.max(1)).enable_all().build().unwrap();
            let outcome =
                runtime.block_on(async { tokio::time::timeout(PATIENCE, test(has_tls)).await });
            outcome.unwrap_or_else(|_| panic!("it hangs with {workers} workers, TLS {has_tls}"))
        });
    others
        .iter()
        .for_each(|other| assert_eq!(*other, first, "TLS or threads have changed the result"));
    first
}

pub(crate) struct Credentials {
    pub(crate) authority: Authority,
    pub(crate) server: Issued,
    pub(crate) client: Issued,
}

pub(crate) static CREDENTIALS: LazyLock<Credentials> = LazyLock::new(|| {
    let authority = Authority::new().unwrap();
    let [server, client] =
        [SERVER_NAME, "client.example"].map(|name| authority.issue(&[name]).unwrap());
    Credentials { authority, server, client }
});

pub(crate) fn tls(own: &Issued) -> rondo_tls::Builder {
    let builder = Tls::builder().identity(&own.certificate, &own.key).server_name(SERVER_NAME);
    builder.trust(CREDENTIALS.authority.certificate())
}

/// Settings for a loaded machine: nothing spins, and a peer that is kept waiting is not dead.
pub(crate) fn be_patient(config: &mut Config) {
    (config.wait, config.peer_timeout) = (Wait::Sleep, PATIENCE / 2);
}

pub(crate) fn config() -> Config {
    let mut config = Config::default();
    be_patient(&mut config);
    config
}

impl Transport {
    pub(crate) fn rondo_server(self) -> rondo_grpc::Server {
        let server = rondo_grpc::Server::builder();
        if self.has_tls { server.tls(tls(&CREDENTIALS.server).build().unwrap()) } else { server }
            .configure(be_patient)
    }

    pub(crate) fn rondo_channel(self) -> rondo_grpc::ChannelBuilder {
        let channel = rondo_grpc::Channel::builder();
        if self.has_tls { channel.tls(tls(&CREDENTIALS.client).build().unwrap()) } else { channel }
            .configure(be_patient)
    }

    pub(crate) fn http_server(self) -> tonic::transport::Server {
        let (server, Credentials { authority, server: own, .. }) =
            (tonic::transport::Server::builder(), &*CREDENTIALS);
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(&own.certificate, &own.key))
            .client_ca_root(Certificate::from_pem(authority.certificate()));
        if self.has_tls { server.tls_config(tls).unwrap() } else { server }
    }

    /// It connects for its first call.
    pub(crate) fn channel(self, server: SocketAddr, timeout: Option<Duration>) -> AnyChannel {
        let uri = format!("{}://{server}", if self.has_tls { "https" } else { "http" });
        if self.is_rondo {
            let builder =
                timeout.into_iter().fold(self.rondo_channel(), rondo_grpc::ChannelBuilder::timeout);
            return erase(builder.connect_lazy(uri).unwrap());
        }
        let Credentials { authority, client, .. } = &*CREDENTIALS;
        let tls = ClientTlsConfig::new()
            .identity(Identity::from_pem(&client.certificate, &client.key))
            .ca_certificate(Certificate::from_pem(authority.certificate()))
            .domain_name(SERVER_NAME);
        let endpoint =
            timeout.into_iter().fold(Endpoint::from_shared(uri).unwrap(), Endpoint::timeout);
        let endpoint = if self.has_tls { endpoint.tls_config(tls).unwrap() } else { endpoint };
        AnyChannel::new(endpoint.connect_lazy().map_err(|error| Status::from_error(error.into())))
    }
}

pub(crate) fn erase(channel: rondo_grpc::Channel) -> AnyChannel {
    AnyChannel::new(channel)
}

/// A server, which stops when this is dropped.
pub(crate) struct Rig {
    pub(crate) transport: Transport,
    pub(crate) address: SocketAddr,
    pub(crate) stop: oneshot::Sender<()>,
    pub(crate) serving: JoinHandle<()>,
}

pub(crate) fn listen() -> TcpIncoming {
    TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true))
}

/// Starts a server for a transport, with the same calls on either builder.
macro_rules! rig {
    ($transport:expr, $($calls:tt)*) => {{
        let (transport, (stop, stopped)) = ($transport, tokio::sync::oneshot::channel());
        let signal = async { _ = stopped.await };
        let (address, serving) = if transport.is_rondo {
            let node = transport.rondo_server() $($calls)* .bind("127.0.0.1:0").unwrap();
            let address = node.local_addr();
            let serving = async move {
                signal.await;
                node.shut_down().await.unwrap();
            };
            (address, tokio::spawn(serving))
        } else {
            let incoming = $crate::rig::listen();
            let address = incoming.local_addr().unwrap();
            let serving = transport.http_server() $($calls)* .serve_with_incoming_shutdown(incoming, signal);
            (address, tokio::spawn(async { serving.await.unwrap() }))
        };
        $crate::rig::Rig { transport, address, stop, serving }
    }};
}

impl Rig {
    pub(crate) fn channel(&self) -> AnyChannel {
        self.transport.channel(self.address, None)
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.channel())
    }
}

/// A payload of zeros, and wishes for answers of these sizes.
pub(crate) fn ask(len: usize, sizes: &[u32]) -> Ask {
    let wishes = sizes.iter().map(|&size| Wish { size, compressed: false }).collect();
    Ask { payload: vec![0; len], wishes, ..Ask::default() }
}

/// A stream that the test feeds, and which ends when the sender is dropped.
pub(crate) fn fed<T>() -> (UnboundedSender<T>, UnboundedReceiverStream<T>) {
    let (sender, receiver) = unbounded_channel();
    (sender, receiver.into())
}

/// A stream's messages, and the code that it ends with.
pub(crate) async fn read_all<T>(stream: &mut Streaming<T>) -> (Vec<T>, Code) {
    let mut messages = Vec::new();
    loop {
        match stream.message().await {
            Ok(Some(message)) => messages.push(message),
            end => return (messages, code_of(end)),
        }
    }
}

pub(crate) fn code_of<T>(result: Result<T, Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}
