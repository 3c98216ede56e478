//! The server of `bench --local` under tokio: the methods that it measures, with async handlers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use rondo::tokio::{Node, Tasks};
use rondo::{
    App, CallInfo, Context, Event, Message, Reply, Request, Router, StreamEvent, StreamId,
};

use super::LOOK_AGAIN;
use super::methods::{ECHO, Methods, SIZED};
use super::streams::Sink;
use crate::pattern::Pattern;

/// Serves until `stop`.
pub(super) async fn serve(node: Node, methods: Methods, stop: &AtomicBool) -> anyhow::Result<()> {
    let (tasks, sized, pattern) =
        (Tasks::current(), Arc::new(Mutex::new(methods.clone())), Pattern::plain(0));
    let router = Router::new()
        .on_tokio(ECHO, &tasks, |body| async move { body })
        .on_tokio(SIZED, &tasks, move |body| {
            let sized = Arc::clone(&sized);
            async move {
                let mut methods = sized.lock().unwrap_or_else(PoisonError::into_inner);
                methods
                    .sized(&body)
                    .map_or_else(|refusal| refusal, |reply| Reply::from(reply.into_owned()))
            }
        })
        .stream_on_tokio(SIZED, &tasks, move |_, mut receiver| {
            let mut sink = Sink::new(&pattern);
            async move {
                while let Some(message) = receiver.recv().await? {
                    sink.take(&message);
                }
                Ok(sink.verdict()?)
            }
        });
    node.serve(Mixed { router, methods });
    while !stop.load(Relaxed) {
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    Ok(node.abort().await.map(drop)?)
}

/// The router's methods, and the others with their usual handlers.
struct Mixed {
    router: Router,
    methods: Methods,
}

impl App for Mixed {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match request.method() {
            ECHO | SIZED => self.router.on_request(cx, request, body),
            _ => self.methods.on_request(cx, request, body),
        }
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        self.router.on_stream_open(cx, stream, call);
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        self.router.on_stream_event(cx, stream, event);
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.router.on_event(cx, event);
    }
}
