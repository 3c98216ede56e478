//! What the targets share: a hostile peer with a valid session, and a pair of hubs under TLS.

mod input;
mod peer;
pub mod tls_pair;
mod traitor;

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
