//! What travels with a call besides its message: as the caller sets it, and as a handler sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use packet_codec::wire;

use crate::headers::NO_HEADERS;
use crate::{Context, Headers, Identity, Method, SessionId};

/// The headers and the timeout of a call or a stream. The default has neither.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CallOptions {
    /// What the handler finds in [`CallInfo::headers`].
    pub headers: Headers,
    /// How long the call, or the whole stream, may take.
    pub timeout: Option<Duration>,
}

impl CallOptions {
    /// No headers and no timeout.
    pub fn new() -> Self {
        Self::default()
    }

    /// With these headers, in place of any others.
    #[must_use]
    pub fn with_headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// With this timeout.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// Who has made a call or opened a stream, and what came with it.
///
/// | The handler | Gets it from |
/// |---|---|
/// | is inline | [`Context::call_info`] |
/// | has a [`Responder`](crate::Responder) | [`Responder::call_info`](crate::Responder::call_info) |
/// | runs on workers, is async or is typed | [`current_call`](crate::current_call) |
/// | serves a stream with callbacks | its arguments |
#[derive(Clone, Debug)]
pub struct CallInfo {
    method: Method,
    session: SessionId,
    peer: SocketAddr,
    identity: Option<Arc<Identity>>,
    headers: Option<Arc<Headers>>,
    deadline: Option<Instant>,
}

impl CallInfo {
    /// `deadline` is on the endpoint's clock.
    #[inline]
    pub(crate) fn new(
        cx: &Context,
        (session, method): (SessionId, Method),
        headers: wire::Headers<'_>,
        deadline: Option<crate::Instant>,
    ) -> Self {
        Self {
            method,
            session,
            peer: cx.peer(session).expect("no callback can remove its own session"),
            identity: cx.identity(session).cloned(),
            headers: (!headers.as_bytes().is_empty()).then(|| Arc::new(Headers::of(headers))),
            deadline: deadline.map(|at| Instant::now() + Duration::from(at - cx.now())),
        }
    }

    /// The method that was called.
    pub fn method(&self) -> Method {
        self.method
    }

    /// The session that it came on. Calls can be made on that too.
    pub fn session(&self) -> SessionId {
        self.session
    }

    /// Where the caller was when the request came.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Who it has proved to be, under TLS.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.identity.as_ref()
    }

    /// Its headers.
    pub fn headers(&self) -> &Headers {
        self.headers.as_deref().unwrap_or(&NO_HEADERS)
    }

    /// When the caller gives up. There is none if it set no timeout or one of over 71 minutes, or is
    /// of the first release.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The time until then, in real time. In the simulator, ask [`Context::time_left`].
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|at| at.saturating_duration_since(Instant::now()))
    }
}
