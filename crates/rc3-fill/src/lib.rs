//! Which bytes of a message go at which low priority under RC3.
