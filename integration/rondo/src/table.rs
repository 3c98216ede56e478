//! The endpoint's connections, found by handle or by token.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;
use packet_codec::wire::{Refusal, Token};
use rondo_session::{COOKIE_LIFETIME, Gate};
use rtt_clock::Instant;

use crate::connection::Connection;
use crate::hint;

/// About as many connections as a core's own caches hold beside their messages.
const CACHED_CONNECTIONS: usize = 256;
/// How many used cookies are remembered. Past that, the oldest and all made before it are voided.
const SPENT_COOKIES: usize = 1 << 16;

/// Names a session on its endpoint. Once the session has ended, it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId {
    pub(crate) index: u32,
    generation: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Known {
    Live(SessionId),
    /// A cookie that has been used: for a session that has ended, or for one that was refused.
    Spent(Option<Refusal>),
}

#[derive(Debug)]
struct Place {
    generation: u32,
    connection: Option<Box<Connection>>,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    places: Vec<Place>,
    free: Vec<u32>,
    tokens: HashMap<Token, Known>,
    /// The live session that was last found, as a burst mostly belongs to one.
    recent: Option<(Token, SessionId)>,
    warmed: Option<SessionId>,
    spent: VecDeque<(Token, Instant)>,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// Files a connection under its session's token.
    pub(crate) fn insert(&mut self, connection: Box<Connection>) -> SessionId {
        let index = self.free.pop().unwrap_or_else(|| {
            self.places.push(Place { generation: 0, connection: None });
            self.places.len() as u32 - 1
        });
        let place = &mut self.places[index as usize];
        let id = SessionId { index, generation: place.generation };
        self.tokens.insert(connection.session.receive_token(), Known::Live(id));
        place.connection = Some(connection);
        id
    }

    pub(crate) fn remove(&mut self, id: SessionId) -> Option<Box<Connection>> {
        let place = self
            .places
            .get_mut(id.index as usize)
            .filter(|place| place.generation == id.generation)?;
        let connection = place.connection.take()?;
        place.generation = place.generation.wrapping_add(1);
        self.free.push(id.index);
        self.recent = None;
        self.tokens.remove(&connection.session.receive_token());
        Some(connection)
    }

    /// Files a connection under its session's new token, which must not be known.
    pub(crate) fn retoken(&mut self, id: SessionId, old: Token) {
        self.recent = None;
        self.tokens.remove(&old);
        self.tokens.insert(self[id].session.receive_token(), Known::Live(id));
    }

    #[inline(always)]
    pub(crate) fn find_live(&mut self, token: Token) -> Option<SessionId> {
        if let Some((recent, id)) = self.recent
            && recent == token
        {
            return Some(id);
        }
        let Known::Live(id) = self.find(token)? else { return None };
        self.recent = Some((token, id));
        self.warm(id);
        Some(id)
    }

    #[inline]
    pub(crate) fn find(&self, token: Token) -> Option<Known> {
        self.tokens.get(&token).copied()
    }

    /// Fetches a connection that is about to be used, where there are too many to stay in the cache.
    /// Its fields would otherwise miss one after another.
    #[inline(always)]
    pub(crate) fn warm(&self, id: SessionId) {
        if self.places.len() > CACHED_CONNECTIONS {
            self.prefetch(id);
        }
    }

    /// The same for a run of calls, which are mostly on one session.
    #[inline(always)]
    pub(crate) fn warm_unless_recent(&mut self, id: SessionId) {
        if self.places.len() > CACHED_CONNECTIONS && self.warmed.replace(id) != Some(id) {
            self.prefetch(id);
        }
    }

    #[inline(never)]
    fn prefetch(&self, id: SessionId) {
        if let Some(connection) = self.get(id) {
            hint::prefetch(connection);
            connection.entries.0.iter().filter_map(|side| side.first()).for_each(hint::prefetch);
        }
    }

    /// Remembers a used cookie for as long as the gate would honour it.
    pub(crate) fn spend(
        &mut self,
        token: Token,
        issued: Instant,
        refusal: Option<Refusal>,
        gate: &mut Gate,
        now: Instant,
    ) {
        self.spent.push_back((token, issued));
        self.tokens.insert(token, Known::Spent(refusal));
        while let Some(&(token, issued)) = self.spent.front()
            && (self.spent.len() > SPENT_COOKIES || now - issued >= COOKIE_LIFETIME)
        {
            self.spent.pop_front();
            self.tokens.remove(&token);
            gate.retire(issued);
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, id: SessionId) -> Option<&Connection> {
        let place = self.places.get(id.index as usize)?;
        place.connection.as_deref().filter(|_| place.generation == id.generation)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: SessionId) -> Option<&mut Connection> {
        let place = self.places.get_mut(id.index as usize)?;
        place.connection.as_deref_mut().filter(|_| place.generation == id.generation)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SessionId, &Connection)> {
        self.places.iter().zip(0..).filter_map(|(place, index)| {
            Some((SessionId { index, generation: place.generation }, place.connection.as_deref()?))
        })
    }

    /// The sessions for which `wanted` holds.
    pub(crate) fn select(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<SessionId> {
        self.iter().filter(|(_, connection)| wanted(connection)).map(|(id, _)| id).collect()
    }
}

/// For a session that is known to be there: sessions are removed only at the end of a poll.
impl Index<SessionId> for Table {
    type Output = Connection;
    #[inline(always)]
    fn index(&self, id: SessionId) -> &Connection {
        self.places[id.index as usize].connection.as_deref().expect("a live session")
    }
}

impl IndexMut<SessionId> for Table {
    #[inline(always)]
    fn index_mut(&mut self, id: SessionId) -> &mut Connection {
        self.places[id.index as usize].connection.as_deref_mut().expect("a live session")
    }
}
