//! Requests of another kind than the plain one: making them, and telling them apart.

use packet_codec::wire::{Headers, Label, RequestKind, Status};

use super::requests::Arrived;
use super::{Handler, Request, Sessions};
use crate::calls::CallRefusal;
use crate::hub::budget::Pool;
use crate::hub::error::Refused;
use crate::hub::host::Host;
use crate::hub::ids::{CallId, SessionId};
use crate::hub::message::{Buffer, Message, joined, shortened};
use crate::hub::record::INLINE;

impl<H: Host> Sessions<H> {
    /// [`call`](Self::call), with headers for the peer's handler. They count towards `max_message`.
    ///
    /// # Errors
    /// As for `call`. If the peer takes no headers, the call is refused as `Unsupported`, or fails so
    /// once the handshake shows that.
    pub fn call_with_headers<'a>(
        &mut self,
        session: SessionId,
        method: u16,
        (request, headers): (Message<'a, H::Buffer>, Headers<'_>),
        tag: H::Tag,
    ) -> Result<CallId, Refused<'a, H::Buffer>> {
        match headers.as_bytes() {
            [] => self.call(session, method, request, tag),
            _ => {
                self.call_extended(session, (RequestKind::HEADERS, method), (request, headers), tag)
            }
        }
    }

    /// Starts a call that the peer's hub answers by itself, with no handler. Its success shows that
    /// the peer still knows the session, and takes calls on it.
    ///
    /// # Errors
    /// As for [`call_with_headers`](Self::call_with_headers).
    pub fn check(&mut self, session: SessionId, tag: H::Tag) -> Result<CallId, CallRefusal> {
        let nothing = (Message::default(), Headers::default());
        let started = self.call_extended(session, (RequestKind::CHECK, 0), nothing, tag);
        started.map_err(|refused| refused.reason)
    }

    /// The headers of the current callback's request.
    #[inline]
    pub fn headers(&self, _: &Request<'_>) -> Headers<'_> {
        match self.headers.as_ref() {
            [] => Headers::default(),
            block => Headers::parse(block).unwrap_or_default(),
        }
    }

    /// Headers follow the body, so that neither side need move a long one.
    pub(super) fn call_extended<'a>(
        &mut self,
        session: SessionId,
        (kind, method): (RequestKind, u16),
        (request, headers): (Message<'a, H::Buffer>, Headers<'_>),
        tag: H::Tag,
    ) -> Result<CallId, Refused<'a, H::Buffer>> {
        let (block, length) = (headers.as_bytes(), headers.length_field());
        let len = request.len() + block.len() + length.len();
        let Some(member) = self.table.get_mut(session) else {
            return Err(Refused { reason: CallRefusal::Closing, request });
        };
        if let Err(reason) = member.calls.check_kind(kind).and(member.calls.check_call(len)) {
            return Err(Refused { reason, request });
        }
        let (mut inline, mut buffer) = ([0; INLINE], None);
        if len <= INLINE {
            let bytes = request.iter().chain(block).chain(&length);
            inline.iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte);
        } else if self.budgets.has_room(Pool::RequestsOut, &member.share, len) {
            let refused = |request| Refused { reason: CallRefusal::NoRoom, request };
            buffer = Some(with_tail(request, [block, &length]).map_err(refused)?);
        } else {
            return Err(Refused { reason: CallRefusal::NoRoom, request });
        }
        let (slot, serial, record) = member.calls.start(kind.label(method), len);
        record.begin_call(tag, serial, method);
        match buffer {
            Some(buffer) => {
                record.hold(buffer, Pool::RequestsOut, &mut self.budgets, &mut member.share)
            }
            None => record.copy_in(&inline[..len]),
        }
        self.ready.join(session, &mut member.queued);
        Ok(CallId { session, slot, serial })
    }

    /// Answers a request that needs no handler, and gives back any other.
    #[inline(never)]
    pub(super) fn serve_without_handler<'a>(
        &mut self,
        request: Arrived<'a, H>,
        #[cfg_attr(not(feature = "alloc"), expect(unused_variables))] handler: &mut dyn Handler<H>,
    ) -> Option<Arrived<'a, H>> {
        let (session, slot) = request.call;
        let status = match request.kind {
            kind if self.table[session].calls.check_kind(kind).is_err() => Status::BAD_REQUEST,
            RequestKind::CHECK => Status::OK,
            #[cfg(feature = "alloc")]
            RequestKind::SEGMENT => {
                self.handle_segment(session, request.method, request.body, handler)
            }
            _ => return Some(request),
        };
        self.answer(session, slot, Label { status, code: 0 }, Message::default());
        None
    }

    /// Runs the handler of a request that has headers, or opens a stream.
    #[inline(never)]
    pub(super) fn run_extended(&mut self, request: Arrived<'_, H>, handler: &mut dyn Handler<H>) {
        let Arrived { call: call @ (session, slot), method, body, .. } = request;
        #[cfg(feature = "alloc")]
        if request.kind == RequestKind::STREAM {
            return self.accept_stream(call, (method, request.deadline), &body, handler);
        }
        let Some((rest, headers)) = Headers::split(&body) else {
            return self.decline(session, slot, Status::BAD_REQUEST);
        };
        let (len, headers) = (rest.len(), joined(&[headers.as_bytes()]));
        let Some((headers, body)) = headers.zip(shortened(body, len)) else {
            return self.decline(session, slot, Status::OVERLOADED);
        };
        self.headers = headers;
        self.run(call, method, body, handler);
        self.headers = Default::default();
    }
}

/// A message with more bytes after it. It comes back unchanged if there is no memory for that.
fn with_tail<'a, B: Buffer>(
    message: Message<'a, B>,
    [first, second]: [&[u8]; 2],
) -> Result<B, Message<'a, B>> {
    match message {
        Message::Borrowed(bytes) => joined(&[bytes, first, second]).ok_or(message),
        Message::Owned(mut buffer) => {
            match joined::<B>(&[first, second]).is_some_and(|tail| buffer.append(tail.as_ref())) {
                true => Ok(buffer),
                false => Err(Message::Owned(buffer)),
            }
        }
    }
}
