//! Rondo's frames: the bytes that the specification shows, round trips, and hostile input.

mod kinds;

use packet_codec::wire::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CALL: CallRef = CallRef { slot: 0, number: 0xffff_fff0 };

fn header(flags: Flags, token: u64, number: u64) -> Header {
    Header { version: VERSION, flags, to_shard: 0, from_shard: 0, token: Token(token), number }
}

fn write(header: &Header, frames: &[Frame<'_>]) -> Vec<u8> {
    let mut buffer = vec![0xaa; 4096];
    let mut writer = Writer::new(&mut buffer, header.flags.contains(Flags::CRC));
    assert!(frames.iter().all(|frame| writer.push(frame)));
    let len = writer.finish(header);
    buffer.truncate(len);
    buffer
}

fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn whole(direction: Direction, code: u16, bytes: &[u8]) -> Frame<'_> {
    Frame::Whole(Whole { direction, call: CALL, label: Label { status: Status::OK, code }, bytes })
}

fn every_kind(bytes: &[u8]) -> Vec<Frame<'_>> {
    let parameters = Parameters {
        features: Features::CRC,
        max_message: 1,
        idle_timeout_millis: 2,
        slots: 3,
        max_datagram: 4,
        credit: 5,
        fill_credit: 6,
    };
    let hello = Hello { secret: 7, issued: 8, parameters };
    let (direction, call) = (Direction::Reply, CallRef { slot: 9, number: 10 });
    let label = Label { status: Status::APPLICATION, code: 11 };
    let total = 32 + bytes.len() as u32;
    let mut demand = Demand::default();
    (demand.window, demand.oldest, demand.sees_queue) = (23, 24, true);
    demand.runs[0] = Run { rank: 25, messages: 26, packets: 27 };
    vec![
        whole(Direction::Request, 12, bytes),
        Frame::Fragment(Fragment { direction, call, label, total, offset: 32, bytes }),
        Frame::Ack(Ack {
            largest: 13,
            run: 0,
            bitmap: &[[14; 8]],
            held_nanos: 15,
            waited: 16,
            credit: 17,
        }),
        Frame::FillAck(FillAck { direction, call, offset: 32, len: 18, credit: 19 }),
        Frame::Ping { settled: 20 },
        Frame::Cancel(call),
        Frame::Close(CloseCode::Mtu(21)),
        Frame::Confirm(hello),
        Frame::Connect(hello),
        Frame::Challenge(hello),
        Frame::Refuse(Refusal::SessionLimit(22)),
        Frame::Reset,
        Frame::Demand(demand),
        Frame::Marks(28),
        Frame::Hold(call),
        Frame::Resume(call),
        Frame::Favour(29),
        Frame::PathChallenge(0x3132_3334_3536_3738),
        Frame::PathResponse(0x4142_4344_4546_4748),
        Frame::Deadline(0x5152_5354),
    ]
}

#[test]
fn the_specifications_example_is_what_is_written() {
    let request = write(
        &header(Flags::TRACKED | Flags::ACK_NOW, 0x1122_3344_5566_7788, 2),
        &[whole(Direction::Request, 1, b"hi")],
    );
    let expected = "01 18 00 00  88 77 66 55 44 33 22 11  02 00 00 00 00 00 00 00
                    02 00 00 00  f0 ff ff ff  01 00  02 00  68 69";
    assert_eq!(request, hex(expected));

    let ack = Ack { largest: 2, run: 2, bitmap: &[], held_nanos: 500, waited: 0, credit: 64 };
    let reply = write(
        &header(Flags::TRACKED, 0x1122_3344_5566_7789, 1),
        &[Frame::Ack(ack), whole(Direction::Reply, 0, b"ok")],
    );
    let expected = "01 08 00 00  89 77 66 55 44 33 22 11  01 00 00 00 00 00 00 00
                    01 00 40 00  02 00 00 00  f4 01 00 00  00 00  02 00
                    03 00 00 00  f0 ff ff ff  00 00  02 00  6f 6b";
    assert_eq!(reply, hex(expected));
}

/// Peers of other releases rely on each of these bytes.
#[test]
fn version_1_is_laid_out_as_specified() {
    let hello = "07 00 00 00 00 00 00 00  08 00 00 00 00 00 00 00  01 00 00 00  01 00 00 00
                 02 00 00 00  03 00  04 00  05 00  06 00";
    let expected = format!(
        "02 00 00 00 f0 ff ff ff 0c 00 01 00 78
         05 01 09 00 0a 00 00 00 0b 00 01 00 21 00 00 00 20 00 00 00 78
         01 01 11 00 0d 00 00 00 0f 00 00 00 10 00 00 00 0e 0e 0e 0e 0e 0e 0e 0e
         06 01 09 00 0a 00 00 00 20 00 00 00 12 00 00 00 13 00
         10 00 08 00 14 00 00 00 00 00 00 00
         11 00 08 00 0a 00 00 00 09 00 00 00
         12 02 04 00 15 00 00 00
         13 00 24 00 {hello}  20 00 24 00 {hello}  21 00 24 00 {hello}
         22 02 04 00 16 00 00 00
         23 00 00 00
         14 01 0c 00 17 00 18 00 19 00 1a 00 1b 00 00 00
         15 00 04 00 1c 00 00 00
         16 00 08 00 0a 00 00 00 09 00 00 00
         17 00 08 00 0a 00 00 00 09 00 00 00
         18 1d 00 00
         19 00 08 00 38 37 36 35 34 33 32 31
         1a 00 08 00 48 47 46 45 44 43 42 41
         1b 00 04 00 54 53 52 51"
    );
    assert_eq!(write(&header(Flags::NONE, 0, 0), &every_kind(b"x"))[Header::LEN..], hex(&expected));
}

#[test]
fn the_crc_is_castagnolis() {
    let datagram = write(&header(Flags::CRC, 1, 2), &[Frame::Reset]);
    let (covered, trailer) = datagram.split_last_chunk().unwrap();
    let bitwise = covered.iter().fold(u32::MAX, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1)))
    });
    assert_eq!(u32::from_le_bytes(*trailer), !bitwise);
}

#[test]
fn what_a_later_version_may_add_is_skipped() {
    let mut datagram = write(&header(Flags::NONE, 0, 0), &[]);
    datagram
        .extend(hex("7f 01 03 00 aa bb cc   10 00 0a 00 05 00 00 00 00 00 00 00 ee ee   00 ff"));
    let frames: Vec<_> = parse(&datagram).unwrap().1.collect();
    assert_eq!(frames, [Ok(Frame::Unknown(0x7f)), Ok(Frame::Ping { settled: 5 })]);
}

#[test]
fn a_fragment_outside_its_message_or_off_a_boundary_is_malformed() {
    for (total, offset, len) in
        [(16, 16, 1), (64, 8, 16), (64, 0, 17), (64, 0, 0), (8, u32::MAX - 15, 24)]
    {
        let (direction, label, bytes) = (Direction::Request, Label::default(), &vec![0; len]);
        let part = Fragment { direction, call: CALL, label, total, offset, bytes };
        let datagram = write(&header(Flags::NONE, 0, 0), &[Frame::Fragment(part), Frame::Reset]);
        assert_eq!(parse(&datagram).unwrap().1.collect::<Vec<_>>(), [Err(ParseError::Frame(4))]);
    }
}

#[test]
fn a_bitmap_is_aligned_to_packet_numbers() {
    // Packets 130, 128 and 127 arrived.
    let bitmap = &[0b101_u64.to_le_bytes(), (1_u64 << 63).to_le_bytes()];
    let ack = Ack { largest: 130, run: 0, bitmap, held_nanos: 0, waited: 0, credit: 0 };
    let covered: Vec<u64> =
        (0..=130).filter(|behind| ack.covers(*behind)).map(|behind| 130 - behind).collect();
    assert_eq!(covered, [130, 128, 127]);
    assert!(!ack.covers(u64::MAX));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn what_fits_reads_back_and_the_rest_is_refused(
        bytes in prop::collection::vec(any::<u8>(), 1..100), room in 24usize..600, crc: bool, pad: bool,
    ) {
        let header = header(if crc { Flags::CRC } else { Flags::NONE }, 1, 2);
        let mut buffer = vec![0xaa; room];
        let mut writer = Writer::new(&mut buffer, crc);
        let mut frames = every_kind(&bytes);
        frames.retain(|frame| writer.push(frame));
        if pad {
            writer.pad();
        }
        let len = writer.finish(&header);
        prop_assert!(!pad || len == room);
        let (read, rest) = parse(&buffer[..len]).unwrap();
        prop_assert_eq!(read, header);
        prop_assert_eq!(rest.collect::<Result<Vec<_>, _>>(), Ok(frames));
    }

    #[test]
    fn a_cut_datagram_yields_only_frames_that_were_written(cut in 0usize..360) {
        let frames = every_kind(b"some bytes");
        let datagram = write(&header(Flags::NONE, 1, 2), &frames);
        match parse(&datagram[..cut.min(datagram.len())]) {
            Ok((_, read)) => prop_assert!(frames.starts_with(&read.flatten().collect::<Vec<_>>())),
            Err(error) => prop_assert!(cut < Header::LEN && error == ParseError::Truncated),
        }
    }

    #[test]
    fn the_crc_catches_any_changed_byte(at in 2usize..200, flip in 1u8..) {
        let mut datagram = write(&header(Flags::CRC, 1, 2), &every_kind(b"x"));
        datagram[at] ^= flip;
        prop_assert_eq!(parse(&datagram).err(), Some(ParseError::Crc));
    }
}

#[test]
fn a_short_message_is_written_as_any_other_is() {
    let (block, call, label) = (
        std::array::from_fn::<u8, 32, _>(|at| at as u8 + 1),
        CallRef { slot: 3, number: 9 },
        Label::default(),
    );
    let header = Header::peek(&[1; Header::LEN]).unwrap();
    for len in 0..=32 {
        let (mut usual, mut short) = ([0; 64], [0; 64]);
        let whole = Whole { direction: Direction::Reply, call, label, bytes: &block[..len.into()] };
        let end = Writer::single(&mut usual, &header, &Frame::Whole(whole));
        let mut writer = Writer::new(&mut short, false);
        assert!(!writer.push_short((Direction::Reply, call, label), &block, 33));
        assert!(writer.push_short((Direction::Reply, call, label), &block, len));
        assert!(!writer.push_short((Direction::Reply, call, label), &block, 0));
        assert_eq!((writer.finish(&header), &short[..end]), (end, &usual[..end]));
    }
}
