//! A hub's streams: finding them, and keeping track of which have something to do.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use packet_codec::wire::Segment;
use rtt_clock::Instant;
use slab::Slab;

use super::stream::{Side, Stream};
use crate::hub::ids::{SessionId, StreamId};
use crate::hub::message::Buffer;
use crate::hub::settings::HubSettings;

/// What a call that the hub has made by itself is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Purpose {
    Opening,
    Credit,
    /// Any other segment, with its request's length.
    Data {
        len: usize,
        offset: u64,
    },
}

/// What the streams of one session share. It exists while there is one.
#[derive(Default)]
struct Group {
    /// Its streams, by whether this side opened them and by their numbers.
    streams: BTreeMap<(bool, u64), StreamId>,
    /// This side's calls for them, by slot.
    calls: BTreeMap<u16, (StreamId, Purpose)>,
    /// The same calls, by their stream's index and then their slot.
    slots: BTreeSet<(u32, u16)>,
    /// The peer's opening calls, by slot.
    accepted: BTreeMap<u16, StreamId>,
    /// Those that wait for a slot to send a segment in, and some that have been removed while they did.
    awaiting_slot: VecDeque<StreamId>,
    /// The bytes in their inboxes.
    unread: usize,
}

impl Group {
    fn note_call(&mut self, id: StreamId, slot: u16, purpose: Purpose) {
        self.calls.insert(slot, (id, purpose));
        self.slots.insert((id.index, slot));
    }
}

/// A stream is in `due` exactly when it `is_due`, unless it has been removed, and in `timers` exactly
/// when it has a `retry_at`.
pub(in crate::hub) struct Streams<B> {
    streams: Slab<Stream<B>>,
    groups: BTreeMap<SessionId, Group>,
    due: VecDeque<StreamId>,
    timers: BTreeSet<(Instant, StreamId)>,
    serial: u64,
    /// How many of the streams this side has opened, and how many it may.
    opened: usize,
    max_opened: usize,
    /// The bytes in all inboxes, and their bound.
    unread: usize,
    max_unread: usize,
    window: u64,
}

impl<B: Buffer> Streams<B> {
    pub(in crate::hub) fn new(settings: &HubSettings) -> Self {
        Self {
            streams: Slab::new(),
            groups: BTreeMap::new(),
            due: VecDeque::new(),
            timers: BTreeSet::new(),
            serial: 0,
            opened: 0,
            max_opened: settings.max_deferred,
            unread: 0,
            // The least budget that is allowed must hold the span of the longest message.
            max_unread: settings.request_budget + 2 * Segment::span(0) as usize,
            window: settings.stream_window as u64,
        }
    }

    pub(in crate::hub) fn len(&self) -> usize {
        self.streams.len()
    }

    pub(in crate::hub) fn unread(&self) -> usize {
        self.unread
    }

    pub(in crate::hub) fn window(&self) -> u64 {
        self.window
    }

    pub(in crate::hub) fn may_open(&self) -> bool {
        self.opened < self.max_opened
    }

    /// The number that this side's next stream will have.
    pub(in crate::hub) fn next_number(&self) -> u64 {
        self.serial
    }

    /// Adds the stream that the call in a slot holds open. Its number must be new to the session.
    pub(in crate::hub) fn insert(
        &mut self,
        (session, slot): (SessionId, u16),
        (number, method): (u64, u16),
        side: Side<B>,
    ) -> StreamId {
        let id = StreamId { session, index: self.streams.vacant_key() as u32, serial: self.serial };
        let (stream, group) =
            (Stream::new(id, number, method, side), self.groups.entry(session).or_default());
        group.streams.insert((stream.is_opener(), number), id);
        if stream.is_opener() {
            group.note_call(id, slot, Purpose::Opening);
            self.opened += 1;
        } else {
            group.accepted.insert(slot, id);
        }
        self.streams.insert(stream);
        self.serial += 1;
        id
    }

    /// Takes out a stream that has no call left.
    pub(in crate::hub) fn remove(&mut self, id: StreamId) -> Stream<B> {
        let stream = self.streams.remove(id.index as usize);
        self.release_unread(id.session, stream.inbox.held());
        self.timers.remove(&(stream.retry_at, id));
        self.opened -= usize::from(stream.is_opener());
        let group = self.groups.get_mut(&id.session).expect("it has had this stream");
        group.streams.remove(&(stream.is_opener(), stream.number));
        // A sweep for each stream would keep the hub from the network when thousands end at once.
        if group.awaiting_slot.len() > 2 * group.streams.len() {
            let exists =
                |id: StreamId| self.streams.get(id.index as usize).map(|s| s.id) == Some(id);
            group.awaiting_slot.retain(|&id| exists(id));
        }
        if group.streams.is_empty() {
            self.groups.remove(&id.session);
        }
        if self.streams.is_empty() && self.streams.capacity() > 16 {
            (self.streams, self.due) = Default::default();
        }
        stream
    }

    #[inline]
    pub(in crate::hub) fn get_mut(&mut self, id: StreamId) -> Option<&mut Stream<B>> {
        self.streams.get_mut(id.index as usize).filter(|stream| stream.id.serial == id.serial)
    }

    /// The stream with this number, which this side or else the peer has opened.
    pub(in crate::hub) fn find(&self, session: SessionId, key: (bool, u64)) -> Option<StreamId> {
        self.groups.get(&session)?.streams.get(&key).copied()
    }

    /// How many of a session's served slots hold a stream open.
    pub(in crate::hub) fn accepted_len(&self, session: SessionId) -> usize {
        self.groups.get(&session).map_or(0, |group| group.accepted.len())
    }

    /// Those of one session, or else all.
    pub(in crate::hub) fn ids(&self, session: Option<SessionId>) -> Vec<StreamId> {
        let Some(session) = session else {
            return self.streams.iter().map(|(_, stream)| stream.id).collect();
        };
        let group = self.groups.get(&session).into_iter();
        group.flat_map(|group| group.streams.values().copied()).collect()
    }

    fn group(&mut self, session: SessionId) -> &mut Group {
        self.groups.get_mut(&session).expect("a session has a group while it has a stream")
    }

    pub(in crate::hub) fn note_call(&mut self, id: StreamId, slot: u16, purpose: Purpose) {
        self.group(id.session).note_call(id, slot, purpose);
    }

    /// The slots of this side's calls for a stream.
    pub(in crate::hub) fn calls_of(&self, id: StreamId) -> Vec<u16> {
        let group = self.groups.get(&id.session).into_iter();
        let calls = group.flat_map(|group| group.slots.range((id.index, 0)..=(id.index, u16::MAX)));
        calls.map(|&(_, slot)| slot).collect()
    }

    /// One of those calls has ended.
    pub(in crate::hub) fn end_call(
        &mut self,
        session: SessionId,
        slot: u16,
    ) -> (StreamId, Purpose) {
        let group = self.group(session);
        let (id, purpose) = group.calls.remove(&slot).expect("each call for a stream is noted");
        group.slots.remove(&(id.index, slot));
        (id, purpose)
    }

    /// The peer's call in a slot is over. Gives the stream that it held open, if any.
    pub(in crate::hub) fn end_accepted(
        &mut self,
        session: SessionId,
        slot: u16,
    ) -> Option<StreamId> {
        self.groups.get_mut(&session)?.accepted.remove(&slot)
    }

    /// Counts bytes that are to wait in an inbox, if there is room: as with the budgets, only if as
    /// much stays free as the session then holds.
    pub(in crate::hub) fn take_unread(&mut self, session: SessionId, bytes: usize) -> bool {
        let free = self.max_unread.saturating_sub(self.unread);
        let group = self.group(session);
        let has_room = bytes == 0 || group.unread + 2 * bytes <= free;
        if has_room {
            group.unread += bytes;
            self.unread += bytes;
        }
        has_room
    }

    pub(in crate::hub) fn release_unread(&mut self, session: SessionId, bytes: usize) {
        self.group(session).unread -= bytes;
        self.unread -= bytes;
    }

    /// Has a stream visited before the hub next sends.
    #[inline]
    pub(in crate::hub) fn mark_due(&mut self, id: StreamId) {
        if self.get_mut(id).is_some_and(|stream| !core::mem::replace(&mut stream.is_due, true)) {
            self.due.push_back(id);
        }
    }

    pub(in crate::hub) fn due_len(&self) -> usize {
        self.due.len()
    }

    pub(in crate::hub) fn pop_due(&mut self) -> Option<StreamId> {
        loop {
            let id = self.due.pop_front()?;
            if let Some(stream) = self.get_mut(id) {
                stream.is_due = false;
                return Some(id);
            }
        }
    }

    /// Has a stream visited once a segment of its session has been answered.
    pub(in crate::hub) fn await_slot(&mut self, id: StreamId) {
        if !core::mem::replace(&mut self[id].awaits_slot, true) {
            self.group(id.session).awaiting_slot.push_back(id);
        }
    }

    /// A slot for a segment has come free. Gives the stream that has waited longest for one.
    pub(in crate::hub) fn next_awaiting_slot(&mut self, session: SessionId) -> Option<StreamId> {
        loop {
            let id = self.groups.get_mut(&session)?.awaiting_slot.pop_front()?;
            if let Some(stream) = self.get_mut(id) {
                stream.awaits_slot = false;
                return Some(id);
            }
        }
    }

    /// Keeps a stream's segments back for a pause.
    pub(in crate::hub) fn back_off(&mut self, id: StreamId, now: Instant) {
        self[id].is_backing_off = true;
        self.visit_later(id, now);
    }

    /// Has a stream visited after a pause.
    pub(in crate::hub) fn visit_later(&mut self, id: StreamId, now: Instant) {
        let stream = &mut self[id];
        if stream.retry_at == Instant::MAX {
            let at = now + stream.next_pause();
            stream.retry_at = at;
            self.timers.insert((at, id));
        }
    }

    pub(in crate::hub) fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.pop_first();
            let stream = &mut self[id];
            (stream.retry_at, stream.is_backing_off) = (Instant::MAX, false);
            self.mark_due(id);
        }
    }

    /// When a stream next needs a visit.
    pub(in crate::hub) fn deadline(&self) -> Instant {
        match self.due.is_empty() {
            true => self.timers.first().map_or(Instant::MAX, |&(at, _)| at),
            false => Instant::ZERO,
        }
    }
}

/// For a stream that is known to exist: only a visit removes one, and no callback can start a visit.
impl<B> core::ops::Index<StreamId> for Streams<B> {
    type Output = Stream<B>;

    #[inline]
    fn index(&self, id: StreamId) -> &Stream<B> {
        &self.streams[id.index as usize]
    }
}

impl<B> core::ops::IndexMut<StreamId> for Streams<B> {
    #[inline]
    fn index_mut(&mut self, id: StreamId) -> &mut Stream<B> {
        &mut self.streams[id.index as usize]
    }
}
