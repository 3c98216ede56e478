//! What a lone session tells its host about each frame.

use packet_codec::wire::Label;

#[cfg(doc)]
use super::Session;
use crate::calls::SlotId;

/// What the host is to do about a frame.
///
/// [`Request`](Self::Request), [`Announced`](Self::Announced) and [`Abandoned`](Self::Abandoned)
/// also end whatever the slot held before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<'a> {
    /// Nothing.
    Nothing,
    /// Run this request, and [`reply`](Session::reply), now or later.
    Request {
        /// The callee's slot.
        slot: u16,
        /// The method.
        method: u16,
        /// The request.
        bytes: &'a [u8],
    },
    /// Complete this call. Its slot is free again.
    Reply {
        /// The caller's slot.
        slot: u16,
        /// How the call ended.
        label: Label,
        /// The reply.
        bytes: &'a [u8],
    },
    /// A message in fragments begins. Find room and [`admit`](Session::admit) it; or else
    /// [`reply`](Session::reply) with a refusal, or [`cancel`](Session::cancel).
    Announced {
        /// Its slot.
        id: SlotId,
        /// Its length.
        len: u32,
    },
    /// Copy these bytes into an admitted message. They lie within its length.
    Store {
        /// Its slot.
        id: SlotId,
        /// Where they go.
        offset: u32,
        /// The bytes.
        bytes: &'a [u8],
        /// Set if the message is now whole: treat it as a request or a reply.
        completes: Option<Label>,
    },
    /// Nobody waits for what this slot of the callee held.
    Abandoned {
        /// The slot.
        slot: u16,
    },
    /// Nobody waits for what any slot of the callee held, and the slots are gone.
    Settled,
    /// The cookie came: the [`receive_token`](Session::receive_token), the
    /// [`slot_limit`](Session::slot_limit) and [`max_outgoing`](Session::max_outgoing) have changed.
    Challenged,
    /// The peer has ended the session. Answer with [`write_reset`](crate::write_reset).
    Goodbye,
    /// The frame breaks the protocol. Drop the rest of the datagram, and skip
    /// [`handle_end`](Session::handle_end).
    Invalid,
}
