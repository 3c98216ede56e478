//! The built-in methods.

use std::time::{Duration, Instant};

use rondo::{
    App, AppError, CallInfo, Context, Message, Method, Reply, Request, StreamEvent, StreamId,
    Upcoming, Workers,
};
use serde_json::{Map, Value, json};

use super::streams::Streams;
use crate::os;
use crate::pattern::{self, Pattern};

/// Replies with the request. As a stream, it sends each message back.
pub(crate) const ECHO: Method = Method(0);
/// Replies with as many bytes as the request asks for. See [`pattern`]. As a stream, it checks
/// the messages, and replies with their number.
pub(crate) const SIZED: Method = Method(1);
/// Sleeps on a worker for the request's time, in 64-bit nanoseconds, then replies with the request.
pub(crate) const SLEEP: Method = Method(2);
/// The same, but keeps the polling thread busy.
pub(crate) const SPIN: Method = Method(3);
/// Replies with what the handler knows of the call, as a line of JSON.
pub(crate) const WHOAMI: Method = Method(4);

pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(10);
pub(crate) const LONGEST_SPIN: Duration = Duration::from_millis(100);

/// Apart from the key-value service's codes.
pub(super) const BAD_REQUEST: u16 = 400;

/// One thread's handlers: the methods above, and the key-value service.
#[derive(Clone)]
pub(super) struct Methods {
    kv: rondo_kv::Service,
    workers: Option<Workers>,
    replies: Pattern,
    max_reply: usize,
    streams: Streams,
}

impl Methods {
    pub(super) fn new(kv: rondo_kv::Service, workers: Option<Workers>, max_reply: usize) -> Self {
        Self { kv, workers, replies: Pattern::plain(0), max_reply, streams: Streams::default() }
    }

    pub(super) fn sized(&mut self, body: &[u8]) -> Result<Message<'_>, Reply<'static>> {
        let refuse = |why: String| Err(AppError::new(BAD_REQUEST, why).into());
        let Some((phase, len)) = pattern::asked_by(body) else {
            return refuse("the request's bytes are wrong".into());
        };
        if len > self.max_reply {
            return refuse(format!(
                "the reply would be over the limit of {} bytes",
                self.max_reply
            ));
        }
        if len > self.replies.len() {
            if !os::has_memory_for(len) {
                return Err(Reply::overloaded());
            }
            self.replies = Pattern::plain(len);
        }
        Ok(self.replies.window(phase, len))
    }

    #[inline(never)]
    fn answer_other(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match (request.method(), &self.workers) {
            (SIZED, _) => {
                cx.reply(request, self.sized(&body).map_or_else(|refusal| refusal, Reply::from))
            }
            (WHOAMI, _) => {
                let reply = whoami(&cx.call_info(&request));
                cx.reply(request, reply);
            }
            (SLEEP, Some(workers)) => workers.run(cx, request, body, |body| {
                time_in(&body, LONGEST_SLEEP).map(std::thread::sleep).map(|()| body)
            }),
            (SPIN, _) => cx.reply(request, time_in(&body, LONGEST_SPIN).map(spin).map(|()| body)),
            _ => self.kv.on_request(cx, request, body),
        }
    }
}

impl App for Methods {
    #[inline(always)]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        if request.method() == ECHO {
            cx.reply(request, body)
        } else {
            self.answer_other(cx, request, body)
        }
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        self.streams.open(cx, stream, &call);
    }

    #[inline]
    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        self.streams.handle(cx, stream, event);
    }

    #[inline]
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        self.kv.prefetch(upcoming);
    }
}

/// The values of a key that repeats are joined with commas, as HTTP's are.
pub(super) fn whoami(call: &CallInfo) -> String {
    let mut headers = Map::new();
    for (key, value) in call.headers().iter() {
        let value = String::from_utf8_lossy(value);
        let earlier = headers.get(key).and_then(Value::as_str);
        let joined =
            earlier.map_or_else(|| value.to_string(), |earlier| format!("{earlier},{value}"));
        headers.insert(key.into(), joined.into());
    }
    let names: Vec<_> = call.identity().into_iter().flat_map(|identity| identity.names()).collect();
    let seconds_left = call.time_left().map(|left| left.as_secs_f64());
    let seen = json!({"peer": call.peer(), "identity": names, "headers": headers, "seconds_left": seconds_left});
    format!("{seen}\n")
}

fn time_in(body: &[u8], longest: Duration) -> Result<Duration, AppError> {
    let time = body.first_chunk().map(|nanos| Duration::from_nanos(u64::from_le_bytes(*nanos)));
    time.filter(|&time| time <= longest).ok_or_else(|| {
        AppError::new(BAD_REQUEST, format!("send up to {longest:?}, as 64-bit nanoseconds"))
    })
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}
