//! Many sessions behind one address: the whole protocol, for any network and any clock.
//!
//! A [`Hub`] takes datagrams and the time, and gives datagrams to a [`Device`], events to a
//! [`Handler`], and one deadline. It owns everything that Rondo's guarantees rest on: tokens, the
//! memory of used cookies, the answers to strangers, credit, budgets, turns, timers and reconnects.
//! The [crate's own page](crate) has an example.

// Each module imports only those listed before it. A test checks that.
mod ids;

mod ledger;

mod storage;

mod message;

mod host;

mod settings;

mod error;

mod device;

mod budget;

mod credit;

mod crowd;

mod closing;

mod cookies;

mod triage;

mod timers;

mod sealer;

#[cfg(feature = "alloc")]
mod handshakes;

mod record;

#[cfg(feature = "alloc")]
mod streams;

mod slab;

mod ranked;

mod link;

mod inbound;

mod outbound;

mod member;

mod sweep;
mod table;

mod sessions;

mod driver;

pub use device::{Advice, Blocked, Datagram, Device, SendTo, Trouble};
pub use driver::{Handled, Hub, SessionUsage, Usage};
pub use error::{Cause, ConnectError, Dropped, Failure, Refused};
pub use host::{Host, Notice};
pub use ids::{CallId, Deferred, RequestId, SessionId, StreamId};
pub use message::{Buffer, InlineBuffer, Message};
pub use sessions::{Event, Handler, Opening, Request, Sessions, StreamEvent};
pub use settings::{HubSettings, HubSettingsError};
pub use storage::{Bounded, Storage};
pub use triage::{Triage, Waiting};
