//! Tests the hybrid scheduler on a fake device, in simulated time.

mod adapting;
mod board;
mod failover;
mod fixture;
mod log;
mod measuring;
mod property;
mod routing;
mod spot_checks;
