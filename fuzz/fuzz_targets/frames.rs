//! Any bytes as a Rondo datagram. What can be read must be written and read back the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use packet_codec::wire::{self, Flags, Frame, Headers, Segment, Whole, Writer};

fuzz_target!(|datagram: &[u8]| {
    let Ok((header, frames)) = wire::parse(datagram) else { return };
    if let Some((whole, _)) = frames.split_whole() {
        assert_eq!(frames.clone().next(), Some(Ok(Frame::Whole(whole))));
    }
    let frames = Vec::from_iter(frames.map_while(Result::ok));
    for frame in &frames {
        match frame {
            Frame::Fragment(part) => assert!(part.is_valid()),
            Frame::Whole(whole) => check_contents(whole),
            Frame::Ack(ack) => assert!(!ack.covers(u64::MAX) && !ack.covers(1 << 16)),
            _ => {}
        }
    }

    // The packet number also picks a buffer that is too short, and whether to add a CRC.
    let crc = header.flags.contains(Flags::CRC) || header.number & 1 == 1;
    for room in [datagram.len() + wire::CRC_LEN, (header.number >> 1) as usize % datagram.len()] {
        let mut buffer = vec![0xff; room];
        let mut writer = Writer::new(&mut buffer, crc);
        let written = Vec::from_iter(frames.iter().filter(|frame| writer.push(frame)).copied());
        assert!(room < datagram.len() || written == frames, "a frame grew");
        writer.pad();
        let len = writer.finish(&header);
        if len > 0 {
            let (again, read) = wire::parse(&buffer[..len]).expect("it was just written");
            assert_eq!((again.token, again.number), (header.token, header.number));
            assert_eq!(read.collect::<Result<Vec<_>, _>>(), Ok(written));
        }
    }
});

/// Reads a message as one with headers and as a segment, whatever its kind.
fn check_contents(whole: &Whole<'_>) {
    if let Some((body, headers)) = Headers::split(whole.bytes) {
        let entries =
            headers.flat_map(|(key, value)| Headers::entry(key, value).expect("it was read"));
        assert_eq!([body, &Vec::from_iter(entries), &headers.length_field()].concat(), whole.bytes);
    }
    if let Some((segment, payload)) = Segment::split(whole.label.code, whole.bytes) {
        assert_eq!(segment.code(), whole.label.code);
        assert_eq!([payload, &segment.trailer()].concat(), whole.bytes);
    }
}
