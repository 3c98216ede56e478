//! The generated code, and the service behind it.

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

tonic::include_proto!("rondo.bench");

pub const LONGEST: usize = 16 << 20;

/// The payload of every message of this length.
pub fn payload(len: usize) -> Bytes {
    static ALL: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..LONGEST).map(|index| (index % 251) as u8).collect());
    Bytes::from_static(&ALL[..len])
}

/// It looks at the ends alone, or comparing would take longer than either transport does.
pub fn is_intact(bytes: &[u8]) -> bool {
    let (whole, end) = (payload(bytes.len()), bytes.len().min(32));
    bytes[..end] == whole[..end] && bytes[bytes.len() - end..] == whole[bytes.len() - end..]
}

fn answer(ask: &Ask) -> Result<Answer, Status> {
    match is_intact(&ask.payload) {
        true => Ok(Answer { payload: payload(ask.answer_bytes as usize) }),
        false => Err(Status::data_loss("a wrong request")),
    }
}

pub struct Service;

type Answers = BoxStream<'static, Result<Answer, Status>>;

#[tonic::async_trait]
impl bench_server::Bench for Service {
    type DownloadStream = Answers;
    type UploadStream = Answers;

    async fn unary(&self, ask: Request<Ask>) -> Result<Response<Answer>, Status> {
        answer(ask.get_ref()).map(Response::new)
    }

    async fn download(&self, ask: Request<Ask>) -> Result<Response<Answers>, Status> {
        let answers = stream::repeat(answer(ask.get_ref())?).take(ask.get_ref().answers as usize);
        Ok(Response::new(answers.map(Ok).boxed()))
    }

    async fn upload(&self, asks: Request<Streaming<Ask>>) -> Result<Response<Answers>, Status> {
        let answers = asks.into_inner().filter_map(|ask| {
            std::future::ready(
                ask.and_then(|ask| answer(&ask).map(|answer| (ask.answers > 0).then_some(answer)))
                    .transpose(),
            )
        });
        Ok(Response::new(answers.boxed()))
    }
}
