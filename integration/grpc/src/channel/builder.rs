//! A channel's settings, and the names of its servers.

use std::time::Duration;

use rondo::tokio::{ChannelConfig, Node};
use rondo::{Config, Endpoint, OpenError};

use super::Channel;
use crate::{Error, METHOD, settings};

/// How long a lone server may have been silent and still be called with no check first. The channel
/// turns to no other meanwhile, so a check saves only a call that follows a crash.
const LONE_CHECK_AFTER: Duration = Duration::from_secs(1);

/// The settings of a [`Channel`], which gets a socket and a task of its own.
///
/// A server is named as for tonic, such as `http://db.example:50051`, or without the scheme.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChannelBuilder {
    config: Config,
    timeout: Option<Duration>,
}

impl ChannelBuilder {
    pub(super) fn new() -> Self {
        Self { config: settings::for_channel(), timeout: None }
    }

    /// Changes Rondo's own settings. They start from its defaults, but with 32,768 `slots`.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// Speaks only TLS. The servers must prove the [name that `tls` has](rondo_tls::Builder::server_name),
    /// or else their IP addresses: not, as in tonic, the host in their URI.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: rondo_tls::Tls) -> Self {
        self.config.tls = Some(tls.into());
        self
    }

    /// Fails a call whose response has not begun within `timeout`. As in tonic, the server is not told,
    /// and a stream can then go on for any time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Connects to a server, and waits until it has answered. As in tonic, if its name has several
    /// addresses, all calls go to one of them for as long as that is up.
    ///
    /// # Errors
    /// If its name cannot be used, it does not answer within `Config::peer_timeout`, or it serves no gRPC.
    pub async fn connect(self, server: impl ToString) -> Result<Channel, Error> {
        let channel = self.connect_lazy(server)?;
        channel.rondo().call(METHOD, "").await.map_err(Error::Connect)?;
        Ok(channel)
    }

    /// Starts to connect to a server. If that fails, the calls say so.
    ///
    /// # Errors
    /// If its name cannot be used, or the socket cannot be made.
    ///
    /// # Panics
    /// Outside a runtime with I/O and timers.
    pub fn connect_lazy(self, server: impl ToString) -> Result<Channel, Error> {
        let mut settings = ChannelConfig::default();
        (settings.check_after, settings.sticky) = (LONE_CHECK_AFTER, true);
        self.build([server], settings)
    }

    /// Starts to connect to several servers that are alike, or to all the addresses of one name. Each
    /// call goes to the server that has the fewest open.
    ///
    /// # Errors
    /// If a name cannot be used, or the socket cannot be made.
    ///
    /// # Panics
    /// Outside a runtime with I/O and timers.
    pub fn balance_list(
        self,
        servers: impl IntoIterator<Item: ToString>,
    ) -> Result<Channel, Error> {
        self.build(servers, ChannelConfig::default())
    }

    fn build(
        self,
        servers: impl IntoIterator<Item: ToString>,
        settings: ChannelConfig,
    ) -> Result<Channel, Error> {
        let names = servers.into_iter().map(|server| {
            let name = server.to_string();
            host_and_port(&name, self.config.tls.is_some()).map_err(|why| Error::Name { name, why })
        });
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let bind = |address| Endpoint::bind_with(address, self.config.clone());
        let node = Node::spawn_task(bind("[::]:0").or_else(|_| bind("0.0.0.0:0"))?)
            .map_err(OpenError::from)?;
        Ok(Channel::new(&node.channel_with(names, settings), self.timeout))
    }
}

/// A URI is not parsed as one, since Rondo also takes what no URI can have: `[fe80::1%eth0]:50051`.
fn host_and_port(name: &str, has_tls: bool) -> Result<String, &'static str> {
    let (scheme, rest) = name.split_once("://").unwrap_or(("", name));
    let default_port = match &*scheme.to_ascii_lowercase() {
        "" => None,
        "http" => Some(80),
        "https" if has_tls => Some(443),
        "https" => {
            return Err("it asks for TLS, and the channel has none: call `tls` on its builder");
        }
        _ => return Err("its scheme must be http or https"),
    };
    let address = rest.strip_suffix('/').unwrap_or(rest);
    if address.contains(['/', '?', '@']) {
        return Err(
            "it may have only a host and a port: give a path to the client's `with_origin`",
        );
    }
    let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (address, default_port),
    };
    let has_host = !host.is_empty() && host.contains(':') == host.starts_with('[');
    let port: u16 = port
        .filter(|_| has_host)
        .ok_or("it needs a host and a port, such as db:50051 or [::1]:50051")?;
    Ok(format!("{host}:{port}"))
}

#[test]
fn a_server_is_named_as_for_tonic_or_as_for_rondo() {
    let names = [
        ("http://db:50051", "db:50051"),
        ("HTTP://db/", "db:80"),
        ("https://db", "db:443"),
        ("http://[::1]", "[::1]:80"),
        ("http://[::1]:7/", "[::1]:7"),
        ("[fe80::1%eth0]:7", "[fe80::1%eth0]:7"),
        ("10.0.0.1:7", "10.0.0.1:7"),
    ];
    for (name, address) in names {
        assert_eq!(host_and_port(name, true).as_deref(), Ok(address));
    }
    for name in [
        "",
        "db",
        "http://",
        ":7",
        "::1",
        "db:70000",
        "http://db:x",
        "unix:///run/db",
        "http://db/v1",
        "https://db:7",
    ] {
        assert!(host_and_port(name, false).is_err(), "{name}");
    }
}
