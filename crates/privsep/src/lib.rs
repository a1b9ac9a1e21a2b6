//! Privilege separation: every privileged operation, behind one request interface.
//!
//! The gateway process holds only a [`MonitorClient`] and the descriptors that it receives through it. The requests
//! are served by a separate process, the [`PrivilegedMonitor`].

#![warn(missing_docs)]

mod client;
mod devices;
mod event_loop;
pub mod guard;
pub mod image_loader;
mod instance_lock;
mod interfaces;
mod monitor;
mod network;
mod open_fpgas;
mod plan;
mod protocol;
mod rpc_channel;
pub mod runtime;
pub mod sandbox;
mod server;
pub mod state;
#[cfg(test)]
mod tests;

pub use client::MonitorClient;
pub use devices::{Devices, explain_tun_error};
pub use monitor::PrivilegedMonitor;
