//! A `Session` with no hub around it, which must speak the hub's protocol.

use std::vec::Vec;

use packet_codec::wire::{self, Label, Token};
use rtt_clock::{Instant, Nanos};

use super::app::{App, ECHO, request};
use super::net::address;
use crate::congestion::Timely;
use crate::hub::{Datagram, Hub, HubSettings, SendTo};
use crate::{Allow, Arrival, Grant, Heap, Payloads, Session, Settings, SlotId, Verdict};

struct OneRequest(Vec<u8>);

impl Payloads for OneRequest {
    fn message(&self, _: SlotId) -> &[u8] {
        &self.0
    }
}

/// Has a hub echo a request, with every fifth of the session's datagrams lost.
fn echo(payload: &OneRequest) -> Vec<u8> {
    let (mut now, mut timely, mut buffer) = (Instant::ZERO, Timely::default(), [0; 1472]);
    let mut hub = Hub::new(Heap, &HubSettings::for_host::<Heap>(), [7; 16], now).unwrap();
    let mut session = Session::<Heap>::connect(&Settings::default(), Token(1), now);
    let (mut app, mut reply, mut sent) = (App::default(), Vec::new(), 0);
    session.call(ECHO, payload.0.len()).unwrap();
    while session.closed().is_none() {
        now += Nanos::from_micros(50);
        session.handle_timeout(now, &mut timely);
        let (mut answers, mut scratch) = (Vec::new(), [0; 1472]);
        let mut device = SendTo::new(&mut scratch, |bytes, _| answers.push(bytes.to_vec()));
        while let Some(transmit) = session.poll_transmit(now, Allow::Data, &mut timely) {
            let grant = Grant { credit: 32, fill_credit: 0 };
            let len = session.write(transmit, &mut buffer, now, grant, &timely, payload);
            sent += 1;
            if sent % 5 != 0 {
                let _ = hub.handle_datagram(
                    &Datagram::new(&buffer[..len], &address(0), now),
                    &mut device,
                    &mut app,
                );
            }
        }
        session.poll_deadline(now);
        hub.handle_timeout(now, &mut app);
        hub.poll_transmit(&mut device, &mut app);

        let arrival = Arrival::stamped(now, now);
        for (header, frames) in answers.iter().map(|bytes| wire::parse(bytes).unwrap()) {
            session.handle_header(&header, &arrival).unwrap();
            for frame in frames.map(Result::unwrap) {
                let mut verdict =
                    session.handle_frame(&header, &frame, &arrival, &mut timely, drop);
                if let Verdict::Announced { id, len } = verdict {
                    assert!(session.admit(id));
                    reply.resize(len as usize, 0);
                    verdict = session.handle_frame(&header, &frame, &arrival, &mut timely, drop);
                }
                match verdict {
                    Verdict::Reply { bytes, .. } => return bytes.to_vec(),
                    Verdict::Store { offset, bytes, completes, .. } => {
                        reply[offset as usize..][..bytes.len()].copy_from_slice(bytes);
                        if completes == Some(Label::default()) {
                            return reply;
                        }
                    }
                    _ => {}
                }
            }
            session.handle_end(&header, &arrival);
        }
    }
    panic!("{:?}", session.closed());
}

#[test]
fn a_lone_session_calls_a_hub() {
    for len in [32, 50_000] {
        let payload = OneRequest(request(1, len));
        assert!(echo(&payload) == payload.0);
    }
}
