//! What a hub holds for its streams.
//!
//! A stream is one call that stays open, which gives it a method, headers, a deadline, cancellation
//! and a final status. Its messages travel beside that call in **segments**: further calls, which the
//! peer's hub answers by itself. So they are repaired, paced and scheduled like any request, and
//! arrive at most once. This module puts them back in order, and keeps each stream's credit.

mod batch;
mod inbox;
mod outbox;
mod stream;
mod table;

pub(super) use self::inbox::{Arrival, Piece};
pub(super) use self::outbox::Sealed;
pub(super) use self::stream::{End, Side, Stream};
pub(super) use self::table::{Purpose, Streams};
