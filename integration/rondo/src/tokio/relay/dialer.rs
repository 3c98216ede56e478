//! The sessions that lines have opened, and the checks that are under way on them.

use std::net::SocketAddr;

use hashbrown::HashMap;
use rondo_session::CallRefusal;
use slab::Slab;

use crate::host::Tag;
use crate::tokio::line::LineId;
use crate::{ConnectError, Context, SessionId};

/// The lowest tag of a line's call. Those below are the app's.
pub(super) const FIRST_TAG: u64 = 3 << 62;
/// Above those of all tickets.
pub(super) const FIRST_CHECK_TAG: u64 = FIRST_TAG + (1 << 32);

#[derive(Default)]
pub(super) struct Sessions {
    lines: HashMap<SessionId, LineId>,
    checks: Slab<(LineId, SessionId)>,
}

impl Sessions {
    pub(super) fn line_of(&self, session: SessionId) -> Option<LineId> {
        self.lines.get(&session).copied()
    }

    pub(super) fn forget(&mut self, session: SessionId) -> Option<LineId> {
        self.lines.remove(&session)
    }

    pub(super) fn end_check(&mut self, tag: u64) -> Option<(LineId, SessionId)> {
        self.checks.try_remove(usize::try_from(tag - FIRST_CHECK_TAG).ok()?)
    }
}

/// The endpoint, as one line's route uses it.
pub(super) struct Dialer<'a> {
    pub(super) cx: &'a mut Context,
    sessions: &'a mut Sessions,
    line: LineId,
}

impl<'a> Dialer<'a> {
    #[inline]
    pub(super) fn new(cx: &'a mut Context, sessions: &'a mut Sessions, line: LineId) -> Self {
        Self { cx, sessions, line }
    }

    /// As [`Context::reconnect`]. The line is told of a new session's events.
    #[inline]
    pub(super) fn reconnect(
        &mut self,
        peer: SocketAddr,
        last: Option<SessionId>,
    ) -> Result<SessionId, ConnectError> {
        let session = self.cx.reconnect(peer, last)?;
        if Some(session) != last {
            self.sessions.lines.insert(session, self.line);
        }
        Ok(session)
    }

    /// Asks whether the peer still takes calls on a session. The line is told the answer.
    pub(super) fn check(&mut self, session: SessionId) -> Result<(), CallRefusal> {
        let entry = self.sessions.checks.vacant_entry();
        self.cx.0.check(
            session.0,
            Tag { user: FIRST_CHECK_TAG + entry.key() as u64, ..Tag::default() },
        )?;
        entry.insert((self.line, session));
        Ok(())
    }
}
