//! The paths that a thread has lately been called with. To clone one is quicker than to parse it again.

use std::cell::RefCell;

use http::Uri;
use http::uri::InvalidUri;

const PLACES: usize = 64;
/// Bounds what callers can make a thread keep.
const LONGEST: usize = 256;

thread_local! {
    /// A path has one place, and puts out any other there.
    static KNOWN: RefCell<Vec<Uri>> = const { RefCell::new(Vec::new()) };
}

/// Sets `uri` to what `Uri::try_from` gives.
#[inline]
pub(crate) fn parse_into(text: &[u8], uri: &mut Uri) -> Result<(), InvalidUri> {
    let (Some(&end), [b'/', ..], ..=LONGEST) = (text.last_chunk(), text, text.len()) else {
        return Uri::try_from(text).map(|parsed| *uri = parsed);
    };
    // Methods differ in their names, which end their paths.
    let mixed = (u64::from_le_bytes(end) ^ text.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let place = (mixed >> (u64::BITS - PLACES.ilog2())) as usize;
    let from_known = KNOWN.try_with(|known| {
        let known = &mut *known.borrow_mut();
        if known.is_empty() {
            known.resize(PLACES, Uri::default());
        }
        let known = &mut known[place];
        if known.path_and_query().is_none_or(|path| path.as_str().as_bytes() != text) {
            *known = Uri::try_from(text)?;
        }
        *uri = known.clone();
        Ok(())
    });
    // The table is gone only while the thread is exiting.
    from_known.unwrap_or_else(|_| Uri::try_from(text).map(|parsed| *uri = parsed))
}

#[test]
fn any_text_reads_as_it_parses_whatever_came_before() {
    let many = (0..4 * PLACES).map(|index| format!("/service{index}/TheSameMethod"));
    let odd =
        ["", "/", "/s/m", "/service/m?q", "/service/m#f", "/service/a b", "http://h/service/m"];
    let texts = Vec::from_iter(many.chain(odd.map(String::from)).chain(["/x".repeat(LONGEST)]));
    for text in texts.iter().chain(&texts).flat_map(|text| [text; 2]) {
        let mut uri = Uri::from_static("/before");
        let read = parse_into(text.as_bytes(), &mut uri).ok().map(|()| uri);
        assert_eq!(read, Uri::try_from(text).ok(), "{text}");
    }
}
