//! Where gRPC's defaults differ from Rondo's.

use rondo::Config;

use crate::body::LONGEST_WHOLE;

/// A watch holds a slot for as long as it is open, and tonic sets no limit on those. This is as many as
/// a server lets one session keep waiting.
const SLOTS: u16 = 32_768;

pub(crate) fn for_channel() -> Config {
    let mut config = Config::default();
    config.slots = SLOTS;
    config
}

/// It takes no longer message than a channel sends, since tonic's own limit applies only to what has
/// arrived.
pub(crate) fn for_server() -> Config {
    let mut config = for_channel();
    config.max_message = LONGEST_WHOLE + (128 << 10);
    config
}
