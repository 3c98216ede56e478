//! The Rondo messages that carry the heads and the trailers of HTTP requests and responses.
//!
//! An **envelope** is some of the body, then a block that describes the rest, then that block's length.
//! The block follows the data so that a long gRPC message need not move to make room for it.
//! `docs/protocol.md` has the layout.

use std::sync::LazyLock;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::{Buf, BufMut, Bytes};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use rondo::Message;
use tonic::Status;

use crate::body::{Arrived, Trailers};
use crate::known_paths;

/// What an entry in a list of fields starts with.
const END: u8 = 0;
const LITERAL: u8 = 1;
const SENSITIVE: u8 = 2;
const GRPC_CONTENT_TYPE: u8 = 3;
const TE_TRAILERS: u8 = 4;
const STATUS_OK: u8 = 5;

/// The bits that say what a response's block has.
const HAS_HEAD: u8 = 1;
const HAS_TRAILERS: u8 = 2;

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_DETAILS: &str = "grpc-status-details-bin";
const APPLICATION_GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const TRAILERS: HeaderValue = HeaderValue::from_static("trailers");
const OK: HeaderValue = HeaderValue::from_static("0");

/// The fields of a call with no metadata. To clone a map is quicker than to hash its names again.
static USUAL_REQUEST: LazyLock<HeaderMap> =
    LazyLock::new(|| HeaderMap::from_iter([(TE, TRAILERS), (CONTENT_TYPE, APPLICATION_GRPC)]));
static USUAL_TRAILERS: LazyLock<HeaderMap> =
    LazyLock::new(|| HeaderMap::from_iter([(GRPC_STATUS, OK)]));

/// Data up to this long is copied. Tonic's buffer for it has 8 KiB, which would be held for the
/// whole call.
const COPIED: usize = 4 << 10;
/// Room for the block of most calls.
const USUAL_BLOCK: usize = 96;
const MOST_FIELDS: usize = 4096;

/// What is wrong with a message that should be an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is not of gRPC over Rondo: {0}")]
pub(crate) struct Malformed(&'static str);

const CUT_SHORT: Malformed = Malformed("it is cut short");

/// The envelope is written over `spare` if the data is copied.
#[inline]
pub(crate) fn write_request<B>(
    head: &http::Request<B>,
    data: Bytes,
    spare: Vec<u8>,
) -> Result<Vec<u8>, Status> {
    seal(data, spare, |block| {
        let method = if head.method() == Method::POST { "" } else { head.method().as_str() };
        put_text(block, method.as_bytes());
        match head.uri().path_and_query().filter(|_| head.uri().authority().is_none()) {
            Some(path) => put_text(block, path.as_str().as_bytes()),
            None => put_text(block, head.uri().to_string().as_bytes()),
        }
        put_fields(block, head.headers());
    })
}

/// Fills in the head of a new `request`, and gives the envelope's data. A head is over 200 bytes, and
/// to move it about would take as long as to read it.
#[inline]
pub(crate) fn read_request<B>(
    message: Message<'_>,
    request: &mut http::Request<B>,
) -> Result<Bytes, Malformed> {
    let (len, mut block) = split(&message)?;
    *request.version_mut() = Version::HTTP_2;
    *request.method_mut() = match take_text(&mut block)? {
        [] => Method::POST,
        name => Method::from_bytes(name).or(Err(Malformed("its method is invalid")))?,
    };
    known_paths::parse_into(take_text(&mut block)?, request.uri_mut())
        .or(Err(Malformed("its URI is invalid")))?;
    match block {
        [TE_TRAILERS, GRPC_CONTENT_TYPE, END, ..] => *request.headers_mut() = USUAL_REQUEST.clone(),
        _ => take_fields(&mut block, request.headers_mut())?,
    }
    Ok(first_bytes(message, len))
}

pub(crate) fn write_response(
    head: Option<(StatusCode, &HeaderMap)>,
    data: Bytes,
    trailers: Option<&HeaderMap>,
) -> Result<Vec<u8>, Status> {
    seal(data, Vec::new(), |block| {
        block.put_u8(head.map_or(0, |_| HAS_HEAD) | trailers.map_or(0, |_| HAS_TRAILERS));
        if let Some((status, headers)) = head {
            block.put_u16_le(status.as_u16());
            put_fields(block, headers);
        }
        trailers.into_iter().for_each(|trailers| put_fields(block, trailers));
    })
}

/// The first envelope of a response has its head, which fills in a new `response`. The last, which may
/// be the same, has any trailers.
#[inline(always)]
pub(crate) fn read_response<B>(
    message: Message<'_>,
    response: Option<&mut http::Response<B>>,
) -> Result<Arrived, Malformed> {
    let (len, mut block) = split(&message)?;
    let has = block.try_get_u8().or(Err(CUT_SHORT))?;
    if response.is_some() != (has & HAS_HEAD != 0) {
        return Err(Malformed("the response has no head, or two"));
    } else if let Some(response) = response {
        let status = StatusCode::from_u16(block.try_get_u16_le().or(Err(CUT_SHORT))?);
        *response.status_mut() = status.or(Err(Malformed("its status is invalid")))?;
        *response.version_mut() = Version::HTTP_2;
        if let [GRPC_CONTENT_TYPE, END, rest @ ..] = block {
            // With room for the status, which tonic adds to the head of a lone message.
            *response.headers_mut() = HeaderMap::with_capacity(3);
            response.headers_mut().insert(CONTENT_TYPE, APPLICATION_GRPC);
            block = rest;
        } else {
            take_fields(&mut block, response.headers_mut())?;
        }
    }
    let trailers = match block {
        _ if has & HAS_TRAILERS == 0 => None,
        [STATUS_OK, END, ..] => Some(Trailers::Usual(&USUAL_TRAILERS)),
        _ => {
            let mut fields = Box::default();
            take_fields(&mut block, &mut fields)?;
            Some(Trailers::Other(fields))
        }
    };
    Ok(Arrived::new(first_bytes(message, len), trailers))
}

/// Long data is not copied if nothing else holds its buffer.
#[inline]
fn seal(
    data: Bytes,
    mut spare: Vec<u8>,
    write_block: impl FnOnce(&mut Vec<u8>),
) -> Result<Vec<u8>, Status> {
    let len = data.len();
    let copied = if len <= COPIED { &data[..] } else { &[] };
    spare.clear();
    spare.reserve_exact(copied.len() + USUAL_BLOCK);
    spare.extend_from_slice(copied);
    write_block(&mut spare);
    let block_len = spare.len() - copied.len();
    let block_len = u16::try_from(block_len).map_err(|_| {
        Status::resource_exhausted(format!(
            "the metadata takes {block_len} bytes, over the limit of {}",
            u16::MAX
        ))
    })?;
    spare.extend_from_slice(&block_len.to_le_bytes());
    if len <= COPIED {
        return Ok(spare);
    }
    let mut envelope = Vec::from(data);
    // Left to grow by itself, the buffer would double.
    envelope.reserve_exact(spare.len());
    envelope.extend_from_slice(&spare);
    Ok(envelope)
}

/// The length of an envelope's data, and its block. A later release may add to the end of that.
fn split(envelope: &[u8]) -> Result<(usize, &[u8]), Malformed> {
    let (rest, block_len) = envelope.split_last_chunk().ok_or(CUT_SHORT)?;
    let len = rest.len().checked_sub(u16::from_le_bytes(*block_len).into()).ok_or(CUT_SHORT)?;
    Ok((len, &rest[len..]))
}

#[inline]
fn first_bytes(message: Message<'_>, len: usize) -> Bytes {
    let mut bytes = message.into_shared();
    bytes.truncate(len);
    bytes
}

/// A length that does not fit makes the whole block too long, which `seal` refuses.
#[inline]
fn put_text(block: &mut Vec<u8>, text: &[u8]) {
    block.extend_from_slice(&(text.len() as u16).to_le_bytes());
    block.extend_from_slice(text);
}

fn take_text<'a>(block: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = block.try_get_u16_le().or(Err(CUT_SHORT))?;
    block.split_off(..len.into()).ok_or(CUT_SHORT)
}

#[inline]
fn put_fields(block: &mut Vec<u8>, fields: &HeaderMap) {
    for (name, value) in fields {
        match value.as_bytes() {
            bytes if name == CONTENT_TYPE && bytes == b"application/grpc" => {
                block.push(GRPC_CONTENT_TYPE)
            }
            bytes if name == TE && bytes == b"trailers" => block.push(TE_TRAILERS),
            b"0" if name.as_str().as_bytes() == b"grpc-status" => block.push(STATUS_OK),
            _ => put_literal(block, name, value),
        }
    }
    block.push(END);
}

#[inline(never)]
fn put_literal(block: &mut Vec<u8>, name: &HeaderName, value: &HeaderValue) {
    block.push(if value.is_sensitive() { SENSITIVE } else { LITERAL });
    put_text(block, name.as_ref());
    put_text(block, value.as_bytes());
}

fn take_fields(block: &mut &[u8], fields: &mut HeaderMap) -> Result<(), Malformed> {
    loop {
        let (name, value) = match block.try_get_u8().or(Err(CUT_SHORT))? {
            END => return Ok(()),
            GRPC_CONTENT_TYPE => (CONTENT_TYPE, APPLICATION_GRPC),
            TE_TRAILERS => (TE, TRAILERS),
            STATUS_OK => (GRPC_STATUS, OK),
            form @ (LITERAL | SENSITIVE) => take_literal(block, form == SENSITIVE)?,
            _ => return Err(Malformed("a field is of an unknown form")),
        };
        // One byte could else stand for a field, whose entry here takes a hundred.
        if fields.len() == MOST_FIELDS {
            return Err(Malformed("it has over 4096 fields"));
        }
        fields.try_append(name, value).or(Err(Malformed("its fields do not fit a map")))?;
    }
}

fn take_literal(
    block: &mut &[u8],
    is_sensitive: bool,
) -> Result<(HeaderName, HeaderValue), Malformed> {
    let name = HeaderName::from_bytes(take_text(block)?)
        .or(Err(Malformed("a field's name is invalid")))?;
    let mut value = HeaderValue::from_bytes(take_text(block)?)
        .or(Err(Malformed("a field's value is invalid")))?;
    value.set_sensitive(is_sensitive);
    // Tonic panics at a status whose details it cannot decode.
    const BASE64: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    if name == GRPC_DETAILS && BASE64.decode(&value).is_err() {
        return Err(Malformed("the details of its status are not Base64"));
    }
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn fields(list: &[(&'static str, &'static str)]) -> HeaderMap {
        list.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn request(method: Method, uri: &str, headers: HeaderMap) -> http::Request<()> {
        let mut head = http::Request::builder().method(method).uri(uri).body(()).unwrap();
        *head.headers_mut() = headers;
        head
    }

    fn request_in(envelope: &[u8]) -> Result<http::Request<Bytes>, Malformed> {
        let mut request = http::Request::default();
        *request.body_mut() = read_request(envelope.into(), &mut request)?;
        Ok(request)
    }

    fn response_in(envelope: &[u8], has_head: bool) -> Result<http::Response<Arrived>, Malformed> {
        let mut response = http::Response::new(());
        let body = read_response(envelope.into(), has_head.then_some(&mut response))?;
        Ok(response.map(|()| body))
    }

    fn any_fields() -> impl Strategy<Value = HeaderMap> {
        let name = prop::sample::select(&["te", "content-type", "grpc-status", "a", "b-bin"][..]);
        let usual = prop::sample::select(&["trailers", "application/grpc", "0"][..]);
        let value = prop_oneof![usual.prop_map(Vec::from), vec(0x80..=0xff_u8, 0..300)];
        vec((name, value), 0..6).prop_map(|list| {
            let entry = |(name, value): (_, Vec<u8>)| {
                (HeaderName::from_static(name), value.try_into().unwrap())
            };
            list.into_iter().map(entry).collect()
        })
    }

    #[test]
    fn the_layout_is_pinned() {
        let headers =
            fields(&[("te", "trailers"), ("content-type", "application/grpc"), ("k", "v")]);
        let written =
            write_request(&request(Method::POST, "/s/m", headers), "data".into(), "stale".into())
                .unwrap();
        assert_eq!(written, b"data\0\0\x04\0/s/m\x04\x03\x01\x01\0k\x01\0v\0\x12\0");

        let (headers, trailers) =
            (fields(&[("content-type", "application/grpc")]), fields(&[("grpc-status", "0")]));
        let written =
            write_response(Some((StatusCode::OK, &headers)), "data".into(), Some(&trailers));
        assert_eq!(written.unwrap(), b"data\x03\xc8\0\x03\0\x05\0\x07\0");
    }

    #[test]
    fn the_usual_fields_read_the_same_alone_and_before_others() {
        let (te, content_type) = (("te", "trailers"), ("content-type", "application/grpc"));
        for more in [&[][..], &[("k", "v")]] {
            let with_more = |usual: &[_]| fields(&[usual, more].concat());
            let head = request(Method::POST, "/s/m", with_more(&[te, content_type]));
            let read = request_in(&write_request(&head, Bytes::new(), Vec::new()).unwrap());
            assert_eq!(read.unwrap().headers(), head.headers());

            let (head, trailers) = (with_more(&[content_type]), with_more(&[("grpc-status", "0")]));
            let written =
                write_response(Some((StatusCode::OK, &head)), Bytes::new(), Some(&trailers));
            let (read, body) = response_in(&written.unwrap(), true).unwrap().into_parts();
            assert_eq!((read.headers, body.trailers.map(HeaderMap::from)), (head, Some(trailers)));
        }
    }

    #[test]
    fn a_sensitive_value_stays_so() {
        let mut headers = fields(&[("authorization", "secret"), ("tenant", "blue")]);
        headers.get_mut("authorization").unwrap().set_sensitive(true);
        let written =
            write_request(&request(Method::POST, "/s/m", headers), Bytes::new(), Vec::new())
                .unwrap();
        let shown = format!("{:?}", request_in(&written).unwrap());
        assert!(shown.contains("blue") && !shown.contains("secret"), "{shown}");
    }

    #[test]
    fn metadata_over_the_limit_is_refused_whole() {
        for (len, fits) in [(65_520, true), (65_521, false), (65_536 + 10, false)] {
            let headers = [(HeaderName::from_static("k"), "x".repeat(len).parse().unwrap())];
            let head = request(Method::POST, "/s/m", headers.into_iter().collect());
            match write_request(&head, Bytes::new(), Vec::new()) {
                Ok(written) => {
                    assert!(fits && request_in(&written).unwrap().headers() == head.headers())
                }
                Err(status) => assert!(!fits && status.code() == tonic::Code::ResourceExhausted),
            }
        }
        let flood = seal(Bytes::new(), Vec::new(), |block| {
            block.extend([HAS_TRAILERS].iter().chain(&[STATUS_OK; 60_000]))
        });
        assert_eq!(
            response_in(&flood.unwrap(), false).err(),
            Some(Malformed("it has over 4096 fields"))
        );
    }

    #[test]
    fn details_that_would_panic_tonic_are_refused() {
        for (details, is_valid) in
            [("YQ", true), ("YQ==", true), ("Y", false), ("YR", false), ("a b", false)]
        {
            let trailers = fields(&[("grpc-status", "3"), (GRPC_DETAILS, details)]);
            let read =
                response_in(&write_response(None, Bytes::new(), Some(&trailers)).unwrap(), false);
            let status = read.ok().and_then(|response| {
                Status::from_header_map(&response.into_body().trailers?.into())
            });
            assert_eq!(
                status.as_ref().map(Status::details),
                is_valid.then_some(&b"a"[..]),
                "{details}"
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_request_arrives_as_it_left(
            method in prop::sample::select(&[Method::POST, Method::GET][..]),
            uri in prop::sample::select(&["/s/m", "/base/s/m?x", "https://db.example:1/s/m"][..]),
            headers in any_fields(),
            len in prop_oneof![0..10_usize, COPIED - 2..COPIED + 200],
        ) {
            let (head, data) = (request(method, uri, headers), Bytes::from(vec![7; len]));
            let read = request_in(&write_request(&head, data.clone(), vec![1; 300]).unwrap()).unwrap();
            prop_assert_eq!((read.method(), read.uri()), (head.method(), head.uri()));
            prop_assert_eq!((read.headers(), read.body()), (head.headers(), &data));
        }

        #[test]
        fn a_response_arrives_as_it_left_and_a_spoilt_one_never_panics(
            head in prop::option::of((100..600_u16, any_fields())),
            trailers in prop::option::of(any_fields()),
            changes in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        ) {
            let head = head.as_ref().map(|(code, fields)| (StatusCode::from_u16(*code).unwrap(), fields));
            let mut written = write_response(head, "data".into(), trailers.as_ref()).unwrap();
            let read = response_in(&written, head.is_some()).unwrap();
            prop_assert_eq!(head.map(|_| (read.status(), read.headers())), head);
            let body = read.into_body();
            prop_assert_eq!((&body.data[..], &body.trailers.map(HeaderMap::from)), (&b"data"[..], &trailers));
            prop_assert!(response_in(&written, head.is_none()).is_err());
            for (place, byte) in changes {
                *place.get_mut(&mut written) = byte;
                for spoilt in [&written[..], &written[..place.index(written.len())]] {
                    let response = response_in(spoilt, head.is_some()).map(|read| read.into_body().data);
                    let request = request_in(spoilt).map(http::Request::into_body);
                    prop_assert!([response, request].iter().flatten().all(|data| spoilt.starts_with(data)));
                }
            }
        }
    }
}
