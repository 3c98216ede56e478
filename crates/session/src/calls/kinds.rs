//! The kinds of request that both sides of a session take.

use packet_codec::wire::{Features, RequestKind};

use super::{CallRefusal, Calls};
use crate::settings::Settings;
use crate::storage::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kinds {
    /// The handshake has yet to tell, and no request leaves until it has.
    Unknown,
    Plain,
    /// Besides, requests with headers, and checks.
    Headers,
    /// Besides those, streams.
    Streams,
}

impl Kinds {
    pub(super) fn shared(settings: &Settings, peer: Features) -> Self {
        match [Features::HEADERS, Features::STREAMS].map(|feature| settings.shares(feature, peer)) {
            [false, _] => Self::Plain,
            [true, false] => Self::Headers,
            [true, true] => Self::Streams,
        }
    }
}

impl<S: Store, D: Default> Calls<S, D> {
    /// Whether the session takes such requests, as far as is known. A peer of the first release
    /// ignores a request's kind, and would run any as a plain one.
    pub(crate) fn check_kind(&self, kind: RequestKind) -> Result<(), CallRefusal> {
        let is_taken = match kind {
            _ if self.kinds == Kinds::Unknown => true,
            RequestKind::PLAIN => true,
            RequestKind::HEADERS | RequestKind::CHECK => self.kinds != Kinds::Plain,
            RequestKind::STREAM | RequestKind::SEGMENT => self.has_streams(),
            _ => false,
        };
        if is_taken { Ok(()) } else { Err(CallRefusal::Unsupported) }
    }

    pub(crate) fn has_streams(&self) -> bool {
        self.kinds == Kinds::Streams
    }

    /// Counts so many more segments, or fewer. They do not count against the host's limit.
    pub(super) fn count_segments(&mut self, change: i16) {
        self.segments = self.segments.strict_add_signed(change);
        self.sides.caller.allow(self.slot_limit.saturating_add(self.segments));
    }

    /// Whether closing keeps such a request out. Segments go on, as open streams may finish.
    pub(crate) fn is_closed_to(&self, kind: RequestKind) -> bool {
        self.draining && !(kind == RequestKind::SEGMENT && self.has_streams())
    }
}

#[cfg(feature = "alloc")]
impl<S: Store, D: Default> Calls<S, D> {
    /// Whether a segment could take a slot: `NoSlot` if not until another has ended, and `NoRoom`
    /// if the host's calls have taken all that a slot's number can name.
    pub(crate) fn check_segment(&self) -> Result<(), CallRefusal> {
        if self.segments == super::SEGMENT_SLOTS {
            return Err(CallRefusal::NoSlot);
        }
        if self.sides.caller.has_slot() { Ok(()) } else { Err(CallRefusal::NoRoom) }
    }

    /// Starts a segment's call, which has been [checked](Self::check_segment).
    pub(crate) fn call_segment(&mut self, code: u16, len: usize) -> (u16, u64, &mut D) {
        self.count_segments(1);
        self.start(RequestKind::SEGMENT.label(code), len)
    }

    /// Has the next calls take the lowest slots, which the peer is the likeliest to have room for.
    pub(crate) fn prefer_low_slots(&mut self) {
        self.sides.caller.sort_free_slots();
    }

    /// Makes sure that there is a slot for the peer's segments, beside the `held` ones that its
    /// streams take. `may_add` is asked for a new one's index. Says whether there is.
    pub(crate) fn keep_slot_for_segments(
        &mut self,
        held: usize,
        may_add: impl FnOnce(u16) -> bool,
    ) -> bool {
        usize::from(self.sides.callee.slots().len()) > held || self.sides.callee.add_slot(may_add)
    }

    /// The call in a slot as the wire names it, if it is at its callee and a stream could answer it.
    pub(crate) fn streamable(&self, id: super::SlotId) -> Option<packet_codec::wire::CallRef> {
        let slot = self.slot(id).filter(|slot| slot.is_open() && self.has_streams())?;
        let number = slot.number() as u32;
        let is_at_callee = id.role == super::Role::Callee || slot.awaits_reply(number);
        is_at_callee.then_some(packet_codec::wire::CallRef { slot: id.index, number })
    }

    /// A segment's slot has been freed.
    pub(crate) fn end_segment(&mut self) {
        self.count_segments(-1);
    }
}
