//! What the tests' handler does with streams: it sends numbered messages, and checks those that come.

use std::collections::BTreeMap;
use std::vec::Vec;

use packet_codec::wire::{Headers, Label};
use rtt_clock::{Instant, Nanos};

use super::app::{Tag, request};
use super::net::{CLIENT, Net, SERVER};
use crate::CallRefusal;
use crate::hub::{Cause, Host, Message, Opening, SessionId, Sessions, StreamEvent, StreamId};

/// What one side sends: `count` messages, whose lengths go round `lens`.
#[derive(Clone, Debug, Default)]
pub(super) struct Script {
    pub(super) count: u64,
    pub(super) lens: Vec<usize>,
    pub(super) starts_paused: bool,
    /// Whether it leaves the stream open once it has sent them.
    pub(super) stays_open: bool,
    /// Acceptor only: whether it finishes without waiting for the half-close.
    pub(super) finishes_early: bool,
}

impl Script {
    pub(super) fn of(count: u64, lens: &[usize]) -> Self {
        Self { count, lens: lens.to_vec(), ..Self::default() }
    }
}

/// The start of `request(number, len)`, which is its number as far as that fits.
fn message(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = request(number, len.max(8));
    bytes.truncate(len);
    bytes
}

pub(super) const LAST_WORDS: &[u8] = b"the end";

#[derive(Debug, Default)]
pub(super) struct Talk {
    pub(super) script: Script,
    pub(super) is_opener: bool,
    pub(super) headers: Vec<u8>,
    pub(super) deadline: Option<Instant>,
    pub(super) sent: u64,
    pub(super) received: u64,
    pub(super) received_bytes: usize,
    pub(super) is_half_closed: bool,
    /// The trailers, or else the cause and whether the stream may have run.
    pub(super) end: Option<Result<Vec<u8>, (Cause, bool)>>,
}

#[derive(Default)]
pub(super) struct Talks {
    pub(super) all: BTreeMap<StreamId, Talk>,
    /// What to send on the streams that peers open, by their methods.
    pub(super) scripts: Vec<Script>,
    /// Those streams, by their methods.
    pub(super) accepted: BTreeMap<u16, StreamId>,
    /// The calls that take a stream as their answer, by their tags, and those streams.
    pub(super) replies: BTreeMap<Tag, Option<StreamId>>,
}

impl Talks {
    pub(super) fn accept<H: Host>(&mut self, sessions: &mut Sessions<H>, opening: Opening<'_>) {
        let Opening { stream, method, headers, deadline } = opening;
        assert_eq!(self.accepted.insert(method, stream), None, "stream {method} opened twice");
        let (script, headers) =
            (self.scripts[usize::from(method)].clone(), headers.as_bytes().to_vec());
        self.begin(sessions, stream, Talk { script, headers, deadline, ..Talk::default() });
    }

    pub(super) fn take_reply<H: Host>(
        &mut self,
        sessions: &mut Sessions<H>,
        tag: Tag,
        stream: StreamId,
    ) -> bool {
        let Some(known) = self.replies.get_mut(&tag) else { return false };
        assert_eq!(known.replace(stream), None, "call {tag} was answered twice");
        self.begin(sessions, stream, Talk { is_opener: true, ..Talk::default() });
        true
    }

    pub(super) fn begin<H: Host>(
        &mut self,
        sessions: &mut Sessions<H>,
        stream: StreamId,
        talk: Talk,
    ) {
        sessions.set_paused(stream, talk.script.starts_paused);
        self.all.entry(stream).or_insert(talk).go_on(sessions, stream);
    }

    pub(super) fn handle<H: Host>(
        &mut self,
        sessions: &mut Sessions<H>,
        stream: StreamId,
        event: StreamEvent<'_, H::Buffer>,
    ) {
        let talk = self.all.get_mut(&stream).unwrap();
        assert_eq!(talk.end, None, "an event came after the end");
        match event {
            StreamEvent::Message(bytes) => {
                assert!(!talk.is_half_closed, "a message came after the half-close");
                assert!(*bytes == message(talk.received, bytes.len()), "{talk:?}: {bytes:?}");
                talk.received += 1;
                talk.received_bytes += bytes.len();
                return;
            }
            StreamEvent::HalfClosed => talk.is_half_closed = true,
            StreamEvent::Writable => {}
            StreamEvent::Ended { result, trailers } => {
                let outcome = result.map_err(|failure| (failure.cause, failure.may_have_run));
                talk.end = Some(outcome.map(|reply| {
                    assert_eq!(*reply, *if talk.is_opener { LAST_WORDS } else { &[] });
                    trailers.as_bytes().to_vec()
                }));
                return;
            }
        }
        talk.go_on(sessions, stream);
    }
}

impl Talk {
    /// An acceptor gives the headers back as its trailers.
    fn go_on<H: Host>(&mut self, sessions: &mut Sessions<H>, stream: StreamId) {
        let script = &self.script;
        while self.sent < script.count {
            let bytes = message(self.sent, script.lens[self.sent as usize % script.lens.len()]);
            let mut message = Message::Borrowed(&bytes[..]);
            if self.sent.is_multiple_of(3) {
                message = Message::Owned(message.into_buffer().ok().unwrap());
            }
            match sessions.send(stream, message).map_err(|refused| refused.reason) {
                Ok(()) => self.sent += 1,
                Err(CallRefusal::NoRoom | CallRefusal::Closing) => return,
                Err(other) => panic!("{other}"),
            }
        }
        if script.stays_open {
        } else if self.is_opener {
            sessions.half_close(stream);
        } else if self.is_half_closed || script.finishes_early {
            let trailers = Headers::parse(&self.headers).unwrap();
            sessions.finish(stream, Label::default(), Message::Borrowed(LAST_WORDS), trailers);
        }
    }
}

/// A stream from [`CLIENT`] to [`SERVER`], and its method.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair(pub(super) StreamId, u16);

impl Net {
    pub(super) fn try_talk(
        &mut self,
        session: SessionId,
        [script, answer]: [Script; 2],
        (headers, timeout): (&[u8], Option<Nanos>),
    ) -> Result<Pair, CallRefusal> {
        let method = self[SERVER].app.talks.scripts.len() as u16;
        self[SERVER].app.talks.scripts.push(answer);
        let node = &mut self[CLIENT];
        let stream =
            node.hub.open_stream(session, method, Headers::parse(headers).unwrap(), timeout)?;
        node.app.talks.begin(
            &mut node.hub,
            stream,
            Talk { script, is_opener: true, ..Talk::default() },
        );
        Ok(Pair(stream, method))
    }

    #[track_caller]
    pub(super) fn talk(&mut self, session: SessionId, script: Script, answer: Script) -> Pair {
        self.try_talk(session, [script, answer], (&[], None)).unwrap()
    }

    pub(super) fn opener(&self, pair: Pair) -> &Talk {
        &self[CLIENT].app.talks.all[&pair.0]
    }

    pub(super) fn accepted(&self, pair: Pair) -> Option<StreamId> {
        self[SERVER].app.talks.accepted.get(&pair.1).copied()
    }

    #[track_caller]
    pub(super) fn acceptor(&self, pair: Pair) -> &Talk {
        &self[SERVER].app.talks.all[&self.accepted(pair).unwrap()]
    }

    /// Runs until both sides have been told of the end.
    #[track_caller]
    pub(super) fn run_to_end(&mut self, pair: Pair) {
        self.run_until(|net| {
            net.opener(pair).end.is_some()
                && (net.accepted(pair).is_none() || net.acceptor(pair).end.is_some())
        });
    }

    /// Checks that each side gets all that the other's script has.
    #[track_caller]
    pub(super) fn assert_completes(&mut self, pair: Pair) {
        self.run_to_end(pair);
        let (opener, acceptor) = (self.opener(pair), self.acceptor(pair));
        assert_eq!(opener.end, Some(Ok(acceptor.headers.clone())));
        assert_eq!(acceptor.end, Some(Ok(Vec::new())));
        assert_eq!(
            (acceptor.received, opener.received),
            (opener.script.count, acceptor.script.count)
        );
    }
}
