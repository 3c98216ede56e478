//! The hub's sessions, found by handle or by token.

use core::ops::{Index, IndexMut};

use packet_codec::wire::Token;

use super::host::{Host, ListOf, MapOf, Owned, QueueOf};
use super::ids::SessionId;
use super::member::Member;
use super::storage::{Map, Queue};
use crate::storage::Table;

/// About as many sessions as a core's own caches hold beside their messages.
const CACHED_SESSIONS: usize = 256;

struct Place<H: Host> {
    generation: u32,
    member: Option<Owned<H, Member<H>>>,
}

impl<H: Host> Default for Place<H> {
    fn default() -> Self {
        Self { generation: 1, member: None }
    }
}

/// `tokens` maps the receive token of each session to it, and `free` lists the empty places.
pub(super) struct SessionTable<H: Host> {
    places: ListOf<H, Place<H>>,
    free: QueueOf<H, u32>,
    tokens: MapOf<H, Token, SessionId>,
    /// The session that was last found by its token, as a burst mostly belongs to one.
    recent: Option<(Token, SessionId)>,
    /// The session that was last prefetched for a call.
    warmed: SessionId,
}

impl<H: Host> SessionTable<H> {
    pub(super) fn new() -> Self {
        let (places, free, tokens) = Default::default();
        Self { places, free, tokens, recent: None, warmed: SessionId::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// Files a new session under its token. The storage must have room.
    pub(super) fn insert(&mut self, make: impl FnOnce(SessionId) -> Member<H>) -> SessionId {
        let index = self.free.pop_front().unwrap_or_else(|| {
            let len = self.places.len();
            self.places.set_len(len + 1);
            len as u32
        });
        let place = &mut self.places[index as usize];
        let id = SessionId { index, generation: place.generation };
        let member = place.member.insert(make(id).into());
        self.tokens.insert(member.connection.receive_token(), id);
        id
    }

    /// Drops a live session.
    pub(super) fn remove(&mut self, id: SessionId) {
        self.tokens.remove(&self[id].connection.receive_token());
        let place = &mut self.places[id.index as usize];
        (place.member, place.generation) = (None, place.generation.checked_add(1).unwrap_or(1));
        self.free.push_front(id.index);
        self.recent = None;
    }

    /// Files a session under its new token, which must be no other's.
    pub(super) fn change_token(&mut self, id: SessionId, old: Token) {
        self.recent = None;
        self.tokens.remove(&old);
        self.tokens.insert(self[id].connection.receive_token(), id);
    }

    #[inline(always)]
    pub(super) fn find(&mut self, token: Token) -> Option<SessionId> {
        if let Some((recent, id)) = self.recent
            && recent == token
        {
            return Some(id);
        }
        let id = *self.tokens.get(&token)?;
        self.recent = Some((token, id));
        if self.places.len() > CACHED_SESSIONS {
            self.prefetch(id);
        }
        Some(id)
    }

    /// Fetches a session that is about to be called on, where there are too many to stay in the
    /// cache. Its fields would otherwise miss one after another.
    #[inline(always)]
    pub(super) fn warm(&mut self, id: SessionId) {
        if self.places.len() > CACHED_SESSIONS && core::mem::replace(&mut self.warmed, id) != id {
            self.prefetch(id);
        }
    }

    #[inline(never)]
    fn prefetch(&self, id: SessionId) {
        if let Some(member) = self.get(id) {
            H::prefetch(member);
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, id: SessionId) -> Option<&Member<H>> {
        let place = self.places.get(id.index as usize)?;
        place.member.as_deref().filter(|_| place.generation == id.generation)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Member<H>> {
        let place = self.places.get_mut(id.index as usize)?;
        place.member.as_deref_mut().filter(|_| place.generation == id.generation)
    }

    /// The session in the first place from `*cursor` on that has one. It moves the cursor past that
    /// place, so a loop can visit every session with no borrow held.
    pub(super) fn next_from(&self, cursor: &mut u32) -> Option<SessionId> {
        loop {
            let (index, place) = (*cursor, self.places.get(*cursor as usize)?);
            *cursor += 1;
            if place.member.is_some() {
                return Some(SessionId { index, generation: place.generation });
            }
        }
    }
}

/// For a session that is known to be live: no callback can remove one.
impl<H: Host> Index<SessionId> for SessionTable<H> {
    type Output = Member<H>;

    #[inline(always)]
    fn index(&self, id: SessionId) -> &Member<H> {
        self.places[id.index as usize].member.as_deref().expect("a live session")
    }
}

impl<H: Host> IndexMut<SessionId> for SessionTable<H> {
    #[inline(always)]
    fn index_mut(&mut self, id: SessionId) -> &mut Member<H> {
        self.places[id.index as usize].member.as_deref_mut().expect("a live session")
    }
}
