//! The state of a session's queued and incomplete exchanges.

use crate::negotiation::group::{Kem, KemShare, KeyShare};
use crate::negotiation::proposal::IkeSuite;
use crate::services::spi_table::SpiTable;
use crate::types::{ChildSpi, IkeSpi, Pair, Role, TunnelId};
use crate::v2::child_negotiation::NewChildSa;
use crate::v2::keys::{Nonces, SharedSecrets};
use crate::v2::wire::Exchange;

/// A request that waits for the outstanding one to complete.
#[derive(Clone, Copy, PartialEq)]
pub enum QueuedRequest {
    CreateMissingChild,
    RekeyChild(ChildSpi),
    DeleteChild(ChildSpi),
    RekeyIke,
    DeleteIke,
}

/// What is needed to process the response to an outstanding request.
pub enum PendingExchange {
    CreateChild(Box<ChildRequest>),
    RekeyIke(Box<IkeRekeyRequest>),
    FollowupKe(Box<FollowupKeRequest>),
    DeleteChild(ChildSpi),
    DeleteIke,
    LivenessCheck,
}

pub struct ChildRequest {
    pub tunnel: TunnelId,
    pub inbound_spi: ChildSpi,
    /// The Child SA to rekey, or `None` for an additional one.
    pub replaces: Option<ChildSpi>,
    pub nonce: Vec<u8>,
    pub share: Option<KeyShare>,
    /// The peer's simultaneous request with the same `replaces`.
    pub collision: Option<Collision<ChildSpi>>,
}

pub struct IkeRekeyRequest {
    pub spi: IkeSpi,
    pub nonce: Vec<u8>,
    pub share: KeyShare,
    /// The peer's simultaneous rekey. Its SA becomes current only if this exchange is the redundant one.
    pub collision: Option<Collision<IkeSpi>>,
}

/// An exchange of the peer that collided with a local one (RFC 7296 sections 2.8.1 and 2.8.2).
pub struct Collision<Spi> {
    /// The local SPI of the SA that it creates.
    pub spi: Spi,
    pub lowest_nonce: Vec<u8>,
}

pub struct FollowupKeRequest {
    pub new_sa: NewSa,
    pub share: KemShare,
}

/// The peer's IKE_FOLLOWUP_KE request is due. Until it arrives, no request starts that could collide with it.
pub struct AwaitingFollowupKe {
    pub new_sa: NewSa,
    /// The data of the ADDITIONAL_KEY_EXCHANGE notification, which the request must echo.
    pub link: [u8; 4],
}

/// An SA that CREATE_CHILD_SA has negotiated, and that is not yet installed.
pub enum NewSa {
    Child(NewChildSa),
    Ike(NewIkeSa),
}

pub struct NewIkeSa {
    pub role: Role,
    pub suite: IkeSuite,
    pub shared: SharedSecrets,
    pub spis: Pair<IkeSpi>,
    pub nonces: Nonces,
}

impl PendingExchange {
    pub fn get_exchange_type(&self) -> Exchange {
        match self {
            Self::CreateChild(_) | Self::RekeyIke(_) => Exchange::CREATE_CHILD,
            Self::FollowupKe(_) => Exchange::FOLLOWUP,
            Self::DeleteChild(_) | Self::DeleteIke | Self::LivenessCheck => Exchange::INFORMATIONAL,
        }
    }

    pub fn get_replaced_child(&self) -> Option<ChildSpi> {
        match self {
            Self::CreateChild(request) => request.replaces,
            Self::FollowupKe(request) => request.new_sa.as_child()?.replaces,
            _ => None,
        }
    }

    /// Returns the tunnel and inbound SPI of the Child SA that the exchange would create.
    pub fn get_offered_child(&self) -> Option<(TunnelId, ChildSpi)> {
        match self {
            Self::CreateChild(request) => Some((request.tunnel, request.inbound_spi)),
            Self::FollowupKe(request) => request.new_sa.as_child().map(|child| (child.tunnel, child.inbound_spi)),
            _ => None,
        }
    }

    /// Reserves or frees the local SPI of the SA that the exchange would create.
    pub fn set_spi_reserved(&self, spis: &mut SpiTable, is_reserved: bool) {
        if let Some((_, spi)) = self.get_offered_child() {
            spis.set_child_spi_reserved(spi, is_reserved);
        }
        if let Some(spi) = self.get_offered_ike_spi() {
            spis.set_ike_spi_offered(spi, is_reserved);
        }
    }

    fn get_offered_ike_spi(&self) -> Option<IkeSpi> {
        match self {
            Self::RekeyIke(request) => Some(request.spi),
            Self::FollowupKe(request) => Some(request.new_sa.as_ike()?.spis.initiator),
            _ => None,
        }
    }
}

impl NewSa {
    pub fn as_child(&self) -> Option<&NewChildSa> {
        if let Self::Child(child) = self { Some(child) } else { None }
    }

    pub fn as_ike(&self) -> Option<&NewIkeSa> {
        if let Self::Ike(sa) = self { Some(sa) } else { None }
    }

    pub fn get_kem(&self) -> Option<&'static Kem> {
        match self {
            Self::Child(child) => child.negotiated.choice.kem,
            Self::Ike(sa) => sa.suite.kem,
        }
    }
}
