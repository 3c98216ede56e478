//! Why a session ended.

use core::time::Duration;

use packet_codec::wire::{CloseCode, Refusal, TlsFailure};

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// This side closed it, after every call had ended.
    #[error("this side closed the session")]
    Closed,
    /// This side gave it up at once.
    #[error("this side aborted the session")]
    Aborted,
    /// The peer closed it, after answering every request that it ran.
    #[error("the peer closed the session")]
    PeerClosed,
    /// The peer gave it up at once.
    #[error("the peer aborted the session")]
    PeerAborted,
    /// The peer declined to open it.
    #[error("the peer refused the session: {0}")]
    Refused(Refusal),
    /// Nothing answered the connect for this long.
    #[error(
        "the peer is unreachable: no answer in {0:?}; check its address and that it is running"
    )]
    Unreachable(Duration),
    /// The peer was silent for this long.
    #[error("the peer timed out: it was silent for {0:?}")]
    TimedOut(Duration),
    /// The peer does not know the session.
    #[error("the peer reset the session: it has restarted, or had given this side up")]
    Reset,
    /// Datagrams of this many bytes are lost while smaller ones arrive, and the side that sends
    /// them cannot make them smaller.
    #[error("the path drops datagrams of {0} bytes but carries smaller ones: check its MTU")]
    Mtu(u32),
    /// This host has no way to send to the peer.
    #[error("there is no route to the peer: {0}")]
    NoRoute(&'static str),
    /// The peer's host said that nothing listens on its port, and probes then went unanswered.
    #[error("the peer's port is closed: its process has ended, or a firewall rejects the session")]
    PortClosed,
    /// This side gave the TLS handshake up.
    #[error("the TLS handshake failed: {0}")]
    Tls(TlsFailure),
}

impl CloseReason {
    /// Whether no call that is still without a reply can have run.
    pub fn nothing_ran(self) -> bool {
        matches!(
            self,
            Self::PeerClosed
                | Self::Refused(_)
                | Self::Unreachable(_)
                | Self::NoRoute(_)
                | Self::Tls(_)
        )
    }

    /// What the `CLOSE` frame says when this side ends the session for this reason.
    pub(super) fn to_code(self) -> CloseCode {
        match self {
            Self::Closed => CloseCode::Drained,
            Self::Mtu(size) => CloseCode::Mtu(size),
            _ => CloseCode::Aborted,
        }
    }

    /// What the peer's `CLOSE` frame means here.
    pub(crate) fn from_code(code: CloseCode) -> Self {
        match code {
            CloseCode::Drained => Self::PeerClosed,
            CloseCode::Mtu(size) => Self::Mtu(size),
            _ => Self::PeerAborted,
        }
    }
}
