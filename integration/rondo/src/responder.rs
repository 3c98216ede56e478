//! Answering a request later, from any thread.

use std::sync::Arc;
use std::time::Instant;

use packet_codec::wire::Status;
use rondo_session::hub::{self, Deferred};

use crate::interest::{Scope, Watch};
use crate::mailbox::{Mail, Mailbox};
use crate::metrics::Stamp;
use crate::{CallInfo, Identity, Reply, SessionId};

/// Names a deferred request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) hub::RequestId);

impl RequestId {
    /// The session that the request came on.
    pub fn session(self) -> SessionId {
        SessionId(self.0.session())
    }
}

/// The duty to answer a deferred request. It can move to another thread.
///
/// Dropping it answers with [`CallError::Unanswered`](crate::CallError::Unanswered).
#[derive(Debug)]
#[must_use = "dropping a responder fails its call"]
pub struct Responder {
    id: RequestId,
    /// `None` once answered.
    pending: Option<((Deferred, Stamp), Arc<Mailbox>)>,
    info: CallInfo,
}

impl Responder {
    pub(crate) fn new(request: (Deferred, Stamp), mailbox: Arc<Mailbox>, info: CallInfo) -> Self {
        Self { id: RequestId(request.0.id()), pending: Some((request, mailbox)), info }
    }

    /// The request, as [`Event::Abandoned`](crate::Event::Abandoned) names it.
    pub fn id(&self) -> RequestId {
        self.id
    }

    /// Who its caller has proved to be, under TLS.
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        self.info.identity()
    }

    /// Its caller's address, headers and deadline.
    pub fn call_info(&self) -> &CallInfo {
        &self.info
    }

    /// Whether its caller still waits, as far as the endpoint has heard. If not, any work on the
    /// request is wasted.
    pub fn is_awaited(&self) -> bool {
        self.abandoned_at().is_none()
    }

    pub(crate) fn abandoned_at(&self) -> Option<Instant> {
        self.pending.as_ref()?.1.abandoned_at(self.id)
    }

    /// What lets a handler ask these things, with no responder at hand.
    pub(crate) fn scope(&self) -> Scope {
        let watch =
            self.pending.as_ref().map(|(_, mailbox)| Watch::Request(self.id, Arc::clone(mailbox)));
        Scope::new(self.info.clone(), watch)
    }

    /// Answers, and wakes the endpoint. On the polling thread,
    /// [`Context::respond`](crate::Context::respond) is cheaper.
    pub fn reply<'a>(mut self, reply: impl Into<Reply<'a>>) {
        self.post(reply.into().into_owned());
    }

    /// That of its endpoint, until it is answered.
    #[cfg(feature = "tokio")]
    pub(crate) fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        self.pending.as_ref().map(|(_, mailbox)| mailbox)
    }

    /// Takes the duty over, if it is that of the endpoint with this mailbox.
    pub(crate) fn take_if_for(&mut self, mailbox: &Arc<Mailbox>) -> Option<(Deferred, Stamp)> {
        self.pending.take_if(|(_, own)| Arc::ptr_eq(own, mailbox)).map(|(request, _)| request)
    }

    fn post(&mut self, reply: Reply<'static>) {
        if let Some((request, mailbox)) = self.pending.take() {
            mailbox.post(Mail::Answer(request, reply));
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.post(Reply::bare(Status::UNANSWERED));
    }
}
