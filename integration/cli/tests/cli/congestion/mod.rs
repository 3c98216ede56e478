//! Congestion control on the production endpoint, in the simulator.

mod bounds;
mod endpoint;
mod shared_links;
mod sizes;
mod targets;
