//! A stream's two halves, for tasks.

mod pipe;
mod receiver;
mod sender;
mod spool;

pub(super) use self::pipe::{Attached, Last, Pipe};
pub use self::receiver::{Received, Receiver};
pub use self::sender::Sender;
