//! Runs the code in `docs/guide.md` as doctests.
//!
//! The page lies outside every published package, so this unpublished one includes it.

#[cfg(doctest)]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/guide.md"))]
pub struct Guide;
