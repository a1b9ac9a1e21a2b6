//! Identifiers and plain values that every layer of the crate uses.

use std::net::SocketAddr;

/// Identifies a tunnel within one [`Endpoint`](crate::Endpoint). The ID of a removed tunnel may be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TunnelId(pub usize);

/// The SPI that one peer chose for an IKE SA. It is zero in a header that does not have it yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IkeSpi(pub u64);

/// The SPI of one direction of a Child SA. A Child SA is identified by its inbound SPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildSpi(pub u32);

/// Orders events that the clock may be too coarse to distinguish.
pub type EventSerial = u64;

/// Identifies a session by the serial of the event that established it. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub EventSerial);

/// The UDP addresses of a datagram, as seen by this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// This host's address and port.
    pub local: SocketAddr,
    /// The peer's address and port.
    pub remote: SocketAddr,
}

/// How ESP packets are carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encapsulation {
    /// In UDP. As a setting: unless the peer does not support NAT traversal.
    Udp,
    /// As IP protocol 50. As a setting: unless a NAT is detected.
    Raw,
}

/// A peer's role in an exchange or an IKE SA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Initiator,
    Responder,
}

/// One value for each role.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pair<T> {
    pub initiator: T,
    pub responder: T,
}

impl IkeSpi {
    /// Returns the SPI in network byte order.
    pub fn to_be_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl ChildSpi {
    /// Returns the SPI in network byte order.
    pub fn to_be_bytes(self) -> [u8; 4] {
        self.0.to_be_bytes()
    }
}

impl Role {
    pub fn to_opposite(self) -> Self {
        match self {
            Self::Initiator => Self::Responder,
            Self::Responder => Self::Initiator,
        }
    }
}

impl<T> Pair<T> {
    pub fn get(&self, role: Role) -> &T {
        match role {
            Role::Initiator => &self.initiator,
            Role::Responder => &self.responder,
        }
    }
}
