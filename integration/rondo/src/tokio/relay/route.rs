//! How a line finds the session for a call.

use std::sync::Arc;

use super::balancer::Balancer;
use super::dialer::Dialer;
use super::direct::Direct;
use crate::tokio::directory::ServerStatus;
use crate::tokio::line::{Line, Target};
use crate::{CallError, CloseReason, Context, Instant, SessionId};

/// The calls that want a session.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub(super) count: usize,
    /// No key in the backlog is higher.
    pub(super) last_key: u64,
    /// Whether the first opens a stream.
    pub(super) is_stream: bool,
    /// When the first came. A server that has answered since then needs no check for it.
    pub(super) since: Instant,
}

pub(super) enum Pick {
    Use(SessionId),
    /// Until the route has been told of something, or its deadline has come.
    Wait,
    /// For the calls in the backlog up to this key.
    Fail {
        error: CallError,
        up_to: u64,
    },
}

pub(super) enum Route {
    Direct(Direct),
    /// A session that a peer has opened.
    Back(SessionId),
    Balanced(Box<Balancer>),
}

impl Route {
    pub(super) fn new(line: &Arc<Line>) -> Self {
        match &line.target {
            Target::Address(peer) => Self::Direct(Direct::new(*peer, Arc::clone(line))),
            Target::Session(session) => Self::Back(*session),
            Target::Servers(directory) => {
                Self::Balanced(Box::new(Balancer::new(Arc::clone(directory))))
            }
        }
    }

    #[inline]
    pub(super) fn pick(&mut self, dialer: &mut Dialer<'_>, demand: Demand) -> Pick {
        match self {
            Self::Direct(direct) => direct.pick(dialer, demand),
            Self::Balanced(balancer) => balancer.pick(dialer, demand),
            Self::Back(session) if dialer.cx.0.takes_calls(session.0) => Pick::Use(*session),
            Self::Back(_) => {
                Pick::Fail { error: CallError::Refused(crate::Refusal::Closed), up_to: u64::MAX }
            }
        }
    }

    /// The one session that its calls go on, if it has one.
    pub(super) fn session(&self) -> Option<SessionId> {
        match self {
            Self::Direct(direct) => direct.session(),
            Self::Back(session) => Some(*session),
            Self::Balanced(_) => None,
        }
    }

    pub(super) fn handle_connected(&mut self, dialer: &mut Dialer<'_>, session: SessionId) {
        match self {
            Self::Direct(direct) => direct.handle_connected(session),
            Self::Balanced(balancer) => balancer.handle_connected(dialer, session),
            Self::Back(_) => {}
        }
    }

    pub(super) fn handle_closed(
        &mut self,
        dialer: &mut Dialer<'_>,
        session: SessionId,
        reason: CloseReason,
    ) {
        match self {
            Self::Direct(direct) => direct.handle_closed(session, reason, dialer.cx.now()),
            Self::Balanced(balancer) => balancer.handle_closed(dialer, session, reason),
            Self::Back(_) => {}
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        match self {
            Self::Direct(direct) => direct.deadline(),
            Self::Balanced(balancer) => balancer.deadline(),
            Self::Back(_) => Instant::MAX,
        }
    }

    pub(super) fn handle_timeout(&mut self, dialer: &mut Dialer<'_>) {
        match self {
            Self::Direct(direct) => direct.handle_timeout(dialer),
            Self::Balanced(balancer) => balancer.handle_timeout(dialer),
            Self::Back(_) => {}
        }
    }

    /// Closes the sessions that it has opened.
    pub(super) fn close(self, cx: &mut Context) {
        match self {
            Self::Direct(direct) => direct.session().into_iter().for_each(|id| cx.close(id)),
            Self::Balanced(balancer) => balancer.sessions().for_each(|id| cx.close(id)),
            Self::Back(_) => {}
        }
    }

    #[cfg(feature = "tower")]
    pub(super) fn revive(&mut self, dialer: &mut Dialer<'_>) {
        if let Self::Direct(direct) = self {
            direct.revive(dialer.cx.now());
        }
    }

    /// A channel's balancer, which alone is told of each call and of its directory.
    #[inline]
    pub(super) fn balancer(&mut self) -> Option<&mut Balancer> {
        match self {
            Self::Balanced(balancer) => Some(balancer),
            _ => None,
        }
    }

    pub(super) fn servers(&self) -> Vec<ServerStatus> {
        match self {
            Self::Balanced(balancer) => balancer.servers(),
            _ => Vec::new(),
        }
    }
}
