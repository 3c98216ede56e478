//! What a seed adds to its plain calls: headers, streams, both or neither.
//!
//! These choices have dice of their own, so a seed that adds neither is the same with any of them.

use rondo::{Headers, Nanos};

use crate::dice::Dice;
use crate::ledger::noise;
use crate::plan::{Answer, Plan};

/// The credit that a stream starts with, which is also the least window.
pub(crate) const FIRST_CREDIT: usize = 64 << 10;
/// A header takes three bytes besides its key, which has one at least.
const SHORTEST_HEADER: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mix {
    /// The chance that a call or a stream has headers, and that a final reply has trailers.
    headed: f64,
    /// The chance that a piece of work is a stream.
    pub(crate) streamed: f64,
    longest_message: usize,
    /// The most bytes that one side of a stream sends, besides its last message.
    longest_part: usize,
    /// The chances that a reader pauses after a message, and that a writer waits before one.
    pub(crate) pauses: f64,
    pub(crate) dawdles: f64,
}

/// What one side of a stream does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    pub(crate) lens: Vec<usize>,
    pub(crate) starts_paused: bool,
    pub(crate) cancel_after: Option<Nanos>,
}

#[derive(Clone, Debug)]
pub(crate) struct StreamScript {
    /// The opener's and the acceptor's.
    pub(crate) parts: [Part; 2],
    pub(crate) headers_len: usize,
    pub(crate) trailers_len: usize,
    pub(crate) reply_len: usize,
    /// With `LetGo` the acceptor never finishes, and something else must end the stream.
    pub(crate) answer: Answer,
    /// Whether the acceptor finishes without waiting for the half-close.
    pub(crate) finishes_early: bool,
    pub(crate) timeout: Option<Nanos>,
    /// If the stream answers a call: the length of that call's request.
    pub(crate) request_len: Option<usize>,
}

impl StreamScript {
    /// Three messages of `len` bytes each way, and a final reply.
    pub(crate) fn plain(len: usize) -> Self {
        Self {
            parts: [(); 2].map(|()| Part { lens: vec![len; 3], ..Part::default() }),
            headers_len: 0,
            trailers_len: 0,
            reply_len: len,
            answer: Answer::Reply,
            finishes_early: false,
            timeout: None,
            request_len: None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        let messages: usize = self.parts.iter().flat_map(|part| &part.lens).sum();
        messages
            + self.request_len.unwrap_or(0)
            + self.headers_len
            + self.trailers_len
            + self.reply_len
    }
}

impl Mix {
    pub(crate) fn draw(dice: &mut Dice, plan: &Plan) -> Self {
        // Tiny pools are sized for the longest message of a call.
        let free = plan.longest_message.max(dice.pick(&[100, 9000, 40_000, 200_000]));
        Self {
            headed: dice.pick(&[0.0, 0.0, 0.1, 0.6]),
            streamed: dice.pick(&[0.0, 0.0, 0.03, 0.3, 0.9]),
            longest_message: if plan.tiny_pools { plan.longest_message } else { free },
            longest_part: dice.pick(&[300, 20_000, 150_000, 400_000]),
            pauses: dice.percent(30),
            dawdles: dice.percent(60),
        }
    }

    /// How many bytes of headers something has.
    pub(crate) fn headers_len(&self, dice: &mut Dice) -> usize {
        let len = dice.maybe(self.headed, |dice| match dice.below(16) {
            0 => Headers::MAX_BYTES,
            1..=5 => dice.scale(SHORTEST_HEADER, Headers::MAX_BYTES),
            _ => dice.scale(SHORTEST_HEADER, self.longest_message.min(2000) / 2),
        });
        len.unwrap_or(0)
    }

    pub(crate) fn script(&self, dice: &mut Dice, plan: &Plan) -> StreamScript {
        use Answer::{Fail, LetGo, NoSuchMethod, Overloaded, Reply};
        let mut parts = [(); 2].map(|()| self.part(dice, plan));
        let request_len =
            dice.maybe(0.25, |_| std::mem::take(&mut parts[0].lens).pop().unwrap_or(0));
        let timeout = dice.maybe(plan.timed, |dice| dice.micros(0, plan.longest_gap * 30));
        let is_ended = timeout.is_some() || parts.iter().any(|part| part.cancel_after.is_some());
        let unusual = dice.maybe(0.3, |dice| dice.pick(&[Fail, LetGo, NoSuchMethod, Overloaded]));
        StreamScript {
            parts,
            headers_len: self.headers_len(dice),
            trailers_len: self.headers_len(dice),
            reply_len: dice.scale(0, plan.longest_message.min(self.longest_part)),
            answer: unusual.filter(|&answer| answer != LetGo || is_ended).unwrap_or(Reply),
            finishes_early: dice.chance(0.2) || request_len.is_some(),
            timeout,
            request_len,
        }
    }

    fn part(&self, dice: &mut Dice, plan: &Plan) -> Part {
        let (mut lens, mut total) = (Vec::new(), 0);
        let count = if dice.chance(0.25) { 0 } else { dice.scale(1, 300) };
        while lens.len() < count && total < self.longest_part {
            let len = match dice.below(12) {
                0 => 0,
                // Around where a message stops sharing a segment, and stops being copied for its trailer.
                1 | 2 => dice.pick(&[8 << 10, 8 << 10, 32 << 10]) - 20 + dice.below(40),
                3 => dice.scale(self.longest_message / 4, self.longest_message),
                4 | 5 => dice.scale(0, self.longest_message),
                _ => dice.scale(0, 100),
            };
            lens.push(len.min(self.longest_message));
            total += lens[lens.len() - 1];
        }
        let cancel_after =
            dice.maybe(plan.cancelled / 2.0, |dice| dice.micros(0, plan.longest_gap * 10));
        Part { lens, starts_paused: dice.chance(self.pauses), cancel_after }
    }
}

/// Headers that take exactly `len` bytes, and differ with `salt`.
pub(crate) fn headers(salt: usize, len: usize) -> Headers {
    let (mut headers, mut left) = (Headers::new(), len);
    while left > 0 {
        let choice = noise(salt + left, 2);
        let mut taken = SHORTEST_HEADER + usize::from(choice[0]).pow(2) / 16;
        if taken + SHORTEST_HEADER > left {
            taken = left;
        }
        let key_len = usize::from(choice[1]).clamp(1, taken - 3);
        let key = char::from(b'a' + choice[0] % 26).to_string().repeat(key_len);
        headers.append(&key, noise(salt + left, taken - 3 - key_len)).unwrap();
        left -= taken;
    }
    headers
}
