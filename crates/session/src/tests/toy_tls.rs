//! A stand-in for a TLS library. It is no cryptography, but its keys catch every change, and its
//! handshake takes the turns that TLS does. `rondo-tls` tests the real one.

use core::hash::{Hash, Hasher};
use std::boxed::Box;
use std::hash::DefaultHasher;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::vec::Vec;

use super::net::{CLIENT, Net, SERVER};
use crate::hub::{HubSettings, SessionId};
use crate::protection::{
    Handshake, Identity, KeyLimits, KeyPhase, PacketKeys, Progress, Protection, Secured, TlsFailure,
};

#[derive(Clone)]
pub(super) struct Toy {
    pub(super) name: &'static str,
    /// What each of its flights is padded by.
    pub(super) padding: usize,
    /// Its second step fails so.
    pub(super) failure: Option<TlsFailure>,
    /// So many steps on each flight are partial, and so many more find it offloaded.
    pub(super) delays: (u32, u32),
    pub(super) limits: KeyLimits,
    pub(super) steps: Arc<AtomicU64>,
    pub(super) updates: Arc<AtomicU64>,
}

impl Toy {
    pub(super) fn new(name: &'static str) -> Self {
        let (steps, updates) = Default::default();
        Self {
            name,
            padding: 1000,
            failure: None,
            delays: (0, 0),
            limits: KeyLimits::new(1 << 23, 1 << 52),
            steps,
            updates,
        }
    }

    fn start(
        &self,
        is_initiator: bool,
        parameters: &[u8],
    ) -> Result<Box<dyn Handshake>, TlsFailure> {
        let own =
            [&[parameters.len() as u8, self.name.len() as u8], parameters, self.name.as_bytes()]
                .concat();
        Ok(Box::new(Turns {
            toy: self.clone(),
            is_initiator,
            own,
            peer: Vec::new(),
            step: 0,
            delays: self.delays,
        }))
    }
}

/// [`CLIENT`] and [`SERVER`], each with its toy.
pub(super) fn protected_net(toys: &[Toy; 2], seed: u64, change: impl Fn(&mut HubSettings)) -> Net {
    let mut net = Net::new(2, seed, |_, settings| change(settings));
    [CLIENT, SERVER].into_iter().for_each(|node| net.protect(node, toys[node].clone().into()));
    net
}

pub(super) fn toys() -> [Toy; 2] {
    [Toy::new("client"), Toy::new("server")]
}

pub(super) fn protected_pair() -> (Net, SessionId) {
    let mut net = protected_net(&toys(), 1, |_| {});
    let session = net.open(CLIENT, SERVER);
    (net, session)
}

fn digest(value: impl Hash) -> [u8; 16] {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    (u128::from(hasher.finish()) * 0x9e37_79b9_7f4a_7c15).to_le_bytes()
}

impl Protection for Toy {
    fn connect(&self, _: SocketAddr, parameters: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        self.start(true, parameters)
    }

    fn accept(&self, _: SocketAddr, parameters: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        self.start(false, parameters)
    }

    fn reset_proof(&self, subject: &[u8]) -> [u8; 16] {
        digest((self.name, subject))
    }
}

struct Turns {
    toy: Toy,
    is_initiator: bool,
    /// Each side's lengths, parameters and name.
    own: Vec<u8>,
    peer: Vec<u8>,
    step: u8,
    /// What is left of them for the present flight.
    delays: (u32, u32),
}

impl Handshake for Turns {
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure> {
        match &mut self.delays {
            (left @ 1.., _) => {
                *left -= 1;
                return Ok(Progress::Partial);
            }
            (_, left @ 1..) => {
                *left -= 1;
                return Ok(Progress::Offloaded);
            }
            delays => *delays = self.toy.delays,
        }
        self.toy.steps.fetch_add(1, Relaxed);
        self.step += 1;
        if let (&[parameters, name, ..], true) = (flight, self.peer.is_empty()) {
            self.peer = flight
                .get(..2 + usize::from(parameters) + usize::from(name))
                .ok_or(TlsFailure::Invalid)?
                .into();
        }
        if self.is_initiator || self.step == 1 {
            answer.extend(self.own.iter().chain(std::iter::repeat_n(&7, self.toy.padding)));
        }
        if self.step == 1 {
            return Ok(Progress::Answered);
        }
        self.toy.failure.map_or(Ok(()), Err)?;
        let (parameters, name) = self.peer[2..].split_at(self.peer[0].into());
        let identity = Identity {
            dns_names: [str::from_utf8(name).unwrap().into()].into(),
            ..Identity::default()
        };
        let (sealing, opening) = (digest((&self.own, &self.peer)), digest((&self.peer, &self.own)));
        let keys = Keys {
            toy: self.toy.clone(),
            sealing,
            opening,
            generation: 0,
            has_previous: false,
            last: None,
            uses: 0,
        };
        Ok(Progress::Secured(Secured::new(Box::new(keys), identity, parameters.into())))
    }
}

struct Keys {
    toy: Toy,
    sealing: [u8; 16],
    opening: [u8; 16],
    generation: u64,
    has_previous: bool,
    last: Option<u64>,
    uses: u64,
}

fn scramble(key: impl Hash, bytes: &mut [u8]) {
    let pad = digest(key);
    bytes
        .chunks_mut(16)
        .for_each(|block| block.iter_mut().zip(pad).for_each(|(byte, pad)| *byte ^= pad));
}

impl PacketKeys for Keys {
    fn seal(&mut self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<[u8; 16]> {
        assert!(self.last.replace(number) < Some(number), "a nonce is used twice");
        self.uses += 1;
        assert!(self.uses <= self.toy.limits.confidentiality, "a key is used past its limit");
        let key = (self.sealing, self.generation, number);
        scramble(key, payload);
        Some(digest((key, header, payload)))
    }

    fn open(&self, phase: KeyPhase, number: u64, header: &[u8], sealed: &mut [u8]) -> bool {
        let generation = match phase {
            KeyPhase::Previous if self.has_previous => self.generation - 1,
            KeyPhase::Previous => return false,
            KeyPhase::Current => self.generation,
            KeyPhase::Next => self.generation + 1,
        };
        let (key, (payload, tag)) =
            ((self.opening, generation, number), sealed.split_last_chunk_mut().unwrap());
        let is_authentic = *tag == digest((key, header, &*payload));
        scramble(key, payload);
        is_authentic
    }

    fn sealing_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        digest((self.sealing, sample)).first_chunk().copied()
    }

    fn opening_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        digest((self.opening, sample)).first_chunk().copied()
    }

    fn update(&mut self) {
        self.toy.updates.fetch_add(1, Relaxed);
        (self.generation, self.has_previous, self.uses) = (self.generation + 1, true, 0);
    }

    fn discard_previous(&mut self) {
        self.has_previous = false;
    }

    fn limits(&self) -> KeyLimits {
        self.toy.limits
    }
}
