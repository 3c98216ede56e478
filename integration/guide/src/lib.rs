//! Runs the code in the README and the guide as doctests.
//!
//! The pages lie outside every published package, so this unpublished one includes them.

#[cfg(doctest)]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/guide.md"))]
pub struct Guide;
