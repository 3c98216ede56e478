//! The settings of a `Tls`, as its user gives them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use ring::hmac;
use rustls::{ClientConfig, ServerConfig};

use crate::loaded::{Loaded, reset_key};
use crate::offload::Executor;
use crate::pem::Source;
use crate::{Error, Tls};

type Namer = Arc<dyn Fn(SocketAddr) -> Option<String> + Send + Sync>;

/// The settings of a [`Tls`]. Nothing is read before [`build`](Self::build).
///
/// | It has | It connects | It accepts |
/// |---|---|---|
/// | an identity | no | any client |
/// | trust | as an anonymous client | no |
/// | both | with its certificate | clients with a trusted certificate |
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    /// The chain, and the key.
    pub(crate) identity: Option<(Source, Source)>,
    pub(crate) trust: Vec<Source>,
    pub(crate) server_name: Option<String>,
    pub(crate) namer: Option<Namer>,
    pub(crate) client: Option<Arc<ClientConfig>>,
    pub(crate) server: Option<Arc<ServerConfig>>,
    pub(crate) reset_key: Option<hmac::Key>,
    pub(crate) update_after: Option<u64>,
    pub(crate) executor: Option<Executor>,
}

impl Builder {
    /// This side's certificate with its chain, and its private key, in PEM. One text may hold both.
    pub fn identity(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some((Source::given("chain", chain), Source::given("key", key))), ..self }
    }

    /// The same from files, which [`Tls::reload`] reads again.
    pub fn identity_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((Source::File(chain.into()), Source::File(key.into()))), ..self }
    }

    /// Adds CAs to trust, in PEM. No others are: not the system's either.
    pub fn trust(mut self, authorities: impl AsRef<[u8]>) -> Self {
        self.trust.push(Source::given("CA", authorities));
        self
    }

    /// The same from a file, which [`Tls::reload`] reads again.
    pub fn trust_file(mut self, authorities: impl Into<PathBuf>) -> Self {
        self.trust.push(Source::File(authorities.into()));
        self
    }

    /// What the servers that this side connects to must prove: a DNS name, an IP address, or a URI
    /// such as a SPIFFE ID. Default: the IP address that is connected to.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// The same for each address by itself. Where it gives `None`, the other setting holds.
    pub fn server_name_for(
        self,
        name: impl Fn(SocketAddr) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { namer: Some(Arc::new(name)), ..self }
    }

    /// Connects with this configuration, in place of the identity and the trust. Its ALPN is
    /// replaced, and resumption and early data are turned off. For a server name that is a URI, the
    /// [`trust`](Self::trust) takes the place of its verifier.
    pub fn rustls_client(self, config: impl Into<Arc<ClientConfig>>) -> Self {
        Self { client: Some(config.into()), ..self }
    }

    /// Accepts with this configuration, which is changed in the same ways. Its key is out of reach,
    /// so give a [`reset_secret`](Self::reset_secret) too.
    pub fn rustls_server(self, config: impl Into<Arc<ServerConfig>>) -> Self {
        Self { server: Some(config.into()), ..self }
    }

    /// A secret of at least 16 random bytes that outlasts a restart. With it this side proves to its
    /// old peers that it has restarted, so that they need not wait for their timeout.
    ///
    /// Default: one derived from the identity's key, or else a random one.
    pub fn reset_secret(self, secret: impl AsRef<[u8]>) -> Self {
        Self { reset_key: Some(reset_key(secret.as_ref())), ..self }
    }

    /// Updates a session's keys after so many datagrams, if that is sooner than the default: half of
    /// what the cipher allows, which is 4,194,304 for AES-GCM.
    pub fn update_keys_after(self, datagrams: u64) -> Self {
        Self { update_after: Some(datagrams), ..self }
    }

    /// Has `execute` run the handshakes' public-key work on other threads, so that calls do not wait
    /// for it and new clients get in sooner. It is called from `poll`, and must not block. It needs a
    /// core to spare, and real time, which the simulator does not have.
    ///
    /// Default: the polling thread does that work, in a small share of its time.
    ///
    /// ```
    /// let runtime = tokio::runtime::Runtime::new()?;
    /// let handle = runtime.handle().clone();
    /// let builder = rondo_tls::Tls::builder().offload(move |job| drop(handle.spawn_blocking(job)));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn offload(
        self,
        execute: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Self {
        Self { executor: Some(Arc::new(execute)), ..self }
    }

    /// Reads and checks everything.
    ///
    /// # Errors
    /// If a file, a certificate, a key or a name is unusable, or there is nothing to work with.
    pub fn build(self) -> Result<Tls, Error> {
        Ok(Tls::new(Loaded::new(self, None)?))
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}
