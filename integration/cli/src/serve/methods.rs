//! The built-in methods.

use std::time::{Duration, Instant};

use rondo::{App, AppError, Context, Message, Method, Reply, Request, Upcoming, Workers};

use crate::os;
use crate::pattern::{self, Pattern};

/// Replies with the request.
pub(crate) const ECHO: Method = Method(0);
/// Replies with as many bytes as the request asks for. See [`pattern`].
pub(crate) const SIZED: Method = Method(1);
/// Sleeps on a worker for the request's time, in 64-bit nanoseconds, then replies with the request.
pub(crate) const SLEEP: Method = Method(2);
/// The same, but keeps the polling thread busy.
pub(crate) const SPIN: Method = Method(3);

pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(10);
pub(crate) const LONGEST_SPIN: Duration = Duration::from_millis(100);

/// Apart from the key-value service's codes.
const BAD_REQUEST: u16 = 400;

/// One thread's handlers: the methods above, and the key-value service.
#[derive(Clone)]
pub(super) struct Methods {
    kv: rondo_kv::Service,
    workers: Option<Workers>,
    replies: Pattern,
    max_reply: usize,
}

impl Methods {
    pub(super) fn new(kv: rondo_kv::Service, workers: Option<Workers>, max_reply: usize) -> Self {
        Self { kv, workers, replies: Pattern::plain(0), max_reply }
    }

    fn sized(&mut self, body: &[u8]) -> Reply<'_> {
        let refuse = |why: String| AppError::new(BAD_REQUEST, why).into();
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
                return Reply::overloaded();
            }
            self.replies = Pattern::plain(len);
        }
        self.replies.window(phase, len).into()
    }

    #[inline(never)]
    fn answer_other(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match (request.method(), &self.workers) {
            (SIZED, _) => cx.reply(request, self.sized(&body)),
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

    #[inline]
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        self.kv.prefetch(upcoming);
    }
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
