//! The results of calls, between the endpoint's callbacks and the tasks that fetch them.

use std::task::Waker;

use super::Receiver;
use super::desk::Ticket;
use crate::buffer::Buffer;
use crate::{CallError, Message};

/// A reply up to this long lies in its entry. Its buffer is then taken by the thread that will drop
/// it, and is most likely the one that this has just dropped.
const SHORT: usize = 96;

/// Two words, so that it travels in registers.
pub(super) type Outcome = Result<Buffer, Box<NoReply>>;

/// What a call has got in place of a reply.
pub(super) enum NoReply {
    Error(CallError),
    Stream(Receiver),
}

enum Kept {
    /// So many of the bytes beside it.
    Short(u8),
    Other(Outcome),
}

/// The results of one poll.
#[derive(Default)]
pub(super) struct Results {
    all: Vec<(Ticket, Kept)>,
    /// The short replies, in order.
    bytes: Vec<u8>,
}

impl Results {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[inline(always)]
    pub(super) fn push_reply(&mut self, ticket: Ticket, reply: Message<'_>) {
        if reply.len() <= SHORT {
            self.bytes.extend_from_slice(&reply);
            // Unlike `push`, this builds it in place.
            self.all.extend(std::iter::once_with(|| (ticket, Kept::Short(reply.len() as u8))));
        } else {
            let outcome =
                reply.0.into_buffer().map_err(|_| Box::new(NoReply::Error(CallError::ReplyBudget)));
            self.all.push((ticket, Kept::Other(outcome)));
        }
    }

    pub(super) fn push_error(&mut self, ticket: Ticket, error: CallError) {
        self.all.push((ticket, Kept::Other(Err(Box::new(NoReply::Error(error))))));
    }

    pub(super) fn push_stream(&mut self, ticket: Ticket, stream: Receiver) {
        self.all.push((ticket, Kept::Other(Err(Box::new(NoReply::Stream(stream))))));
    }
}

#[derive(Default)]
enum State {
    #[default]
    Free,
    /// Its order is, or was, at this place in the batch with this number.
    Waiting {
        batch: u32,
        place: u32,
        waker: Waker,
    },
    Done(Kept),
    /// Nobody will fetch the result.
    Abandoned,
}

struct Entry {
    state: State,
    bytes: [u8; SHORT],
}

/// An entry for each ticket. `free` has exactly those of the free ones.
#[derive(Default)]
pub(super) struct Entries {
    all: Vec<Entry>,
    free: Vec<Ticket>,
}

impl Entries {
    #[inline(always)]
    pub(super) fn open(&mut self, (batch, place): (u32, u32), waker: Waker) -> Ticket {
        let ticket = self.free.pop().unwrap_or_else(|| {
            self.all.push(Entry { state: State::Free, bytes: [0; SHORT] });
            Ticket(self.all.len() as u32 - 1)
        });
        self.all[ticket.0 as usize].state = State::Waiting { batch, place, waker };
        ticket
    }

    /// The batch of a call's order and its place there, unless the call has its result.
    pub(super) fn order_of(&self, ticket: Ticket) -> Option<(u32, u32)> {
        match self.all[ticket.0 as usize].state {
            State::Waiting { batch, place, .. } => Some((batch, place)),
            _ => None,
        }
    }

    /// Those of the calls that have no result.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = Ticket> {
        let all = self.all.iter().zip(0..);
        all.filter(|(entry, _)| matches!(entry.state, State::Waiting { .. } | State::Abandoned))
            .map(|(_, index)| Ticket(index))
    }

    /// Takes a call's result and frees its ticket, or else has `waker` woken for it.
    #[inline(always)]
    pub(super) fn fetch(&mut self, ticket: Ticket, waker: &Waker) -> Option<Outcome> {
        let Entry { state, bytes } = &mut self.all[ticket.0 as usize];
        let outcome = match state {
            State::Waiting { waker: known, .. } => {
                known.clone_from(waker);
                return None;
            }
            State::Done(Kept::Short(0)) => Ok(Buffer::default()),
            State::Done(Kept::Short(len)) => Ok(Buffer::copy_of(&bytes[..usize::from(*len)])),
            State::Done(Kept::Other(outcome)) => std::mem::replace(outcome, Ok(Buffer::default())),
            State::Free | State::Abandoned => {
                unreachable!("a ticket is not polled once it has been given up")
            }
        };
        *state = State::Free;
        self.free.push(ticket);
        Some(outcome)
    }

    /// Nobody will fetch a call's result.
    pub(super) fn abandon(&mut self, ticket: Ticket) {
        let state = &mut self.all[ticket.0 as usize].state;
        if matches!(std::mem::replace(state, State::Abandoned), State::Done(_)) {
            *state = State::Free;
            self.free.push(ticket);
        }
    }

    /// Takes all the results in, and adds those who wait for them to `wakers`.
    pub(super) fn finish(&mut self, results: &mut Results, wakers: &mut Vec<Waker>) {
        let mut unread = &results.bytes[..];
        for (ticket, kept) in results.all.drain(..) {
            let Entry { state, bytes } = &mut self.all[ticket.0 as usize];
            if let Kept::Short(len) = kept {
                let reply;
                (reply, unread) = unread.split_at(len.into());
                bytes[..reply.len()].copy_from_slice(reply);
            }
            if let State::Waiting { waker, .. } = std::mem::replace(state, State::Done(kept)) {
                wakers.push(waker);
            } else {
                *state = State::Free;
                self.free.push(ticket);
            }
        }
        results.bytes.clear();
    }
}
