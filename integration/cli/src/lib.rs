//! The rondo command: serve, call, benchmark and simulate.
