//! Reading and setting the compression of single messages, for which tonic has no means.

use std::io::Write;
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::BodyExt;
use tonic::body::Body;

/// Whether each message so far was compressed.
#[derive(Clone, Default)]
pub(crate) struct Flags(Arc<Mutex<Vec<bool>>>);

impl Flags {
    pub(crate) fn watch(&self, body: Body) -> Body {
        let flags = self.clone();
        map_messages(body, move |is_compressed, message| {
            flags.0.lock().unwrap().push(is_compressed);
            (is_compressed, message)
        })
    }

    pub(crate) fn get(&self) -> Vec<bool> {
        self.0.lock().unwrap().clone()
    }
}

/// Compresses those of a body's plain messages for which `choices` holds. Its headers must say `gzip`.
pub(crate) fn compress_some(body: Body, choices: Vec<bool>) -> Body {
    let mut choices = choices.into_iter();
    map_messages(body, move |_, message| {
        if choices.next() != Some(true) {
            return (false, message);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&message).unwrap();
        (true, encoder.finish().unwrap().into())
    })
}

fn map_messages(
    body: Body,
    mut map: impl FnMut(bool, Bytes) -> (bool, Bytes) + Send + 'static,
) -> Body {
    let mut unread = BytesMut::new();
    Body::new(body.map_frame(move |frame| {
        frame.map_data(|data| {
            unread.put(data);
            let mut output = BytesMut::new();
            while let Some(len) = unread.get(1..5).map(|mut len| len.get_u32() as usize)
                && unread.len() >= 5 + len
            {
                let mut framed = unread.split_to(5 + len);
                let (is_compressed, message) = map(framed[0] == 1, framed.split_off(5).freeze());
                output.put_u8(is_compressed.into());
                output.put_u32(message.len() as u32);
                output.put(message);
            }
            output.freeze()
        })
    }))
}
