//! IKEv2 (RFC 7296), as initiator and responder.
//!
//! [`Endpoint`] negotiates the SAs of every tunnel on one host. It has no sockets and reads no clock: its owner passes
//! it datagrams and the time, applies the resulting [`Event`]s, and then sends the [`Transmit`]s.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod config;
mod context;
mod endpoint;
mod event;
mod failure;
mod negotiation;
mod revocation;
mod services;
mod tunnel;
mod types;
mod v2;

pub use config::{DpdConfig, Grouping, TunnelConfig};
pub use endpoint::Endpoint;
pub use event::{ChildSaParameters, Discard, Event, Transmit, TunnelState, TunnelStatus};
pub use negotiation::authentication::Authentication;
pub use negotiation::identity::{Identity, IdentityError};
pub use negotiation::proposal::{EspProposal, IkeProposal, ProposalError};
pub use services::key_log::{IkeSaKeys, KeyLog};
pub use types::{ChildSpi, Encapsulation, IkeSpi, Path, TunnelId};

/// The UDP port on which IKE starts.
pub const PORT: u16 = 500;
/// The UDP port that IKE shares with ESP in UDP (RFC 3948).
pub const NAT_PORT: u16 = 4500;
/// How many selectors one side of a child SA can have: the wire format counts them in a byte.
pub const MAX_SELECTORS: usize = 255;

/// Whether a datagram that arrived on `local_port` starts a handshake. Only such a message has no responder SPI
/// (RFC 7296, section 3.1).
pub fn is_initial_message(local_port: u16, datagram: &[u8]) -> bool {
    let marker_len = if local_port == PORT { 0 } else { 4 };
    datagram.get(marker_len + 8..marker_len + 16).is_none_or(|spi| spi == [0; 8])
}
