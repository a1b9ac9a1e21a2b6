//! Packet I/O: the TUN device with its offloads, and batched UDP and raw ESP sockets.
#![warn(missing_docs)]

#[cfg(feature = "testing")]
pub mod memory;
pub mod offload;
pub mod socket;
mod traits;
pub mod tun;

pub use traits::{InnerIo, OuterIo};
