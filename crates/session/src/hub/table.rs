//! The calls of each of the hub's sessions, found by its handle.

use core::ops::{Index, IndexMut};

use super::host::Host;
use super::ids::SessionId;
use super::member::Member;
use super::slab::{Indices, Place, Slab};

/// About as many sessions as a core's own caches hold beside their messages.
const CACHED_SESSIONS: usize = 256;

/// `indices` has taken exactly the indices at which `members` holds a record.
pub(super) struct SessionTable<H: Host> {
    members: Slab<H, Member<H>>,
    indices: Indices<H>,
    /// The generation of the next session.
    generation: u32,
    /// The session that was last prefetched for a call, or read.
    warmed: SessionId,
}

impl<H: Host> SessionTable<H> {
    pub(super) fn new() -> Self {
        let (members, indices, warmed) = Default::default();
        Self { members, indices, generation: 1, warmed }
    }

    pub(super) fn len(&self) -> usize {
        self.indices.taken()
    }

    /// The storage must have room.
    pub(super) fn insert(&mut self, make: impl FnOnce(SessionId) -> Member<H>) -> SessionId {
        let id = SessionId { index: self.indices.take(), generation: self.generation };
        self.generation = self.generation % (Member::<H>::VACANT - 1) + 1;
        self.members.insert(id.index, make(id));
        id
    }

    /// Drops a live session.
    pub(super) fn remove(&mut self, id: SessionId) {
        self.members.remove(id.index);
        self.indices.give_back(id.index);
    }

    /// Whether there are too many sessions for them all to stay in the cache.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn outgrows_cache(&self) -> bool {
        self.members.len() > CACHED_SESSIONS
    }

    /// Fetches a session that is about to be called on, if it may have left the cache. Its fields
    /// would otherwise miss one after another.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn warm(&mut self, id: SessionId) {
        if self.outgrows_cache() && core::mem::replace(&mut self.warmed, id) != id {
            self.prefetch_for_call(id);
        }
    }

    /// A datagram of this session is being read, so a call from its callbacks need not fetch it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_warm(&mut self, id: SessionId) {
        self.warmed = id;
    }

    #[inline(never)]
    fn prefetch_for_call(&self, id: SessionId) {
        self.prefetch(id);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn prefetch(&self, id: SessionId) {
        if let Some(member) = self.members.get(id.index as usize) {
            H::prefetch(member, size_of_val(member));
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get(&self, id: SessionId) -> Option<&Member<H>> {
        self.members.get(id.index as usize).filter(|member| member.generation == id.generation)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Member<H>> {
        self.members.get_mut(id.index as usize).filter(|member| member.generation == id.generation)
    }

    /// The session in the first place from `*cursor` on that has one. It moves the cursor past that
    /// place, so a loop can visit every session with no borrow held.
    pub(super) fn next_from(&self, cursor: &mut u32) -> Option<SessionId> {
        while (*cursor as usize) < self.members.len() {
            let index = *cursor;
            *cursor += 1;
            let member = &self.members[index as usize];
            if !member.is_vacant() {
                return Some(SessionId { index, generation: member.generation });
            }
        }
        None
    }
}

/// For a session that is known to be live: no callback can remove one.
impl<H: Host> Index<SessionId> for SessionTable<H> {
    type Output = Member<H>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index(&self, id: SessionId) -> &Member<H> {
        debug_assert!(self.get(id).is_some());
        &self.members[id.index as usize]
    }
}

impl<H: Host> IndexMut<SessionId> for SessionTable<H> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn index_mut(&mut self, id: SessionId) -> &mut Member<H> {
        debug_assert!(self.get(id).is_some());
        &mut self.members[id.index as usize]
    }
}
