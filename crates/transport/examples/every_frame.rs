//! Writes a synthetic capture with one datagram for each kind of Rondo frame, and some bad ones.
//!
//! `cargo run -p rondo-transport --example every_frame -- FILE.pcap`. The Wireshark dissector is
//! checked against it.

use packet_codec::wire::{
    Ack, CallRef, CloseCode, Demand, Direction, Features, FillAck, Flags, Fragment, Frame, Header,
    Headers, Hello, Label, Parameters, Refusal, RequestKind, Run, Segment, SegmentKind, Status,
    Token, VERSION, Whole, Writer,
};
use rondo_transport::memory::MemoryTransport;
use rondo_transport::{Capture, DscpMap, Pcap, Transmit, Transport, steering};

fn datagram(flags: Flags, frames: &[Frame<'_>], is_padded: bool) -> Vec<u8> {
    let token = Token(0x1122_3344_5566_7789);
    let header =
        Header { version: VERSION, flags, to_shard: 2, from_shard: 3, token, number: 1 << 40 };
    let mut buffer = vec![0; 200];
    let mut writer = Writer::new(&mut buffer, flags.contains(Flags::CRC));
    assert!(frames.iter().all(|frame| writer.push(frame)));
    if is_padded {
        writer.pad();
    }
    let len = writer.finish(&header);
    buffer.truncate(len);
    buffer
}

fn datagrams() -> Vec<Vec<u8>> {
    let parameters = Parameters {
        features: Features::CRC,
        max_message: 64 << 20,
        idle_timeout_millis: 30_000,
        slots: 1024,
        max_datagram: 1472,
        credit: 500,
        fill_credit: 600,
    };
    let hello = |secret| Hello { secret, issued: 77, parameters };
    let call = CallRef { slot: 7, number: 4_000_000_000 };
    let method = Label { status: Status::OK, code: 513 };
    let error = Label { status: Status::APPLICATION, code: 404 };
    let whole = |direction, label, bytes| Frame::Whole(Whole { direction, call, label, bytes });
    let part = |direction, label| {
        Frame::Fragment(Fragment {
            direction,
            call,
            label,
            total: 100_000,
            offset: 4096,
            bytes: &[9; 32],
        })
    };
    let ack =
        Ack { largest: 70_000, run: 12, bitmap: &[], held_nanos: 1500, waited: 4, credit: 300 };
    let bitmap = [0xf0_u64, 1 << 63].map(u64::to_le_bytes);
    let fill_ack =
        FillAck { direction: Direction::Reply, call, offset: 4096, len: 32, credit: 400 };
    let mut demand = Demand::default();
    (demand.window, demand.oldest, demand.sees_queue) = (40, 5, true);
    demand.runs[0] = Run { rank: 9, messages: 2, packets: 3 };
    demand.runs[1] = Run { rank: 30, messages: 1, packets: 70_000 };
    let request = whole(Direction::Request, method, b"hello");

    let block = Vec::from_iter(
        [("trace", &b"7f"[..]), ("bare", b"")]
            .into_iter()
            .flat_map(|(key, value)| Headers::entry(key, value).expect("it is short")),
    );
    let headed = |body: &[u8]| [body, &block, &(block.len() as u16).to_le_bytes()].concat();
    let (with_headers, opening) = (headed(b"hello"), headed(&9_u64.to_le_bytes()));
    let batch = Segment { kind: SegmentKind::Batch, is_from_opener: true, stream: 9, offset: 300 };
    let single = Segment { kind: SegmentKind::Single, is_from_opener: false, ..batch };
    let (messages, end) = ([b"\x02\0hi\x03\0you", &batch.trailer()[..]].concat(), single.trailer());
    let of_kind =
        |kind: RequestKind, code, bytes| whole(Direction::Request, kind.label(code), bytes);
    let (direction, label) = (Direction::Request, RequestKind::SEGMENT.label(single.code()));
    let last_part = Fragment { direction, call, label, total: 4112, offset: 4096, bytes: &end };
    let features = Features::HEADERS.with(Features::STREAMS);
    let newer = Hello { parameters: Parameters { features, ..parameters }, ..hello(0) };

    let one = |flags, frame| datagram(flags, &[frame], false);
    let control = |frame| one(Flags::CONTROL | Flags::CRC, frame);
    let spoilt = |mut bytes: Vec<u8>, at: usize, byte| {
        bytes[at] = byte;
        bytes
    };
    vec![
        control(Frame::Connect(hello(0))),
        control(Frame::Challenge(hello(0xc00c1e))),
        one(Flags::TRACKED, Frame::Confirm(hello(0xabc))),
        one(Flags::TRACKED | Flags::ACK_NOW, request),
        one(Flags::TRACKED, whole(Direction::Reply, error, b"")),
        one(Flags::TRACKED, part(Direction::Request, method)),
        one(Flags::at_level(2), part(Direction::Reply, error)),
        one(Flags::NONE, Frame::Ack(ack)),
        one(Flags::NONE, Frame::Ack(Ack { bitmap: &bitmap, run: 0, ..ack })),
        one(Flags::at_level(1), Frame::FillAck(fill_ack)),
        one(Flags::TRACKED, Frame::Ping { settled: 1 << 33 }),
        one(Flags::TRACKED, Frame::Cancel(call)),
        one(Flags::NONE, Frame::Close(CloseCode::Mtu(1472))),
        control(Frame::Refuse(Refusal::SessionLimit(20_000))),
        control(Frame::Reset),
        one(Flags::TRACKED, Frame::Demand(demand)),
        datagram(Flags::NONE, &[Frame::Marks(90_000), Frame::Favour(2), Frame::Ack(ack)], false),
        one(Flags::NONE, Frame::Hold(call)),
        one(Flags::TRACKED, Frame::Resume(call)),
        one(Flags::NONE, Frame::PathChallenge(0xfeed_0000_0000_0001)),
        one(Flags::NONE, Frame::PathResponse(0xfeed_0000_0000_0002)),
        datagram(Flags::TRACKED, &[Frame::Deadline(250_000), request], false),
        control(Frame::Connect(newer)),
        one(Flags::TRACKED, of_kind(RequestKind::HEADERS, 513, &with_headers)),
        one(Flags::TRACKED, of_kind(RequestKind::HEADERS, 513, b"hello")),
        one(Flags::TRACKED, of_kind(RequestKind::CHECK, 0, b"\0\0")),
        one(Flags::TRACKED, of_kind(RequestKind::STREAM, 513, &opening)),
        one(Flags::TRACKED, of_kind(RequestKind::SEGMENT, batch.code(), &messages)),
        one(Flags::TRACKED, Frame::Fragment(last_part)),
        one(
            Flags::TRACKED,
            whole(Direction::Reply, Label { status: Status::NO_SUCH_STREAM, code: 0 }, b""),
        ),
        datagram(Flags::CRC, &[Frame::Ack(ack), Frame::Unknown(0x77), request, request], true),
        spoilt(control(Frame::Reset), 4, 0),
        spoilt(one(Flags::NONE, request), 0, VERSION + 1),
        spoilt(one(Flags::NONE, request), Header::LEN, 0x0f),
        spoilt(one(Flags::NONE, part(Direction::Request, method)), Header::LEN + 16, 1),
        one(Flags::NONE, request)[..Header::LEN + Whole::OVERHEAD + 1].to_vec(),
        vec![VERSION; 5],
    ]
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: every_frame FILE.pcap")?;
    let pcap = Pcap::create(path, DscpMap::default())?;
    let (sender, receiver) = MemoryTransport::pair();
    let mut sender = Capture::new(sender, Some(pcap.clone()));
    let (_, tx) = sender.split();
    let mut route = tx.route(receiver.local_addr(), None)?;
    for bytes in datagrams() {
        tx.send(&mut route, steering::priority(&bytes), |buffer| {
            buffer[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        })?;
    }
    Ok(pcap.flush()?)
}
