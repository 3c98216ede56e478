//! The frame in which a sender asks for credit.

use super::fields::{Get, Put};

/// Waiting messages that are alike in length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Run {
    /// How long they are, on a scale from 0 to 63. The lowest rank is served first.
    pub rank: u8,
    /// How many there are. Zero ends the list of runs.
    pub messages: u16,
    /// How many packets each needs.
    pub packets: u32,
}

/// What a sender has waiting after the packet that carries this, in the order that it will go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Demand {
    /// How many packets the sender could use in the next round trip.
    pub window: u16,
    /// It changes when the sender's oldest message does.
    pub oldest: u16,
    /// Whether the sender's controller sees a standing queue on the path.
    pub sees_queue: bool,
    /// The shortest messages. More may wait behind them.
    pub runs: [Run; 3],
}

impl Demand {
    /// The most bytes that the frame takes on the wire.
    pub const MAX_FRAME_LEN: usize = 4 + Self::MAX_BODY;
    const MAX_BODY: usize = 4 + 3 * 8;

    pub(super) fn read(argument: u8, body: &[u8]) -> Option<Self> {
        let (head, rest) = body.split_first_chunk::<4>()?;
        let mut get = Get::new(head);
        let (window, oldest, mut runs) = (get.u16(), get.u16(), [Run::default(); 3]);
        for (run, block) in runs.iter_mut().zip(rest.as_chunks::<8>().0) {
            let mut get = Get::new(block);
            let [rank, _reserved] = get.bytes();
            let (messages, packets) = (get.u16(), get.u32());
            if messages == 0 {
                break;
            }
            *run = Run { rank, messages, packets };
        }
        Some(Self { window, oldest, sees_queue: argument & 1 == 1, runs })
    }

    /// The body, and how many of its bytes are used.
    pub(super) fn to_bytes(self) -> ([u8; Self::MAX_BODY], usize) {
        let (mut body, mut len) = ([0; Self::MAX_BODY], 4);
        let mut put = Put::new(&mut body).u16(self.window).u16(self.oldest);
        for run in self.runs.iter().take_while(|run| run.messages > 0) {
            (put, len) = (put.bytes([run.rank, 0]).u16(run.messages).u32(run.packets), len + 8);
        }
        (body, len)
    }
}
