//! Congestion control on the production endpoint, in the simulator.

mod endpoint;
mod targets;
