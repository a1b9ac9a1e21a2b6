//! The control socket's protocol. A client sends one line, which is a keyword or a [`TunnelCommand`] in JSON, and reads
//! JSON until the daemon closes the connection.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Requests a [`Status`](crate::status::Status).
pub const STATUS: &str = "status";
/// Requests a reload of the config. The response is an [`Outcome`].
pub const RELOAD: &str = "reload";
/// Requests the session keys as [`Tables`](crate::wireshark::Tables).
pub const EXPORT_KEYS: &str = "export_keys";
/// The timeout for sending a request, and for receiving an immediate response.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A request to act on one tunnel. The response is an [`Outcome`].
#[derive(Debug, Serialize, Deserialize)]
pub struct TunnelCommand {
    /// The action.
    pub verb: TunnelAction,
    /// The tunnel's name.
    pub tunnel: String,
    /// How long the daemon waits for the action to complete, in seconds.
    pub seconds: u16,
}

/// The action of a [`TunnelCommand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TunnelAction {
    /// Enable and establish the tunnel.
    Up,
    /// Close and disable the tunnel.
    Down,
    /// Rekey the Child SAs.
    Rekey,
    /// Rekey the IKE SA.
    RekeyIke,
}

/// A one-line message for the user, on success and on failure.
pub type Outcome = Result<String, String>;
