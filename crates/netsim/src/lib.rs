//! A deterministic network simulator that is a Rondo transport.
