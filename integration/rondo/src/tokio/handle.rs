//! What a client and a channel have in common: a line to their node, and the options of their calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::calling::Calling;
use super::desk::{Desk, Order};
use super::line::{Line, LineId, Target};
use super::stream::Pipe;
use super::{Node, Receiver, Sender};
use crate::interest::with_current;
use crate::{CallError, Headers, Message, Method};

#[derive(Clone)]
pub(super) struct Handle {
    owner: Arc<Owner>,
    pub(super) timeout: Option<Duration>,
    pub(super) headers: Option<Arc<Headers>>,
    pub(super) inherits_deadline: bool,
    pub(super) waits_for_ready: bool,
}

/// Tells the node when a line's last clone has gone.
struct Owner {
    node: Node,
    line: Arc<Line>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.node.desk().give(Order::Release(self.line.id));
    }
}

impl Handle {
    /// `room` is how many calls the node holds for it.
    pub(super) fn new(node: Node, target: Target, room: usize) -> Self {
        let (id, room) = (LineId(node.next_serial()), room.min(Semaphore::MAX_PERMITS));
        let line =
            Arc::new(Line { id, target, room: Semaphore::new(room), outage: Default::default() });
        if !node.desk().give(Order::Open(Arc::clone(&line))) {
            line.room.close();
        }
        let owner = Arc::new(Owner { node, line });
        Self {
            owner,
            timeout: None,
            headers: None,
            inherits_deadline: true,
            waits_for_ready: false,
        }
    }

    pub(super) fn node(&self) -> &Node {
        &self.owner.node
    }

    #[inline]
    pub(super) fn desk(&self) -> &Desk {
        self.owner.node.desk()
    }

    #[inline]
    pub(super) fn line(&self) -> &Arc<Line> {
        &self.owner.line
    }

    pub(super) fn with_headers(&self, headers: Headers) -> Self {
        Self { headers: (!headers.is_empty()).then(|| Arc::new(headers)), ..self.clone() }
    }

    /// That of the handler which is running, if this handle's calls take it on.
    #[inline]
    pub(super) fn inherited_deadline(&self) -> Option<Instant> {
        with_current(|handler| handler.info.deadline()).flatten().filter(|_| self.inherits_deadline)
    }

    /// That of a call which starts now.
    #[inline]
    pub(super) fn deadline(&self, inherited: Option<Instant>) -> Option<Instant> {
        let own = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        own.into_iter().chain(inherited).min()
    }

    pub(super) async fn open_stream(
        &self,
        method: Method,
    ) -> Result<(Sender, Receiver), CallError> {
        let pipe = Pipe::new(Arc::clone(&self.desk().mailbox), true);
        let halves = (Sender::new(Arc::clone(&pipe)), Receiver::new(Arc::clone(&pipe)));
        Calling::new(self, method, Message::default()).for_stream(pipe).await.map(|_| halves)
    }

    pub(super) async fn subscribe(
        &self,
        method: Method,
        request: Message<'_>,
    ) -> Result<Receiver, CallError> {
        let (mut sender, receiver) = self.open_stream(method).await?;
        match sender.send(request).await {
            // If the handler has answered already, the receiver tells how.
            Ok(()) | Err(CallError::StreamEnded) => sender.close(),
            Err(error) => return Err(error),
        }
        Ok(receiver)
    }
}
