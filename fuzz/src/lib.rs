//! What the targets for a session and for an endpoint share: a hostile peer with a valid session.

mod input;
mod peer;

use std::sync::LazyLock;

pub use input::Input;
pub use peer::Peer;

/// The longest message that a victim is set to take.
pub const LONGEST: usize = 80_000;

/// Every message, in both directions, is the start of this.
pub fn text() -> &'static [u8] {
    static TEXT: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..2 * LONGEST).map(|index| (index % 251) as u8).collect());
    &TEXT
}
