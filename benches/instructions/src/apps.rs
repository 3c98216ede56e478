//! The two applications, which check every byte that they receive.

use rondo::{App, Bytes, CallError, Context, Message, Method, Request, SessionId};

use crate::SMALL;

pub struct Payloads {
    pub request: Payload,
    pub reply: Payload,
}

impl Payloads {
    pub fn new(request_len: usize, reply_len: usize) -> Self {
        Self { request: Payload::new(request_len, 251), reply: Payload::new(reply_len, 29) }
    }
}

pub enum Payload {
    Small([u8; SMALL]),
    /// Shared, so that sending it does not begin with a copy.
    Bulk(Bytes),
}

impl Payload {
    /// A prime `period` makes a misplaced fragment differ from the right one.
    fn new(len: usize, period: u8) -> Self {
        let bytes: Vec<u8> = (0..period).cycle().take(len).collect();
        bytes.try_into().map_or_else(|bytes: Vec<u8>| Self::Bulk(bytes.into()), Self::Small)
    }

    #[inline(always)]
    pub fn message(&self) -> Message<'_> {
        match self {
            Self::Small(bytes) => bytes.into(),
            Self::Bulk(bytes) => bytes.clone().into(),
        }
    }
}

/// Compares messages with a payload. Comparing a bulk message would be a large part of the count,
/// so it is kept, which copies nothing, and compared between turns.
pub struct Checker<'a> {
    expected: &'a Payload,
    kept: Vec<Message<'static>>,
}

impl<'a> Checker<'a> {
    fn new(expected: &'a Payload) -> Self {
        Self { expected, kept: Vec::new() }
    }

    #[inline(always)]
    fn check_or_keep(&mut self, message: Message<'_>) {
        match self.expected {
            Payload::Small(bytes) => assert!(*message == *bytes, "a small message is wrong"),
            Payload::Bulk(_) => self.kept.push(message.into_owned()),
        }
    }

    pub fn check_kept(&mut self) {
        for message in self.kept.drain(..) {
            assert!(message == self.expected.message(), "a bulk message is wrong");
        }
    }
}

/// Starts a call whenever one completes, on the same session, until none is left to start.
pub struct Client<'a> {
    pub replies: Checker<'a>,
    pub completed: u64,
    request: &'a Payload,
    sessions: &'a [SessionId],
    unstarted: u64,
}

impl<'a> Client<'a> {
    pub fn new(payloads: &'a Payloads, sessions: &'a [SessionId], calls: u64) -> Self {
        let replies = Checker::new(&payloads.reply);
        Self { replies, completed: 0, request: &payloads.request, sessions, unstarted: calls }
    }

    /// The call's tag is the index of its session.
    #[inline(always)]
    pub fn start_call(&mut self, cx: &mut Context, tag: u64) {
        if self.unstarted > 0 {
            self.unstarted -= 1;
            cx.call(self.sessions[tag as usize], Method(1), self.request.message(), tag)
                .expect("a free slot");
        }
    }
}

impl App for Client<'_> {
    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        self.replies.check_or_keep(result.expect("a reply"));
        self.completed += 1;
        self.start_call(cx, tag);
    }
}

pub struct Server<'a> {
    pub requests: Checker<'a>,
    pub served: u64,
    reply: &'a Payload,
}

impl<'a> Server<'a> {
    pub fn new(payloads: &'a Payloads) -> Self {
        Self { requests: Checker::new(&payloads.request), served: 0, reply: &payloads.reply }
    }
}

impl App for Server<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        self.requests.check_or_keep(body);
        self.served += 1;
        cx.reply(request, self.reply.message());
    }
}
