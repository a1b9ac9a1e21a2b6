//! The messages of the control socket, and its client.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod client;
pub mod protocol;
pub mod status;
pub mod wireshark;
