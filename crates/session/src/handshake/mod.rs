//! Opening and ending a session: cookies, the phases of its life, and the reasons for its end.

mod close_reason;
mod gate;
mod lifecycle;

pub use close_reason::CloseReason;
#[cfg(feature = "alloc")]
pub(crate) use gate::is_usable;
pub use gate::{Admitted, COOKIE_LIFETIME, Gate, write_refusal, write_reset};
pub(crate) use lifecycle::{Control, Lifecycle, Phase};
