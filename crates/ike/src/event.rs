//! The outputs of an endpoint: events, datagrams and status.

use sprat_crypto::{Keys, Suite};
use sprat_ipsec::{Selector, Selectors};
use sprat_pki::{CrlSource, Peer};

use crate::types::{ChildSpi, Encapsulation, Path, TunnelId};

/// A UDP datagram to send.
#[derive(Clone, Debug)]
pub struct Transmit {
    /// The source and destination.
    pub path: Path,
    /// The whole UDP payload.
    pub bytes: Vec<u8>,
}

/// A negotiated Child SA: one ESP SA in each direction.
#[derive(Debug)]
pub struct ChildSaParameters {
    /// The tunnel whose traffic it carries.
    pub tunnel: TunnelId,
    /// The SPI of received packets. Later events identify the Child SA by it.
    pub inbound_spi: ChildSpi,
    /// The SPI of sent packets.
    pub outbound_spi: ChildSpi,
    /// The cipher and integrity algorithm.
    pub suite: Suite,
    /// Whether it uses extended sequence numbers.
    pub extended_sequence: bool,
    /// The keys for received packets.
    pub inbound_keys: Keys,
    /// The keys for sent packets.
    pub outbound_keys: Keys,
    /// The traffic selectors after narrowing.
    pub selectors: Selectors,
    /// The outer addresses. The ports apply only to UDP encapsulation.
    pub path: Path,
    /// Whether ESP is carried in UDP.
    pub encapsulation: Encapsulation,
}

/// An action that the owner of an endpoint must perform. Events must be applied in order.
#[derive(Debug)]
pub enum Event {
    /// Resolve the peer's address, then call `initiate` or `fail_initiation`. There is no deadline.
    ResolvePeer {
        /// The tunnel to initiate.
        tunnel: TunnelId,
    },
    /// Fetch and verify this CRL, then call `complete_crl_fetch` exactly once. There is no deadline.
    FetchCrl(CrlSource),
    /// Start receiving on the Child SA, but do not send on it yet.
    ChildInstalled(Box<ChildSaParameters>),
    /// Start sending. Of a tunnel's sending Child SAs whose selectors match a packet, use the one started last.
    StartSending {
        /// Identifies the Child SA.
        inbound_spi: ChildSpi,
    },
    /// Stop sending on the Child SA, but continue to receive.
    StopSending {
        /// Identifies the Child SA.
        inbound_spi: ChildSpi,
    },
    /// Remove the Child SA. Packets in flight have had time to arrive.
    ChildRemoved {
        /// Identifies the Child SA.
        inbound_spi: ChildSpi,
    },
    /// Send to a new address or port, because the peer's NAT mapping changed.
    PathChanged {
        /// Identifies the Child SA.
        inbound_spi: ChildSpi,
        /// The new outer addresses.
        path: Path,
    },
}

/// Why a datagram had no effect on any tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Discard {
    /// It cannot be parsed, or contains an invalid value.
    Malformed,
    /// No IKE SA has its SPIs.
    UnknownSa,
    /// Its integrity check failed, or its sender could not be authenticated.
    AuthFailed,
    /// It is well formed, but late, out of sequence, or from an address that no tunnel accepts.
    Unexpected,
    /// Its sender was asked for a cookie because too many IKE SAs are half-open, or exceeded a rate limit.
    Busy,
}

/// Whether a tunnel can carry traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelState {
    /// No Child SA is sending, and no initiation is in progress.
    Down,
    /// No Child SA is sending, and an initiation is in progress.
    Connecting,
    /// At least one Child SA is sending.
    Up,
}

/// A snapshot of one tunnel, for the operator.
#[derive(Clone, Debug)]
pub struct TunnelStatus {
    /// Whether the tunnel can carry traffic.
    pub state: TunnelState,
    /// The number of completed Child SA rekeys, in either role.
    pub rekeys: u64,
    /// The number of completed IKE SA rekeys, in either role.
    pub ike_rekeys: u64,
    /// One sentence with the cause and the fix. Cleared when the tunnel comes up.
    pub last_error: Option<String>,
    /// The algorithms of the IKE SA, as proposal keywords.
    pub ike_suite: Option<String>,
    /// The key exchanges of the IKE SA, as in `x25519+mlkem768`.
    pub key_exchange: Option<String>,
    /// Whether those include ML-KEM.
    pub post_quantum: bool,
    /// The credential that the peer authenticated with.
    pub authentication: Option<String>,
    /// The peer's certificate or pinned key.
    pub peer: Option<Peer>,
    /// Why the peer's certificates are not checked against a current CRL from their distribution points.
    pub crl_warnings: Vec<String>,
    /// The identity that the peer last sent, accepted or not, escaped for printing.
    pub peer_identity: Option<String>,
    /// While up, the first 16 pairs of a local and a remote subnet that no Child SA covers completely.
    pub uncovered: Vec<(Selector, Selector)>,
    /// Whether `disable_tunnel` is in effect.
    pub is_disabled: bool,
    /// Whether a rekey that the operator requested has neither completed nor been rejected.
    pub is_rekeying: bool,
}
