//! What requests of the other kinds carry: headers and segments.

use packet_codec::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::hex;

const SEGMENT_KINDS: [SegmentKind; 4] =
    [SegmentKind::Credit, SegmentKind::Batch, SegmentKind::Single, SegmentKind::HalfClose];

fn block<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    entries.into_iter().flat_map(|(key, value)| Headers::entry(key, value).unwrap()).collect()
}

fn with_headers(body: &[u8], block: &[u8]) -> Vec<u8> {
    [body, block, &Headers::parse(block).unwrap().length_field()].concat()
}

/// Peers of other releases rely on each of these bytes.
#[test]
fn kinds_headers_and_segments_are_laid_out_as_specified() {
    assert_eq!([Features::HEADERS.0, Features::STREAMS.0], [0x40, 0x80]);
    let statuses = [Status::STREAM_CANCELLED, Status::STREAM_SHUT_DOWN, Status::NO_SUCH_STREAM];
    assert_eq!(statuses.map(|status| status.0), [5, 6, 0x86]);
    assert_eq!((Label::NO_REPLY_STREAM.status.0, Label::NO_REPLY_STREAM.code), (4, 1));
    let kinds = [
        RequestKind::PLAIN,
        RequestKind::HEADERS,
        RequestKind::CHECK,
        RequestKind::STREAM,
        RequestKind::SEGMENT,
    ];
    assert_eq!(kinds.map(|kind| kind.label(9).status.0), [0, 1, 2, 3, 4]);

    let message = with_headers(b"hi", &block([("id", &b"\x7f"[..]), ("k", b"")]));
    assert_eq!(message, hex("68 69  02 01 00 69 64 7f  01 00 00 6b  0a 00"));

    let segment =
        |kind, is_from_opener| Segment { kind, is_from_opener, stream: 0x102, offset: 0x304 };
    assert_eq!(SEGMENT_KINDS.map(|kind| segment(kind, false).code()), [0, 1, 2, 3]);
    assert_eq!(SEGMENT_KINDS.map(|kind| segment(kind, true).code()), [4, 5, 6, 7]);
    let trailer = segment(SegmentKind::Batch, true).trailer();
    assert_eq!(trailer[..], hex("02 01 00 00 00 00 00 00  04 03 00 00 00 00 00 00"));
    assert_eq!(Segment::split_batch(&hex("02 00 68 69  00 00")), Some((&b"hi"[..], &[0, 0][..])));
    assert_eq!((Segment::FIRST_CREDIT, Segment::span(10)), (65_536, 266));
}

#[test]
fn a_key_has_1_to_255_bytes_and_a_block_up_to_16_kib() {
    let fits = |key: usize, value| Headers::entry(&"k".repeat(key), &vec![0; value]).is_some();
    assert_eq!([0, 1, 255, 256].map(|key| fits(key, 0)), [false, true, true, false]);
    assert_eq!([16_380, 16_381, 65_536].map(|value| fits(1, value)), [true, false, false]);

    let pair = |value| block([("a", &[0; 16_000][..]), ("b", &vec![0; value])]);
    assert_eq!(Headers::parse(&pair(376)).map(|all| all.as_bytes().len()), Some(16 << 10));
    assert_eq!(Headers::parse(&pair(377)), None);
}

#[test]
fn a_malformed_block_is_refused_whole() {
    for (message, fault) in [
        ("00", "the length is cut short"),
        ("01 00 00 6b  05 00", "the block would start before the message"),
        ("00 00 00  03 00", "a key is empty"),
        ("01 00 00 ff  04 00", "a key is not UTF-8"),
        ("01 02 00 6b 00  05 00", "a value is cut short"),
        ("01 00 00 6b 01  05 00", "a byte is left over"),
    ] {
        assert_eq!(Headers::split(&hex(message)), None, "{fault}");
    }
}

#[test]
fn a_segment_needs_a_known_code_and_a_whole_trailer() {
    assert_eq!(Segment::split(7, &[0; 16]).map(|(_, payload)| payload.len()), Some(0));
    assert_eq!(Segment::split(7, &[0; 15]), None);
    assert!((8..=u16::MAX).all(|code| Segment::split(code, &[0; 16]).is_none()));
    for cut in [&[][..], &[0], &[2, 0, 9]] {
        assert_eq!(Segment::split_batch(cut), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn headers_read_back_in_order_apart_from_the_body(
        body in vec(any::<u8>(), 0..40),
        entries in vec((vec(any::<char>(), 1..60), vec(any::<u8>(), 0..300)), 0..8),
    ) {
        let keys = Vec::from_iter(entries.iter().map(|(key, _)| String::from_iter(key)));
        let entries = keys.iter().zip(&entries).map(|(key, (_, value))| (&key[..], &value[..]));
        let message = with_headers(&body, &block(entries.clone()));
        let (read, headers) = Headers::split(&message).unwrap();
        prop_assert_eq!(read, body);
        prop_assert!(headers.eq(entries));
    }

    /// Small bytes make lengths that often fit.
    #[test]
    fn whatever_reads_as_headers_is_written_the_same(bytes in vec(0u8..3, 0..12)) {
        let message = [&bytes[..], &[bytes.len() as u8, 0]].concat();
        let read = Headers::split(&message);
        prop_assert_eq!(read.is_some(), Headers::parse(&bytes).is_some());
        if let Some((body, headers)) = read {
            prop_assert_eq!(with_headers(body, &block(headers)), message);
        }
    }

    #[test]
    fn a_segment_reads_back_apart_from_its_payload(
        kind in 0usize..4,
        (is_from_opener, stream, offset) in any::<(bool, u64, u64)>(),
        payload in vec(any::<u8>(), 0..40),
    ) {
        let segment = Segment { kind: SEGMENT_KINDS[kind], is_from_opener, stream, offset };
        let message = [&payload[..], &segment.trailer()].concat();
        prop_assert_eq!(Segment::split(segment.code(), &message), Some((segment, &payload[..])));
    }
}
