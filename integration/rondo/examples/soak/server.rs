//! The server: it echoes, at once or a poll later, and notices a call that runs twice.

use std::io::Read;
use std::thread;
use std::time::Duration;

use rondo::{App, AppError, Context, Endpoint, Message, Method, Request, Responder, Transport};

use crate::Outcome;
use crate::memory::{self, Memory};

pub(crate) const ECHO: Method = Method(1);
pub(crate) const DEFERRED_ECHO: Method = Method(2);
pub(crate) const MEMORY: Method = Method(3);

struct Echo {
    /// The numbers of the last calls, about two minutes of them, each at its own remainder.
    seen: Vec<u64>,
    repeated: Option<u64>,
    deferred: Vec<(Responder, Message<'static>)>,
    heap: i64,
}

impl App for Echo {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        if let Some(number) = body.first_chunk().copied().map(u64::from_le_bytes) {
            let place = number as usize % self.seen.len();
            if std::mem::replace(&mut self.seen[place], number) == number {
                self.repeated = Some(number);
            }
        }
        match request.method() {
            DEFERRED_ECHO => self.deferred.push((cx.defer(request), body.into_owned())),
            MEMORY => {
                let report = Memory::read(self.heap).map(Memory::encode);
                cx.reply(request, report.map_err(|error| AppError::new(1, error.to_string())));
            }
            _ => cx.reply(request, body),
        }
    }
}

/// Serves until the standard input ends.
pub(crate) fn serve(transport: impl Transport) -> Outcome {
    let parent = thread::spawn(|| std::io::stdin().read(&mut [0]));
    let mut endpoint = Endpoint::new(transport, crate::config())?;
    let mut echo = Echo { seen: vec![0; 1 << 18], repeated: None, deferred: Vec::new(), heap: 0 };
    while !parent.is_finished() || endpoint.session_count() > 0 {
        let turn = allocation_counter::measure(|| {
            endpoint.poll(&mut echo);
            for (responder, body) in echo.deferred.drain(..) {
                responder.reply(body);
            }
            endpoint.wait(Duration::from_millis(100));
        });
        echo.heap += turn.bytes_current;
        if let Some(number) = echo.repeated {
            return Err(format!("call {number} ran twice").into());
        }
    }
    memory::check_nothing_held("server", &endpoint.stats())
}
