//! Who each protected session's peer has proved to be.

use alloc::sync::Arc;

use super::Sessions;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::protection::Identity;

impl<H: Host> Sessions<H> {
    /// The peer of a session under TLS, from the end of its handshake until the session has ended.
    #[inline]
    pub fn identity(&self, session: SessionId) -> Option<&Arc<Identity>> {
        let identity = self.identities.get(session.index as usize)?.as_ref()?;
        self.table.get(session).map(|_| identity)
    }

    pub(in crate::hub) fn set_identity(
        &mut self,
        session: SessionId,
        identity: Option<Arc<Identity>>,
    ) {
        let index = session.index as usize;
        if identity.is_some() && index >= self.identities.len() {
            self.identities.resize(index + 1, None);
        }
        if let Some(place) = self.identities.get_mut(index) {
            *place = identity;
        }
    }
}
