//! Getting a peer back. No request is ever sent on two sessions, so none can run twice.

use core::net::SocketAddr;

use rtt_clock::Nanos;

use super::Sessions;
use crate::hub::error::ConnectError;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;

impl<H: Host> Sessions<H> {
    /// The session on which to call `peer`: `last` if that is with `peer` and takes calls, and else
    /// a new one.
    ///
    /// Keep what this gives, and pass it as `last` before the next call. It may be used in the
    /// completion of a call that failed because its session ended, to try that call again.
    ///
    /// # Errors
    /// If a new session is needed, and the hub is full or shutting down.
    #[inline]
    pub fn reconnect(
        &mut self,
        mut peer: SocketAddr,
        last: Option<SessionId>,
    ) -> Result<SessionId, ConnectError> {
        peer.set_ip(peer.ip().to_canonical());
        let takes_calls = |&id: &SessionId| {
            self.table.get(id).is_some_and(|member| {
                member.peer == peer && !member.connection.calls().is_draining()
            })
        };
        last.filter(takes_calls).map_or_else(|| self.connect(peer), Ok)
    }

    /// Shakes hands again under the same handle, if the peer may have given a session up while this
    /// host stood still for `pause`, and holds none of its calls. Says whether it did, and so
    /// whether the session needs a fresh controller.
    pub(in crate::hub) fn reconnect_after(&mut self, id: SessionId, pause: Nanos) -> bool {
        if !self.table[id].connection.should_reconnect(pause) {
            return false;
        }
        // No request is open, so there is no event for a handler.
        self.forget_served(id, &mut ());
        let member = &mut self.table[id];
        self.host.log(member.peer, Notice::Reconnecting);
        let old = member.connection.receive_token();
        member.connection.reconnect(&self.settings, self.cookies.nonce(), self.now);
        self.ready.join(id, &mut member.queued);
        self.table.change_token(id, old);
        true
    }
}
