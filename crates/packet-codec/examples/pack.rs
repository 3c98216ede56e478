//! Packs as many small requests as fit into one datagram, and reads them back.

use packet_codec::wire::{
    self, CallRef, Direction, Flags, Frame, Header, Label, Token, Whole, Writer,
};

fn main() -> Result<(), wire::ParseError> {
    let request = |slot: u16| {
        let call = CallRef { slot, number: slot.into() };
        Frame::Whole(Whole {
            direction: Direction::Request,
            call,
            label: Label::default(),
            bytes: &[7; 32],
        })
    };
    let mut datagram = [0; 1472];
    let mut writer = Writer::new(&mut datagram, false);
    let packed = (0..).take_while(|&slot| writer.push(&request(slot))).count();
    let (version, flags) = (wire::VERSION, Flags::TRACKED);
    let len = writer.finish(&Header {
        version,
        flags,
        to_shard: 0,
        from_shard: 0,
        token: Token(1),
        number: 1,
    });

    let (_, frames) = wire::parse(&datagram[..len])?;
    assert_eq!(frames.collect::<Result<Vec<_>, _>>()?.len(), packed);
    println!("{packed} requests of 32 bytes fit in a datagram of {len}");
    Ok(())
}
