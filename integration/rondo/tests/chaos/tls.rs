//! The real TLS for a seed's hosts, under a checker for repeated nonces.
//!
//! The checker trusts no counter. It compares the key streams of all the hosts' datagrams, and two
//! are the same only if a key and a nonce have been used together twice.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex};

use rondo::protection::{
    Handshake, KeyLimits, KeyPhase, PacketKeys, Progress, Protection, Protector, Secured,
    TlsFailure,
};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;

use crate::dice::Dice;

pub(crate) const NAME: &str = "host.example";

/// One with a short flight, and one whose flights take many datagrams. That one offloads, to an
/// executor that keeps the seed repeatable.
static HOSTS: LazyLock<[Tls; 2]> = LazyLock::new(|| {
    let (authority, filler) =
        (Authority::new().unwrap(), format!("spiffe://example/{}", "x".repeat(8000)));
    let host = |names| authority.member(names).unwrap().server_name(NAME);
    [host(&[NAME][..]), host(&[NAME, &filler]).offload(|job| job())].map(|it| it.build().unwrap())
});

/// What all the keys of a seed have done.
#[derive(Default)]
pub(crate) struct Record {
    key_streams: HashSet<[u8; 9]>,
    pub(crate) updates: u64,
}

pub(crate) type Shared = Arc<Mutex<Record>>;

struct Checked<T> {
    inner: T,
    record: Shared,
    update_after: u64,
}

impl<T> Checked<T> {
    fn wrap<U>(&self, inner: U) -> Checked<U> {
        Checked { inner, record: Arc::clone(&self.record), update_after: self.update_after }
    }
}

/// A host that restarts may come back with the other key, which its peers must get over too.
pub(crate) fn draw(dice: &mut Dice, record: &Shared) -> Protector {
    let inner = HOSTS[usize::from(dice.chance(0.15))].clone();
    let update_after = dice.maybe(0.7, |dice| dice.scale(1, 1000) as u64).unwrap_or(u64::MAX);
    Checked { inner, record: Arc::clone(record), update_after }.into()
}

impl Protection for Checked<Tls> {
    fn connect(&self, peer: SocketAddr, own: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        Ok(Box::new(self.wrap(self.inner.connect(peer, own)?)))
    }

    fn accept(&self, peer: SocketAddr, own: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        Ok(Box::new(self.wrap(self.inner.accept(peer, own)?)))
    }

    fn reset_proof(&self, subject: &[u8]) -> [u8; 16] {
        self.inner.reset_proof(subject)
    }
}

impl Handshake for Checked<Box<dyn Handshake>> {
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure> {
        Ok(match self.inner.step(flight, answer).expect("a CRC stops every changed flight") {
            Progress::Secured(Secured { keys, identity, parameters, .. }) => {
                Progress::Secured(Secured::new(Box::new(self.wrap(keys)), identity, parameters))
            }
            progress => progress,
        })
    }
}

impl PacketKeys for Checked<Box<dyn PacketKeys>> {
    fn seal(&mut self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<[u8; 16]> {
        let plain: [u8; 9] = *payload.first_chunk().unwrap();
        let tag = self.inner.seal(number, header, payload);
        let key_stream = std::array::from_fn(|at| plain[at] ^ payload[at]);
        let is_new = self.record.lock().unwrap().key_streams.insert(key_stream);
        assert!(is_new, "nonce {number} was used twice with one key");
        tag
    }

    fn open(&self, phase: KeyPhase, number: u64, header: &[u8], sealed: &mut [u8]) -> bool {
        self.inner.open(phase, number, header, sealed)
    }

    fn sealing_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        self.inner.sealing_mask(sample)
    }

    fn opening_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        self.inner.opening_mask(sample)
    }

    fn update(&mut self) {
        self.record.lock().unwrap().updates += 1;
        self.inner.update();
    }

    fn discard_previous(&mut self) {
        self.inner.discard_previous();
    }

    fn limits(&self) -> KeyLimits {
        let mut limits = self.inner.limits();
        limits.update_after = limits.update_after.min(self.update_after);
        limits
    }
}

#[test]
#[should_panic(expected = "nonce 5 was used twice")]
fn the_checker_catches_a_repeated_nonce() {
    let side =
        Checked { inner: HOSTS[0].clone(), record: Shared::default(), update_after: u64::MAX };
    let peer = ([10, 0, 0, 1], 1).into();
    let mut sides = [side.connect(peer, &[]).unwrap(), side.accept(peer, &[]).unwrap()];
    let mut flight = Vec::new();
    let secured = [0, 1, 0].map(|turn| {
        let received = std::mem::take(&mut flight);
        std::iter::repeat_with(|| sides[turn].step(&received, &mut flight).unwrap())
            .find(|progress| !matches!(progress, Progress::Partial))
            .unwrap()
    });
    let [_, _, Progress::Secured(Secured { mut keys, .. })] = secured else { return };
    for (number, byte) in [(4, 1), (5, 2), (5, 3)] {
        keys.seal(number, &[], &mut [byte; 20]);
    }
}
