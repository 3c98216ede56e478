//! Congestion control on the production endpoint, in the simulator.

mod bounds;
mod endpoint;
mod targets;
