//! The settings of a tunnel.

use std::net::IpAddr;
use std::time::Duration;

use sprat_ipsec::Selectors;
use sprat_pki::Name;

use crate::negotiation::authentication::Authentication;
use crate::negotiation::identity::Identity;
use crate::negotiation::proposal::{EspProposal, IkeProposal};
use crate::types::Encapsulation;

/// How a tunnel's subnets are distributed over Child SAs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// One Child SA for all subnets, and then one for each pair that the peer omitted or rejected.
    #[default]
    Auto,
    /// This host never requests a second Child SA.
    Single,
    /// One Child SA for each pair of subnets, in either role.
    PerPair,
}

/// Dead peer detection. A peer is declared dead at most `delay + timeout` after its last packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DpdConfig {
    /// The time without a received packet after which a liveness check is sent.
    pub delay: Duration,
    /// How long the liveness check, or any other request, may remain unanswered.
    pub timeout: Duration,
}

/// The settings of one tunnel.
#[derive(Clone, Debug)]
pub struct TunnelConfig {
    /// The name in log messages.
    pub name: String,
    /// False for a responder-only tunnel, whose peer initiates from any address.
    pub is_initiation_enabled: bool,
    /// The only address that the peer may initiate from. A DNS name's address is passed to `initiate` instead.
    pub remote_address: Option<IpAddr>,
    /// Selects this tunnel, among otherwise equal ones, for requests that arrive at this address.
    pub local_address: Option<IpAddr>,
    /// The local identity. `None` means the local outer address, or the subject of a certificate that lacks it.
    pub local_id: Option<Identity>,
    /// The peer's identity. `None` means the peer's outer address.
    pub remote_id: Option<Identity>,
    /// How both peers authenticate.
    pub authentication: Authentication,
    /// The proposals for the IKE SA, in order of preference.
    pub ike: Vec<IkeProposal>,
    /// The proposals for Child SAs, in order of preference.
    pub esp: Vec<EspProposal>,
    /// Also accept small groups for PFS where an ESP proposal names none.
    pub legacy: bool,
    /// The traffic that the tunnel carries.
    pub selectors: Selectors,
    /// How `selectors` are distributed over Child SAs.
    pub grouping: Grouping,
    /// The preferred ESP encapsulation.
    pub encapsulation: Encapsulation,
    /// Whether this host can send and receive IP protocol 50.
    pub raw_available: bool,
    /// The soft lifetime of a Child SA.
    pub rekey_after: Duration,
    /// The soft lifetime of the IKE SA.
    pub ike_rekey_after: Duration,
    /// The dead peer detection settings.
    pub dpd: DpdConfig,
}

impl Default for DpdConfig {
    fn default() -> Self {
        Self { delay: Duration::from_secs(10), timeout: Duration::from_secs(20) }
    }
}

impl TunnelConfig {
    pub(crate) fn forces_udp(&self) -> bool {
        self.encapsulation == Encapsulation::Udp || !self.raw_available
    }

    pub(crate) fn get_local_identity(&self, local: IpAddr) -> Identity {
        let configured = self.local_id.clone().unwrap_or(Identity::Address(local));
        let Authentication::PublicKey { credential, .. } = &self.authentication else { return configured };
        let Some(certificate) = credential.certificate() else { return configured };
        let subject = Identity::Distinguished(certificate.subject().clone());
        let is_address_uncertified = self.local_id.is_none() && !certificate.has_name(&Name::Address(local));
        // Some peers compare distinguished names byte by byte, so the certificate's own encoding is sent.
        if is_address_uncertified || configured == subject { subject } else { configured }
    }

    pub(crate) fn get_remote_identity(&self, remote: IpAddr) -> Identity {
        self.remote_id.clone().unwrap_or(Identity::Address(remote))
    }
}
