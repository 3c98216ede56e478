//! The Rondo messages that carry the heads and the trailers of HTTP requests and responses.
//!
//! An **envelope** is some of the body, then a block that describes the rest, then that block's length.
//! The block follows the data so that a long gRPC message need not move to make room for it.
//! `docs/protocol.md` has the layout.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::{Buf, BufMut, Bytes};
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version, request};
use rondo::Message;
use tonic::Status;

use crate::body::Arrived;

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

pub(crate) fn write_request(head: &request::Parts, data: Bytes) -> Result<Vec<u8>, Status> {
    seal(data, |block| {
        let method = if head.method == Method::POST { "" } else { head.method.as_str() };
        put_text(block, method.as_bytes());
        match head.uri.path_and_query().filter(|_| head.uri.authority().is_none()) {
            Some(path) => put_text(block, path.as_str().as_bytes()),
            None => put_text(block, head.uri.to_string().as_bytes()),
        }
        put_fields(block, &head.headers);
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
    *request.uri_mut() =
        Uri::try_from(take_text(&mut block)?).or(Err(Malformed("its URI is invalid")))?;
    take_fields(&mut block, request.headers_mut())?;
    Ok(first_bytes(message, len))
}

pub(crate) fn write_response(
    head: Option<(StatusCode, &HeaderMap)>,
    data: Bytes,
    trailers: Option<&HeaderMap>,
) -> Result<Vec<u8>, Status> {
    seal(data, |block| {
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
#[inline]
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
        take_fields(&mut block, response.headers_mut())?;
    }
    let mut trailers = (has & HAS_TRAILERS != 0).then(HeaderMap::new);
    trailers.iter_mut().try_for_each(|trailers| take_fields(&mut block, trailers))?;
    Ok(Arrived::new(first_bytes(message, len), trailers))
}

/// Long data is not copied if nothing else holds its buffer.
fn seal(data: Bytes, write_block: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u8>, Status> {
    let len = data.len();
    let mut envelope = if len <= COPIED {
        let mut envelope = Vec::with_capacity(len + USUAL_BLOCK);
        envelope.extend_from_slice(&data);
        write_block(&mut envelope);
        envelope
    } else {
        // Left to grow by itself, the buffer would double.
        let (mut envelope, mut block) = (Vec::from(data), Vec::with_capacity(USUAL_BLOCK));
        write_block(&mut block);
        envelope.reserve_exact(block.len() + size_of::<u16>());
        envelope.extend_from_slice(&block);
        envelope
    };
    let block_len = envelope.len() - len;
    envelope.put_u16_le(block_len.try_into().map_err(|_| {
        Status::resource_exhausted(format!(
            "the metadata takes {block_len} bytes, over the limit of {}",
            u16::MAX
        ))
    })?);
    Ok(envelope)
}

/// The length of an envelope's data, and its block. A later release may add to the end of that.
fn split(envelope: &[u8]) -> Result<(usize, &[u8]), Malformed> {
    let (rest, block_len) = envelope.split_last_chunk().ok_or(CUT_SHORT)?;
    let len = rest.len().checked_sub(u16::from_le_bytes(*block_len).into()).ok_or(CUT_SHORT)?;
    Ok((len, &rest[len..]))
}

fn first_bytes(message: Message<'_>, len: usize) -> Bytes {
    let mut bytes = message.into_shared();
    bytes.truncate(len);
    bytes
}

/// A length that does not fit makes the whole block too long, which `seal` refuses.
fn put_text(block: &mut Vec<u8>, text: &[u8]) {
    block.put_u16_le(text.len() as u16);
    block.extend_from_slice(text);
}

fn take_text<'a>(block: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = block.try_get_u16_le().or(Err(CUT_SHORT))?;
    block.split_off(..len.into()).ok_or(CUT_SHORT)
}

fn put_fields(block: &mut Vec<u8>, fields: &HeaderMap) {
    for (name, value) in fields {
        match value.as_bytes() {
            b"application/grpc" if name == CONTENT_TYPE => block.push(GRPC_CONTENT_TYPE),
            b"trailers" if name == TE => block.push(TE_TRAILERS),
            b"0" if name == GRPC_STATUS => block.push(STATUS_OK),
            bytes => {
                block.push(if value.is_sensitive() { SENSITIVE } else { LITERAL });
                put_text(block, name.as_ref());
                put_text(block, bytes);
            }
        }
    }
    block.push(END);
}

fn take_fields(block: &mut &[u8], fields: &mut HeaderMap) -> Result<(), Malformed> {
    loop {
        let (name, value) = match block.try_get_u8().or(Err(CUT_SHORT))? {
            END => return Ok(()),
            GRPC_CONTENT_TYPE => {
                (CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") })
            }
            TE_TRAILERS => (TE, const { HeaderValue::from_static("trailers") }),
            STATUS_OK => (GRPC_STATUS, const { HeaderValue::from_static("0") }),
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

    fn request(method: Method, uri: &str, headers: HeaderMap) -> request::Parts {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.method, head.uri, head.headers) = (method, uri.parse().unwrap(), headers);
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
            write_request(&request(Method::POST, "/s/m", headers), "data".into()).unwrap();
        assert_eq!(written, b"data\0\0\x04\0/s/m\x04\x03\x01\x01\0k\x01\0v\0\x12\0");

        let (headers, trailers) =
            (fields(&[("content-type", "application/grpc")]), fields(&[("grpc-status", "0")]));
        let written =
            write_response(Some((StatusCode::OK, &headers)), "data".into(), Some(&trailers));
        assert_eq!(written.unwrap(), b"data\x03\xc8\0\x03\0\x05\0\x07\0");
    }

    #[test]
    fn a_sensitive_value_stays_so() {
        let mut headers = fields(&[("authorization", "secret"), ("tenant", "blue")]);
        headers.get_mut("authorization").unwrap().set_sensitive(true);
        let written = write_request(&request(Method::POST, "/s/m", headers), Bytes::new()).unwrap();
        let shown = format!("{:?}", request_in(&written).unwrap());
        assert!(shown.contains("blue") && !shown.contains("secret"), "{shown}");
    }

    #[test]
    fn metadata_over_the_limit_is_refused_whole() {
        for (len, fits) in [(65_520, true), (65_521, false), (65_536 + 10, false)] {
            let headers = [(HeaderName::from_static("k"), "x".repeat(len).parse().unwrap())];
            let head = request(Method::POST, "/s/m", headers.into_iter().collect());
            match write_request(&head, Bytes::new()) {
                Ok(written) => {
                    assert!(fits && *request_in(&written).unwrap().headers() == head.headers)
                }
                Err(status) => assert!(!fits && status.code() == tonic::Code::ResourceExhausted),
            }
        }
        let flood = seal(Bytes::new(), |block| {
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
            let status = read
                .ok()
                .and_then(|response| Status::from_header_map(&response.into_body().trailers?));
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
            let read = request_in(&write_request(&head, data.clone()).unwrap()).unwrap();
            prop_assert_eq!((read.method(), read.uri()), (&head.method, &head.uri));
            prop_assert_eq!((read.headers(), read.body()), (&head.headers, &data));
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
            prop_assert_eq!((&read.body().data[..], &read.body().trailers), (&b"data"[..], &trailers));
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
