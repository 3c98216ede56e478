//! Getting a peer back. No request is ever sent on two sessions, so none can run twice.

use core::net::SocketAddr;

use super::Sessions;
use crate::hub::error::ConnectError;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;

impl<H: Host> Sessions<H> {
    /// The session on which to call `peer`: `last` if that is with `peer` and takes calls, and else
    /// a new one. A session that has followed `peer` to another address still counts.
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
            self.table
                .get(id)
                .is_some_and(|member| member.is_known_as(peer) && !member.calls.is_draining())
        };
        last.filter(takes_calls).map_or_else(|| self.connect(peer), Ok)
    }
}
