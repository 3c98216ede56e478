//! An in-memory key-value service on Rondo.
