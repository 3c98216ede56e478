//! A client and a server on the simulator, and the files that OpenSSL has made.

use std::sync::Arc;
use std::time::Duration;

use rondo::{
    App, CallError, CloseReason, Config, Context, Endpoint, Identity, Message, Method, Nanos,
    Request, SessionId,
};
use rondo_netsim::{Host, HostId, Network, Topology};
use rondo_tls::{Builder, Tls};

pub(crate) const SERVER: HostId = HostId::from_index(1);

pub(crate) fn data(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(crate) fn config_of(tls: &Tls) -> Config {
    let mut config = Config::default();
    config.tls = Some(tls.clone().into());
    config
}

/// Echoes, and remembers who called and how its own last call ended.
#[derive(Default)]
pub(crate) struct Echo {
    pub(crate) caller: Option<Arc<Identity>>,
    result: Option<Result<Vec<u8>, CallError>>,
}

impl App for Echo {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        self.caller = cx.identity(request.session()).cloned();
        cx.reply(request, body);
    }

    fn on_completion(&mut self, _: &mut Context, _: u64, result: Result<Message<'_>, CallError>) {
        self.result = Some(result.map(Message::into_vec));
    }
}

pub(crate) struct Pair {
    pub(crate) net: Network,
    /// The client, and the server.
    pub(crate) endpoints: [Endpoint<Host>; 2],
    pub(crate) app: Echo,
}

impl Pair {
    pub(crate) fn new(client: &Tls, server: &Tls) -> Self {
        let mut net = Network::new(Topology::default(), 1);
        let endpoints =
            [client, server].map(|tls| Endpoint::new(net.add_host(), config_of(tls)).unwrap());
        Self { net, endpoints, app: Echo::default() }
    }

    pub(crate) fn connect(&mut self) -> SessionId {
        self.endpoints[0].connect(self.net.address(SERVER)).unwrap()
    }

    /// Why the session ended, if the echo did not come.
    pub(crate) fn echo(&mut self, session: SessionId, len: usize) -> Result<(), CloseReason> {
        let request: Vec<u8> = (0..251).cycle().take(len).collect();
        self.endpoints[0].call(session, Method(1), &request, 0).unwrap();
        self.net.wake(HostId::from_index(0));
        let until = self.net.now() + Nanos::from_secs(60);
        loop {
            let endpoint = &mut self.endpoints[self.net.next_ready(until).expect("a hang").index()];
            endpoint.poll(&mut self.app);
            endpoint.wait(Duration::MAX);
            match self.app.result.take() {
                Some(Ok(reply)) => break assert!(reply == request),
                Some(Err(CallError::SessionEnded { reason, .. })) => return Err(reason),
                Some(Err(other)) => panic!("{other}"),
                None => {}
            }
        }
        Ok(())
    }
}

/// One call on a new session. Gives who the server saw.
pub(crate) fn first_call(client: Builder, server: Builder) -> Result<Arc<Identity>, CloseReason> {
    let mut pair = Pair::new(&client.build().unwrap(), &server.build().unwrap());
    let session = pair.connect();
    let outcome = pair.echo(session, 100);
    assert_eq!(outcome.is_ok(), pair.app.caller.is_some());
    outcome.map(|()| pair.app.caller.unwrap())
}
