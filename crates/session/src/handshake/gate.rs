//! The acceptor's answers to strangers, which cost it no memory.

use core::hash::Hasher;
use core::net::{IpAddr, SocketAddr};

use packet_codec::wire::{Frame, Header, Hello, Parameters, Refusal, Token, Writer};
use rtt_clock::{Instant, Nanos};
use siphasher::sip::SipHasher24;

use crate::settings::{Grant, MIN_DATAGRAM, Settings};

/// How long a cookie can open a session.
pub const COOKIE_LIFETIME: Nanos = Nanos::from_secs(20);

/// Makes and checks the cookies with which a connecting peer proves its address.
///
/// A cookie must open at most one session, or a replay would run its first requests again. A
/// [`Hub`](crate::hub::Hub) sees to that. A host that uses a gate by itself must remember the token
/// of each session that ends or is refused, until the cookie expires or it calls
/// [`retire`](Self::retire).
#[derive(Clone)]
pub struct Gate {
    key: [u8; 16],
    /// Cookies made before this are void.
    valid_from: Instant,
    nonces: u64,
}

/// A confirmation whose cookie is good.
#[derive(Clone, Copy, Debug)]
pub struct Admitted {
    pub(super) token: Token,
    pub(super) peer_shard: u8,
    parameters: Parameters,
    issued: Instant,
}

impl Admitted {
    /// When the cookie was made.
    pub fn issued(&self) -> Instant {
        self.issued
    }

    /// The same for a session whose TLS handshake has told of its token and of the initiator.
    #[cfg(feature = "alloc")]
    pub(crate) fn secured(
        token: Token,
        (parameters, peer_shard): (Parameters, u8),
        issued: Instant,
    ) -> Self {
        Self { token, peer_shard, parameters, issued }
    }

    /// The initiator's limits.
    pub(crate) fn parameters(&self) -> Parameters {
        self.parameters
    }
}

impl Gate {
    /// A gate whose `key` is random, and new each time that the host starts.
    pub fn new(key: [u8; 16]) -> Self {
        Self { key, valid_from: Instant::ZERO, nonces: 0 }
    }

    /// An unguessable token for [`Session::connect`](crate::Session::connect).
    pub fn nonce(&mut self) -> Token {
        self.nonces += 1;
        Token(SipHasher24::new_with_key(&self.key).hash(&self.nonces.to_le_bytes()))
    }

    /// Writes the challenge that answers a connect, and gives its length: the connect's own, or
    /// zero if the connect's limits are unusable. `buffer` is as long as the path allows.
    #[expect(clippy::too_many_arguments, reason = "a stateless answer is a function of them all")]
    pub fn write_challenge(
        &self,
        buffer: &mut [u8],
        from: SocketAddr,
        header: &Header,
        connect: &Hello,
        settings: &Settings,
        grant: Grant,
        now: Instant,
    ) -> usize {
        if !is_usable(&connect.parameters) {
            return 0;
        }
        let issued = now.max(self.valid_from).as_nanos();
        let confirm = Hello { secret: header.token.0, issued, ..*connect };
        let parameters = settings.parameters(buffer.len(), grant);
        let challenge = Hello { secret: self.cookie(from, &confirm).0, issued, parameters };
        Writer::single(buffer, &header.answer(settings.shard), &Frame::Challenge(challenge))
    }

    /// Checks a confirmation whose token names no session that the host has or remembers.
    pub fn admit(
        &self,
        from: SocketAddr,
        header: &Header,
        confirm: &Hello,
        now: Instant,
    ) -> Option<Admitted> {
        let issued = Instant::from_nanos(confirm.issued);
        let is_good = issued >= self.valid_from
            && now - issued < COOKIE_LIFETIME
            && self.cookie(from, confirm) == header.token;
        is_good.then_some(Admitted {
            token: header.token,
            peer_shard: header.from_shard,
            parameters: confirm.parameters,
            issued,
        })
    }

    /// Voids every cookie made up to `issued`, so that the host can forget their tokens.
    pub fn retire(&mut self, issued: Instant) {
        self.valid_from = self.valid_from.max(issued + Nanos::from_nanos(1));
    }

    fn cookie(&self, from: SocketAddr, confirm: &Hello) -> Token {
        let mut hasher = SipHasher24::new_with_key(&self.key);
        hash_address(from, &mut hasher);
        hasher.write(&confirm.to_bytes());
        Token(hasher.finish())
    }

    /// The value of the `PATH_CHALLENGE` for a session whose peer seems to be moving between two
    /// addresses. Only one who receives at the second can know it. It changes with `period`.
    pub(crate) fn path_challenge(&self, token: Token, ends: [SocketAddr; 2], period: u64) -> u64 {
        // SipHash covers its input's length, so no such value is also a cookie or a nonce.
        let mut hasher = SipHasher24::new_with_key(&self.key);
        ends.into_iter().for_each(|end| hash_address(end, &mut hasher));
        hasher.write(&token.0.to_le_bytes());
        hasher.write(&period.to_le_bytes());
        hasher.finish()
    }
}

fn hash_address(address: SocketAddr, hasher: &mut impl Hasher) {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    hasher.write(&ip.octets());
    hasher.write(&address.port().to_le_bytes());
}

impl core::fmt::Debug for Gate {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Gate").field("valid_from", &self.valid_from).finish_non_exhaustive()
    }
}

pub(crate) fn is_usable(parameters: &Parameters) -> bool {
    usize::from(parameters.max_datagram) >= MIN_DATAGRAM
        && parameters.slots > 0
        && parameters.idle_timeout_millis > 0
}

/// Writes the refusal that answers a connect or a confirmation, and gives its length.
pub fn write_refusal(buffer: &mut [u8], header: &Header, shard: u8, refusal: Refusal) -> usize {
    Writer::single(buffer, &header.answer(shard), &Frame::Refuse(refusal))
}

/// Writes the reset that answers a `CLOSE`, or a datagram of no known session, and gives its
/// length. Never answer a control datagram or fill so, nor a datagram shorter than the answer.
pub fn write_reset(buffer: &mut [u8], header: &Header, shard: u8) -> usize {
    Writer::single(buffer, &header.answer(shard), &Frame::Reset)
}
