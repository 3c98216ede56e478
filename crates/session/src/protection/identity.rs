//! Who a peer has proved to be.

use alloc::string::String;
use alloc::vec::Vec;

/// What a peer's verified certificate says. It is empty for a client that was asked for none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// Its DNS names, as they are written there. One may be a wildcard, such as `*.example.com`.
    pub dns_names: Vec<String>,
    /// Its URIs, such as a SPIFFE ID.
    pub uris: Vec<String>,
    /// The certificates that the peer showed, in DER, its own first.
    pub certificates: Vec<Vec<u8>>,
}

impl Identity {
    /// The DNS names, and then the URIs.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.dns_names.iter().chain(&self.uris).map(String::as_str)
    }

    /// Whether it has exactly this URI, or this DNS name in any case. A wildcard is not expanded.
    pub fn has_name(&self, name: &str) -> bool {
        self.dns_names.iter().any(|own| own.eq_ignore_ascii_case(name))
            || self.uris.iter().any(|own| own == name)
    }
}
