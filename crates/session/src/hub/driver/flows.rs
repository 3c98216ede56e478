//! The half of each session that moves packets, found by the session's handle or by its token.
//!
//! Only the hub drives it. The other half, the calls, lies in [`Sessions`](crate::hub::Sessions) at
//! the same index. That type, and with it every handler, is then the same whatever the controller
//! and the device.

use core::ops::{Index, IndexMut};

use packet_codec::wire::Token;
use rtt_clock::Instant;

use crate::connection::Connection;
use crate::hub::closing::CloseTurn;
use crate::hub::credit::Activity;
use crate::hub::host::{Host, MapOf, StoreOf};
use crate::hub::ids::SessionId;
use crate::hub::ranked::Key;
use crate::hub::slab::Slab;
use crate::hub::storage::Map;
use crate::hub::timers::Alarm;

/// A connection, and what the hub keeps beside it. No invariant joins the parts.
pub(super) struct Flow<H: Host, C, R> {
    pub(super) connection: Connection<StoreOf<H>, C>,
    pub(super) route: R,
    pub(super) alarm: Alarm,
    pub(super) activity: Activity,
    pub(super) origin: Origin,
    /// Its peer's claim on the hub's link, and its own place among the sessions that wait to send.
    pub(super) claim: Option<Key>,
    pub(super) place: Option<Key>,
    pub(super) close_turn: CloseTurn,
}

/// Which side began a session.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// This one, and the host has yet to hear that the session is open.
    Connecting,
    /// This one.
    Connected,
    /// The peer, which showed a cookie that was made at `issued`.
    Accepted { issued: Instant },
}

/// A session has a flow from its first turn, or from being accepted, until it is removed. `tokens`
/// maps the receive token of each flow to its session.
pub(super) struct Flows<H: Host, C, R> {
    slab: Slab<H, Option<Flow<H, C, R>>>,
    tokens: MapOf<H, Token, SessionId>,
    /// The session that was last found by its token, as a burst mostly belongs to one.
    recent: Option<(Token, SessionId)>,
}

impl<H: Host, C, R> Flows<H, C, R> {
    pub(super) fn new() -> Self {
        Self { slab: Slab::default(), tokens: Default::default(), recent: None }
    }

    pub(super) fn insert(
        &mut self,
        id: SessionId,
        connection: Connection<StoreOf<H>, C>,
        route: R,
        origin: Origin,
    ) {
        self.tokens.insert(connection.receive_token(), id);
        let (alarm, (activity, claim, place, close_turn)) = (Alarm::OFF, Default::default());
        self.slab.insert(
            id.index,
            Some(Flow { connection, route, alarm, activity, origin, claim, place, close_turn }),
        );
    }

    pub(super) fn remove(&mut self, id: SessionId) {
        self.tokens.remove(&self[id].connection.receive_token());
        self.slab.remove(id.index);
        self.recent = None;
    }

    /// Files a flow under its new token, which must be no other's.
    pub(super) fn change_token(&mut self, id: SessionId, old: Token) {
        self.recent = None;
        self.tokens.remove(&old);
        self.tokens.insert(self[id].connection.receive_token(), id);
    }

    /// `on_change` is told of the session unless it is the one that was found last.
    #[inline(always)]
    pub(super) fn find_with(
        &mut self,
        token: Token,
        on_change: impl FnOnce(&Self, SessionId),
    ) -> Option<SessionId> {
        if let Some((recent, id)) = self.recent
            && recent == token
        {
            return Some(id);
        }
        let id = self.find(token)?;
        self.recent = Some((token, id));
        on_change(self, id);
        Some(id)
    }

    #[inline(always)]
    pub(super) fn find(&self, token: Token) -> Option<SessionId> {
        self.tokens.get(&token).copied()
    }

    #[inline(never)]
    pub(super) fn prefetch(&self, id: SessionId) {
        H::prefetch(&self[id]);
    }

    /// The flow of a live session, unless that still awaits its first turn.
    #[inline(always)]
    pub(super) fn get(&self, id: SessionId) -> Option<&Flow<H, C, R>> {
        self.slab.get(id.index as usize)?.as_ref()
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Flow<H, C, R>> {
        self.slab.get_mut(id.index as usize)?.as_mut()
    }
}

/// For a session that is known to have a flow.
impl<H: Host, C, R> Index<SessionId> for Flows<H, C, R> {
    type Output = Flow<H, C, R>;

    #[inline(always)]
    fn index(&self, id: SessionId) -> &Flow<H, C, R> {
        self.get(id).expect("a session with a flow")
    }
}

impl<H: Host, C, R> IndexMut<SessionId> for Flows<H, C, R> {
    #[inline(always)]
    fn index_mut(&mut self, id: SessionId) -> &mut Flow<H, C, R> {
        self.get_mut(id).expect("a session with a flow")
    }
}
