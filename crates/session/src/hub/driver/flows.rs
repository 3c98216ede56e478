//! The half of each session that moves packets, found by the session's handle or by its token.
//!
//! Only the hub drives it. The other half, the calls, lies in [`Sessions`](crate::hub::Sessions) at
//! the same index. That type, and with it every handler, is then the same whatever the controller
//! and the device.

use core::mem::offset_of;
use core::ops::{Index, IndexMut};

use packet_codec::wire::Token;

use crate::connection::Connection;
use crate::hub::closing::CloseTurn;
use crate::hub::credit::Activity;
use crate::hub::host::{Host, MapOf, StoreOf};
use crate::hub::ids::SessionId;
use crate::hub::ranked::Key;
use crate::hub::sealer::Sealer;
use crate::hub::slab::{Place, Slab};
use crate::hub::storage::Map;
use crate::hub::timers::Alarm;

/// A connection, and what the hub keeps beside it. No invariant joins the parts.
// The order is fixed so that what a bypass touches lies together.
#[repr(C)]
pub(super) struct Flow<H: Host, C, R> {
    pub(super) route: R,
    pub(super) sealer: Sealer,
    pub(super) alarm: Alarm,
    pub(super) activity: Activity,
    /// Its peer's claim on the hub's link, and its own place among the sessions that wait to send.
    pub(super) claim: Option<Key>,
    pub(super) place: Option<Key>,
    pub(super) close_turn: CloseTurn,
    pub(super) origin: Origin,
    pub(super) connection: Connection<StoreOf<H>, C>,
}

/// An `Option` would hide its tag in a cold part of the flow, and cost each use a cache miss.
#[derive(Default)]
#[repr(u8)]
enum FlowPlace<F> {
    #[default]
    Vacant,
    Taken(F),
}

impl<F> Place for FlowPlace<F> {
    fn is_vacant(&self) -> bool {
        matches!(self, Self::Vacant)
    }
}

/// Which side began a session.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// This one, and the host has yet to hear that the session is open.
    Connecting,
    /// This one.
    Connected,
    /// The peer, whose cookie is the session's token.
    Accepted,
    /// The peer, with a TLS handshake.
    #[cfg(feature = "alloc")]
    Secured,
}

/// A session has a flow from its first turn, or from being accepted, until it is removed. `tokens`
/// maps the receive token of each flow to its session.
pub(super) struct Flows<H: Host, C, R> {
    slab: Slab<H, FlowPlace<Flow<H, C, R>>>,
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
            FlowPlace::Taken(Flow {
                connection,
                route,
                sealer: Sealer::default(),
                alarm,
                activity,
                origin,
                claim,
                place,
                close_turn,
            }),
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

    /// As [`find`](Self::find), but quicker for the session that this found last.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn find_recent(&mut self, token: Token) -> Option<SessionId> {
        if let Some(id) = self.recent(token) {
            return Some(id);
        }
        let id = self.find(token)?;
        self.recent = Some((token, id));
        Some(id)
    }

    /// That session, if this is its token.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn recent(&self, token: Token) -> Option<SessionId> {
        self.recent.filter(|&(recent, _)| recent == token).map(|(_, id)| id)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn find(&self, token: Token) -> Option<SessionId> {
        self.tokens.get(&token).copied()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn prefetch(&self, id: SessionId) {
        let hot = offset_of!(Flow<H, C, R>, connection) + Connection::<StoreOf<H>, C>::HOT_BYTES;
        // The place, since telling whether it holds a flow would wait for the memory.
        if let Some(place) = self.slab.get(id.index as usize) {
            H::prefetch(place, align_of_val(place) + hot);
        }
    }

    /// The flow of a live session, unless that still awaits its first turn.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get(&self, id: SessionId) -> Option<&Flow<H, C, R>> {
        let FlowPlace::Taken(flow) = self.slab.get(id.index as usize)? else { return None };
        Some(flow)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Flow<H, C, R>> {
        let FlowPlace::Taken(flow) = self.slab.get_mut(id.index as usize)? else { return None };
        Some(flow)
    }
}

/// For a session that is known to have a flow.
impl<H: Host, C, R> Index<SessionId> for Flows<H, C, R> {
    type Output = Flow<H, C, R>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index(&self, id: SessionId) -> &Flow<H, C, R> {
        self.get(id).expect("a session with a flow")
    }
}

impl<H: Host, C, R> IndexMut<SessionId> for Flows<H, C, R> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index_mut(&mut self, id: SessionId) -> &mut Flow<H, C, R> {
        self.get_mut(id).expect("a session with a flow")
    }
}
