//! The real handshake and keys: on the simulator, and on sockets where threads matter.

mod certificates;
mod handlers;
mod offload;
mod own_config;
mod pair;
mod pem;
mod sessions;
