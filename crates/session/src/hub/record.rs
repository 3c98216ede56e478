//! The hub's part of a call's record: the message, and who must hear when the call ends.

use core::cell::RefCell;
use core::ops::Range;

use carousel_wheel::TimerHandle;
use packet_codec::wire::RequestKind;
use rtt_clock::{Instant, Nanos};

use super::budget::{Budgets, Charge, Pool, Share};
use super::host::Host;
use super::ledger::Ledger;
use super::message::Buffer;
use super::timers::Timers;
use super::triage::Waiting;
use crate::calls::{SHORT, SlotId, Source};

/// The longest message that lies in the record itself, outside any budget.
pub(super) const INLINE: usize = 90;

/// A record is clear when it has no watcher and holds no buffer, as it must when its slot is free.
// The order is fixed so that what a small call touches lies together, at the front.
#[repr(C)]
pub(super) struct Record<H: Host> {
    tag: H::Tag,
    /// Tells the calls that have used the slot apart, so that a stale handle matches nothing.
    serial: u64,
    watcher: Watcher,
    method: u16,
    /// Caller only: the call is a stream's, and its end is the hub's business. Such a record has a
    /// watcher, and so is never taken for clear.
    is_for_stream: bool,
    payload: Payload<H::Buffer>,
}

/// What refers to a call from outside its record, and must be told when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Watcher {
    #[default]
    None,
    /// Caller only: the timer of its deadline.
    Deadline(TimerHandle),
    /// Caller only: the timer that is about to cancel it.
    Cancellation(TimerHandle),
    /// Callee only: the host, which has deferred the request.
    Responder,
    /// Callee only: the hub, which holds the deadline of a request that is still arriving.
    Arriving(Stay),
    /// Callee only: the hub, in whose run queue the request waits for its handler.
    /// It is not in turn if it has taken over the place of a cancelled one.
    RunQueue { stay: Stay, is_in_turn: bool, kind: RequestKind },
    /// Caller only: a stream, which has no deadline.
    #[cfg(feature = "alloc")]
    Stream,
}

/// When a request came and how long its caller waits, in microseconds so that a record holds both.
/// It must be read within an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stay {
    since: u32,
    allowed: u32,
}

impl Stay {
    pub(super) fn new(now: Instant, deadline: Instant) -> Self {
        Self { since: (now.as_nanos() / 1000) as u32, allowed: to_micros(deadline - now) }
    }

    fn since(self, now: Instant) -> Instant {
        now - Nanos::from_micros(((now.as_nanos() / 1000) as u32).wrapping_sub(self.since).into())
    }

    pub(super) fn waiting(self, method: u16, now: Instant) -> Waiting {
        Waiting { method, since: self.since(now), deadline: self.deadline(now) }
    }

    pub(super) fn deadline(self, now: Instant) -> Instant {
        deadline_after(self.since(now), self.allowed)
    }
}

/// A time as a `DEADLINE` states it: rounded up, and `u32::MAX` for any that is too long.
fn to_micros(span: Nanos) -> u32 {
    u32::try_from(span.as_nanos().div_ceil(1000)).unwrap_or(u32::MAX)
}

/// The reverse. `Instant::MAX` is no deadline.
pub(super) fn deadline_after(start: Instant, micros: u32) -> Instant {
    if micros == u32::MAX { Instant::MAX } else { start + Nanos::from_micros(micros.into()) }
}

enum Payload<B> {
    /// The slot knows the length.
    Inline([u8; INLINE]),
    Held(Charge, B),
}

impl<H: Host> Default for Record<H> {
    fn default() -> Self {
        let (watcher, payload) = (Watcher::None, Payload::Inline([0; INLINE]));
        Self {
            tag: H::Tag::default(),
            serial: 0,
            watcher,
            method: 0,
            is_for_stream: false,
            payload,
        }
    }
}

impl<H: Host> Record<H> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn begin_call(&mut self, tag: H::Tag, serial: u64, method: u16) {
        (self.tag, self.serial, self.method) = (tag, serial, method);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn tag(&self) -> H::Tag {
        self.tag
    }

    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    pub(super) fn method(&self) -> u16 {
        self.method
    }

    pub(super) fn watcher(&self) -> Watcher {
        self.watcher
    }

    /// Gives the watcher that it had.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn set_watcher(&mut self, watcher: Watcher) -> Watcher {
        core::mem::replace(&mut self.watcher, watcher)
    }

    /// Marks the request as deferred. Gives the bytes that it is charged, which pass to the host.
    pub(super) fn defer(&mut self, serial: u64) -> u32 {
        (self.serial, self.watcher) = (serial, Watcher::Responder);
        match &mut self.payload {
            Payload::Held(charge, _) => charge.take_bytes(),
            Payload::Inline(_) => 0,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_clear(&self) -> bool {
        matches!(self.watcher, Watcher::None) && matches!(self.payload, Payload::Inline(_))
    }

    /// Holds a message of up to [`INLINE`] bytes. The record must hold no buffer.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn copy_in(&mut self, bytes: &[u8]) {
        let (Payload::Inline(inline), len) = (&mut self.payload, bytes.len()) else {
            unreachable!("a buffer is released before its record is reused");
        };
        // Two overlapping moves beat a call of `memcpy`.
        if (16..=32).contains(&len) {
            inline[..16].copy_from_slice(&bytes[..16]);
            inline[len - 16..len].copy_from_slice(&bytes[len - 16..]);
        } else {
            inline[..len].copy_from_slice(bytes);
        }
    }

    /// Holds a buffer to send, and charges it. The record must hold no other.
    pub(super) fn hold(
        &mut self,
        buffer: H::Buffer,
        pool: Pool,
        budgets: &mut Budgets<impl Ledger>,
        share: &mut Share,
    ) {
        self.payload = Payload::Held(budgets.charge(pool, share, &buffer), buffer);
    }

    /// The same for a buffer to receive into. That will be [taken](Self::take_buffer) while it is
    /// still charged, so it is never counted as shared memory.
    pub(super) fn expect(
        &mut self,
        buffer: H::Buffer,
        pool: Pool,
        budgets: &mut Budgets<impl Ledger>,
        share: &mut Share,
    ) {
        let charge = budgets.charge_bytes(pool, share, buffer.as_ref().len());
        self.payload = Payload::Held(charge, buffer);
    }

    /// Keeps a request's method, for a handler that will run later.
    pub(super) fn begin_waiting(
        &mut self,
        (kind, method): (RequestKind, u16),
        stay: Stay,
        is_in_turn: bool,
    ) {
        (self.method, self.watcher) = (method, Watcher::RunQueue { stay, is_in_turn, kind });
    }

    /// Puts back the buffer that was [taken](Self::take_buffer).
    pub(super) fn restore_buffer(&mut self, taken: H::Buffer) {
        if let Payload::Held(_, buffer) = &mut self.payload {
            *buffer = taken;
        }
    }

    /// The bytes in the record itself, unless it holds a buffer.
    pub(super) fn inline(&self) -> Option<[u8; INLINE]> {
        match self.payload {
            Payload::Inline(bytes) => Some(bytes),
            Payload::Held(..) => None,
        }
    }

    /// Stores a fragment in the buffer that the record holds for its message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn store(&mut self, offset: usize, bytes: &[u8]) {
        if let Payload::Held(_, buffer) = &mut self.payload {
            buffer.write(offset, bytes);
        }
    }

    /// Takes the message that has arrived. Its bytes stay charged until they are released.
    pub(super) fn take_buffer(&mut self) -> H::Buffer {
        match &mut self.payload {
            Payload::Held(_, buffer) => core::mem::take(buffer),
            Payload::Inline(_) => H::Buffer::default(),
        }
    }

    /// Drops the buffer, if there is one, and refunds its charge.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn release(&mut self, budgets: &mut Budgets<impl Ledger>, share: &mut Share) {
        if matches!(self.payload, Payload::Held(..)) {
            self.release_buffer(budgets, share);
        }
    }

    #[inline(never)]
    fn release_buffer(&mut self, budgets: &mut Budgets<impl Ledger>, share: &mut Share) {
        if let Payload::Held(charge, buffer) = &self.payload {
            budgets.refund(charge, share, buffer);
        }
        self.payload = Payload::Inline([0; INLINE]);
    }
}

#[cfg(feature = "alloc")]
impl<H: Host> Record<H> {
    /// Marks a call as the hub's own. It keeps any timer that it has.
    pub(super) fn set_for_stream(&mut self) {
        self.is_for_stream = true;
        if self.watcher == Watcher::None {
            self.watcher = Watcher::Stream;
        }
    }

    pub(super) fn is_for_stream(&self) -> bool {
        self.is_for_stream
    }

    /// Ends that, and gives the call's request back, unless a reply has taken its place.
    pub(super) fn end_for_stream(
        &mut self,
        budgets: &mut Budgets<impl Ledger>,
        share: &mut Share,
    ) -> Option<H::Buffer> {
        self.is_for_stream = false;
        match core::mem::replace(&mut self.payload, Payload::Inline([0; INLINE])) {
            Payload::Held(charge, buffer) => {
                budgets.refund(&charge, share, &buffer);
                (charge.pool() == Pool::RequestsOut).then_some(buffer)
            }
            Payload::Inline(_) => None,
        }
    }
}

/// Finds each outgoing message in its own record, and each deadline in its call's timer.
pub(super) struct InRecord<'t, H: Host> {
    /// The wheel lends its entries only mutably.
    timers: RefCell<&'t mut Timers<H>>,
    now: Instant,
}

impl<'t, H: Host> InRecord<'t, H> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn new(timers: &'t mut Timers<H>, now: Instant) -> Self {
        Self { timers: RefCell::new(timers), now }
    }
}

impl<H: Host> Source<Record<H>> for InRecord<'_, H> {
    #[inline(never)]
    fn micros_left(&self, record: &Record<H>) -> u32 {
        match record.watcher {
            Watcher::Deadline(timer) => {
                to_micros(self.timers.borrow_mut().time_left(timer, self.now))
            }
            _ => u32::MAX,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn whole<'a>(&'a self, _: SlotId, record: &'a Record<H>, len: usize) -> &'a [u8] {
        match &record.payload {
            Payload::Inline(inline) => &inline[..len],
            Payload::Held(_, buffer) => &buffer.as_ref()[..len],
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block<'a>(&self, record: &'a Record<H>) -> Option<&'a [u8; SHORT]> {
        let Payload::Inline(inline) = &record.payload else { return None };
        inline.first_chunk()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn range<'a>(&'a self, _: SlotId, record: &'a Record<H>, range: Range<usize>) -> &'a [u8] {
        match &record.payload {
            Payload::Inline(inline) => &inline[range],
            Payload::Held(_, buffer) => buffer.read(range),
        }
    }
}
