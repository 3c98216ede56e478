//! A side with a good certificate, which changes what it says before TLS protects it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rondo::protection::{
    Handshake, KeyLimits, KeyPhase, PacketKeys, Progress, Protection, Secured, TlsFailure,
};
use rondo_tls::Tls;

use crate::Input;

/// The choices for the next parameters, flight or datagram. While there are none, it is honest.
pub type Plot = Arc<Mutex<Vec<u8>>>;

pub struct Traitor<T>(pub T, pub Plot);

impl<T> Traitor<T> {
    fn with_plot(&self, change: impl FnOnce(&mut Input<'_>)) {
        let plot = std::mem::take(&mut *self.1.lock().unwrap());
        if !plot.is_empty() {
            change(&mut Input::new(&plot));
        }
    }

    fn change(&self, bytes: &mut Vec<u8>) {
        self.with_plot(|input| match input.below(4) {
            0 => bytes.resize(input.any::<u16>().into(), 0),
            1 => bytes.extend(input.bytes()),
            _ => input.spoil(bytes),
        });
    }

    fn start(
        &self,
        parameters: &[u8],
        start: impl FnOnce(&[u8]) -> Result<Box<dyn Handshake>, TlsFailure>,
    ) -> Result<Box<dyn Handshake>, TlsFailure> {
        let mut parameters = parameters.to_vec();
        // The first choice says whether the plot is for these, or for the flight that follows.
        if self.1.lock().unwrap().first().is_some_and(|&choice| choice >= 128) {
            self.change(&mut parameters);
            parameters.truncate(30_000);
        }
        Ok(Box::new(Traitor(start(&parameters)?, self.1.clone())))
    }
}

impl Protection for Traitor<Tls> {
    fn connect(&self, peer: SocketAddr, own: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        self.start(own, |own| self.0.connect(peer, own))
    }

    fn accept(&self, peer: SocketAddr, own: &[u8]) -> Result<Box<dyn Handshake>, TlsFailure> {
        self.start(own, |own| self.0.accept(peer, own))
    }

    fn reset_proof(&self, subject: &[u8]) -> [u8; 16] {
        self.0.reset_proof(subject)
    }
}

impl Handshake for Traitor<Box<dyn Handshake>> {
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure> {
        let progress = self.0.step(flight, answer)?;
        if !matches!(progress, Progress::Partial) {
            self.change(answer);
        }
        let Progress::Secured(it) = progress else { return Ok(progress) };
        let keys = Box::new(Traitor(it.keys, self.1.clone()));
        Ok(Progress::Secured(Secured::new(keys, it.identity, it.parameters)))
    }
}

impl PacketKeys for Traitor<Box<dyn PacketKeys>> {
    fn seal(&mut self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<[u8; 16]> {
        self.with_plot(|input| input.spoil(payload));
        self.0.seal(number, header, payload)
    }

    fn open(&self, phase: KeyPhase, number: u64, header: &[u8], sealed: &mut [u8]) -> bool {
        self.0.open(phase, number, header, sealed)
    }

    fn sealing_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        self.0.sealing_mask(sample)
    }

    fn opening_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        self.0.opening_mask(sample)
    }

    fn update(&mut self) {
        self.0.update();
    }

    fn discard_previous(&mut self) {
        self.0.discard_previous();
    }

    fn limits(&self) -> KeyLimits {
        self.0.limits()
    }
}
