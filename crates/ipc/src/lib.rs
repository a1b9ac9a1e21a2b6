//! Messages between two processes, which may contain file descriptors.
//!
//! A payload is any serde type. A field marked `#[serde(with = "sprat_ipc::descriptor")]` is sent as `SCM_RIGHTS`
//! ancillary data.

#![warn(missing_docs)]

mod channel;
mod fields;
mod message;

pub use channel::{Limits, Receiver, Sender, channel};
pub use fields::{descriptor, descriptors, path, secret};
pub use message::Message;

#[cfg(test)]
mod tests;
