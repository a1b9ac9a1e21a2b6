//! The unprivileged daemon's control plane, and the servers through which it is observed and controlled.
#![warn(missing_docs)]

pub mod control_server;
mod cpu_backend;
mod fpga_status;
mod gateway;
mod heap;
mod http_client;
pub mod metrics;
mod resolver;
pub mod systemd;
mod wall_clock_timer;
mod wireshark;

pub use cpu_backend::create_cpu_backend;
pub use gateway::{Gateway, Handle};
