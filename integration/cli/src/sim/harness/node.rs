//! One host's endpoint, and the service on it.
//!
//! A sender of replies answers with as many bytes as the request names. Any other host answers
//! with nothing.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use rondo::congestion::{Builtin, Timely};
use rondo::{
    App, Bytes, CallError, Config, Context, Endpoint, Levels, Message, Method, Rate, Refusal,
    Request, SessionId,
};
use rondo_netsim::Host;

use crate::sim::scenario::{Control, Direction, Flow, Plan};
use crate::units::Size;

/// Names one of a sender's open calls. It travels as the method, so that the server can tell which
/// call arrived even if the request is empty.
pub(super) type Ticket = u16;

pub(super) enum Event {
    /// A request has reached a receiver whole.
    Request {
        from: SocketAddr,
        ticket: Ticket,
    },
    Completion {
        sender: usize,
        ticket: Ticket,
        error: Option<String>,
    },
}

pub(super) struct Node {
    endpoint: Endpoint<Host>,
    config: Config,
    controller: Builtin,
    sends_replies: bool,
    /// Every message is a part of this.
    payload: Bytes,
}

impl Node {
    /// The default endpoint, but for what the scenario asks. A receiver has no `flow`.
    pub(super) fn open(
        host: Host,
        plan: &Plan,
        flow: Option<&Flow>,
        payload: Bytes,
    ) -> anyhow::Result<Self> {
        let mut config = Config::default();
        config.max_message = config.max_message.max(payload.len());
        config.crc = plan.faults.iter().any(|fault| fault.corruption.is_some());
        let mut controller = Builtin::default();
        if let Some(flow) = flow {
            let levels = flow.rc3_levels.as_deref().map_or(Ok(Levels::default()), Levels::new)?;
            config.grants = flow.grants;
            config.rc3 = flow.rc3.then_some(levels);
            config.session_max_rate =
                flow.max_rate.map(|rate| Rate::from_bits_per_second(rate.bits_per_second()));
            let window =
                flow.initial_window.and_then(NonZeroU16::new).unwrap_or(Timely::INITIAL_WINDOW);
            controller = match flow.cc {
                Control::Timely => Timely::default().with_initial_window(window).into(),
                Control::None => Builtin::Unlimited,
            };
        }
        let sends_replies = flow.is_some_and(|flow| flow.direction == Direction::Replies);
        let endpoint = Endpoint::with_controller(host, config.clone(), controller.clone())?;
        Ok(Self { endpoint, config, controller, sends_replies, payload })
    }

    pub(super) fn restart(&mut self, host: Host) -> anyhow::Result<()> {
        self.endpoint =
            Endpoint::with_controller(host, self.config.clone(), self.controller.clone())?;
        Ok(())
    }

    pub(super) fn addr(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    pub(super) fn turn(&mut self, events: &mut Vec<Event>) {
        let payload = self.sends_replies.then_some(&self.payload);
        self.endpoint.poll(&mut Service { payload, events });
        self.endpoint.wait(Duration::MAX);
    }

    /// Starts a call, connecting first if there is no session. Says whether it was taken.
    pub(super) fn call(
        &mut self,
        session: &mut Option<SessionId>,
        peer: SocketAddr,
        (sender, ticket): (usize, Ticket),
        direction: Direction,
        size: Size,
    ) -> bool {
        *session = session.or_else(|| self.endpoint.connect(peer).ok());
        let Some(id) = *session else { return false };
        let wanted = size.bytes().to_le_bytes();
        let request = match direction {
            Direction::Requests => Message::from(self.payload.slice(..size.bytes() as usize)),
            Direction::Replies => Message::from(&wanted),
        };
        let tag = (sender as u64) << Ticket::BITS | u64::from(ticket);
        let refusal = self.endpoint.call(id, Method(ticket), request, tag).err();
        session
            .take_if(|_| refusal.as_ref().is_some_and(|refused| refused.reason == Refusal::Closed));
        refusal.is_none()
    }

    pub(super) fn close(&mut self, session: SessionId) {
        self.endpoint.close(session);
    }

    pub(super) fn fill_backoffs(&self) -> u64 {
        self.endpoint.stats().counters.fill_back_offs
    }
}

struct Service<'a> {
    /// What a sender's replies are cut from.
    payload: Option<&'a Bytes>,
    events: &'a mut Vec<Event>,
}

impl App for Service<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        if let Some(payload) = self.payload {
            let wanted = body.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
            return cx.reply(request, payload.slice(..payload.len().min(wanted as usize)));
        }
        let ticket = request.method().0;
        self.events.extend(cx.peer(request.session()).map(|from| Event::Request { from, ticket }));
        cx.reply(request, Message::default());
    }

    fn on_completion(&mut self, _: &mut Context, tag: u64, result: Result<Message<'_>, CallError>) {
        let (sender, ticket) = ((tag >> Ticket::BITS) as usize, tag as Ticket);
        let error = result.err().map(|error| error.to_string());
        self.events.push(Event::Completion { sender, ticket, error });
    }
}
