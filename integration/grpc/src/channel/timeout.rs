//! Reading a request's `grpc-timeout`.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// As in tonic, a value that is not one to eight digits and a unit sets no timeout.
#[inline]
pub(super) fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    // Most requests have two fields, and to look at those is quicker than to hash the name.
    let (_, value) = headers.iter().find(|(name, _)| **name == GRPC_TIMEOUT)?;
    let (unit, digits) = value.as_bytes().split_last()?;
    let count: u32 =
        str::from_utf8(digits).ok().filter(|digits| digits.len() <= 8)?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_hours(1),
        b'M' => Duration::from_mins(1),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}

#[test]
fn every_unit_is_read_and_anything_else_is_ignored() {
    let read = |text: &str| {
        let field = (GRPC_TIMEOUT.clone(), text.as_bytes().try_into().unwrap());
        grpc_timeout(&HeaderMap::from_iter([field])).map(|timeout| timeout.as_nanos())
    };
    let nanos = ["99999999H", "2M", "3S", "4m", "5u", "0n"].map(|text| read(text).unwrap());
    assert_eq!(
        nanos,
        [99_999_999 * 3_600_000_000_000, 120_000_000_000, 3_000_000_000, 4_000_000, 5000, 0]
    );
    assert_eq!(["", "S", "5", "5s", "-5S", "100000000n", "5µ"].map(read), [None; 7]);
}
