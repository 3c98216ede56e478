//! HTTP bodies: whether one fits a single Rondo message, and sending it if not.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use rondo::CallError;
use rondo::tokio::Sender;
use tonic::Status;
use tonic::body::Body;

/// The most data that travels in a call's own request or reply. It is over tonic's usual limit on a
/// message, so that a channel can repeat any usual call that did not run.
pub(crate) const LONGEST_WHOLE: usize = (4 << 20) + (64 << 10);
/// The most in one message of a stream. The receiver decodes one while the next arrives.
const CHUNK: usize = 1 << 20;
/// What a gRPC message starts with: whether it is compressed, and its length.
const PREFIX_LEN: usize = 5;
/// Shorter data goes to tonic in one frame, as a further copy of it costs little.
const LONGEST_UNSPLIT: usize = 16 << 10;

/// A body, as far as it goes without waiting.
pub(crate) enum Start {
    /// All of it: its data, and its trailers.
    Whole(Bytes, Option<HeaderMap>),
    Unfinished(Outgoing),
    /// It has failed before it gave anything.
    Failed(Status),
}

/// A body to be streamed, and what has been taken from it already.
pub(crate) struct Outgoing {
    data: Bytes,
    next: Option<Step>,
    body: Body,
}

enum Step {
    Data(Bytes),
    End(Option<HeaderMap>),
    Failed(Status),
}

/// Why a body was not sent to its end.
pub(crate) enum Stop {
    Body(Status),
    Stream(CallError),
}

/// Tonic does not say which of the four kinds a call is. But it gives a lone message at once and in
/// one frame, so any body that does so, and ends, can go as a call's request or reply.
///
/// An unfinished body has not been asked to wake anybody.
#[inline]
pub(crate) fn start(mut body: Body, longest_whole: usize) -> Start {
    let mut take = || match poll_step(&mut body, &mut Context::from_waker(Waker::noop())) {
        Poll::Ready(step) => Some(step),
        Poll::Pending => None,
    };
    let (data, next) = match take() {
        Some(Step::Data(data)) => (data, take()),
        Some(Step::Failed(status)) => return Start::Failed(status),
        other => (Bytes::new(), other),
    };
    match next {
        Some(Step::End(trailers)) if data.len() <= longest_whole => Start::Whole(data, trailers),
        next => Start::Unfinished(Outgoing { data, next, body }),
    }
}

#[inline]
fn poll_step(body: &mut Body, cx: &mut Context<'_>) -> Poll<Step> {
    Pin::new(body).poll_frame(cx).map(|frame| {
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => Step::Data(data),
            Some(Ok(Err(last))) => Step::End(last.into_trailers().ok()),
            Some(Err(status)) => Step::Failed(status),
            None => Step::End(None),
        }
    })
}

impl Outgoing {
    /// Sends `head` and then all the data, and gives the trailers.
    pub(crate) async fn send(
        self,
        head: Vec<u8>,
        sender: &mut Sender,
    ) -> Result<Option<HeaderMap>, Stop> {
        let Self { mut data, mut next, mut body } = self;
        sender.send(head).await.map_err(Stop::Stream)?;
        loop {
            while !data.is_empty() {
                sender.send(data.split_to(data.len().min(CHUNK))).await.map_err(Stop::Stream)?;
            }
            let step = match next.take() {
                Some(step) => step,
                None => next_step(&mut body, sender).await?,
            };
            match step {
                Step::Data(more) => data = more,
                Step::End(trailers) => return Ok(trailers),
                Step::Failed(status) => return Err(Stop::Body(status)),
            }
        }
    }
}

/// A body may stay silent for ever, so this also watches for the end of the stream.
async fn next_step(body: &mut Body, sender: &mut Sender) -> Result<Step, Stop> {
    let mut closed = pin!(sender.closed());
    poll_fn(|cx| match poll_step(body, cx) {
        Poll::Ready(step) => Poll::Ready(Ok(step)),
        Poll::Pending => {
            closed.as_mut().poll(cx).map(|()| Err(Stop::Stream(CallError::StreamEnded)))
        }
    })
    .await
}

/// What one Rondo message has brought of a body, which may be all of it.
#[derive(Default)]
pub(crate) struct Arrived {
    pub(crate) data: Bytes,
    pub(crate) trailers: Option<Trailers>,
    /// Whether the first frame is to be only a gRPC message's prefix, and is still to come.
    splits_prefix: bool,
}

/// A map is a hundred bytes to move about, so it is made only as it is read.
pub(crate) enum Trailers {
    Usual(&'static HeaderMap),
    Other(Box<HeaderMap>),
}

impl From<Trailers> for HeaderMap {
    #[inline]
    fn from(trailers: Trailers) -> Self {
        match trailers {
            Trailers::Usual(fields) => fields.clone(),
            Trailers::Other(fields) => *fields,
        }
    }
}

impl Arrived {
    /// On reading a message's prefix, tonic reserves the message's length on top of all that it holds.
    /// If it held a long message already, it would copy that to a buffer of twice the size.
    #[inline]
    pub(crate) fn new(data: Bytes, trailers: Option<Trailers>) -> Self {
        Self { splits_prefix: data.len() > LONGEST_UNSPLIT, data, trailers }
    }

    #[inline]
    pub(crate) fn next_frame(&mut self) -> Option<Frame<Bytes>> {
        if std::mem::take(&mut self.splits_prefix) {
            Some(Frame::data(self.data.split_to(PREFIX_LEN)))
        } else if self.data.is_empty() {
            self.trailers.take().map(|trailers| Frame::trailers(trailers.into()))
        } else {
            Some(Frame::data(std::mem::take(&mut self.data)))
        }
    }
}

impl http_body::Body for Arrived {
    type Data = Bytes;
    type Error = Status;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(self.next_frame().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> http_body::SizeHint {
        http_body::SizeHint::with_exact(self.data.len() as u64)
    }
}

#[test]
fn only_long_data_has_its_prefix_in_a_frame_of_its_own() {
    let frames = |len| {
        let mut body = Arrived::new(vec![0; len].into(), Some(Trailers::Other(Box::default())));
        let frames = std::iter::from_fn(|| body.next_frame());
        Vec::from_iter(frames.map(|frame| frame.data_ref().map(Bytes::len)))
    };
    assert_eq!(frames(0), [None]);
    assert_eq!(frames(1000), [Some(1000), None]);
    assert_eq!(frames(100_005), [Some(5), Some(100_000), None]);
}
