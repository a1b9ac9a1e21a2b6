//! Negotiation of a Child SA's algorithms and selectors, which IKE_AUTH and CREATE_CHILD_SA share.

use sprat_ipsec::Selectors;

use super::failures::explain_child_rejection;
use super::keys::{Nonces, SharedSecrets};
use super::sa::IkeSa;
use super::wire::{NotifyKind, Payload, Payloads};
use crate::config::{Grouping, TunnelConfig};
use crate::failure::Failure;
use crate::negotiation::narrowing::{iter_selector_pairs, narrow};
use crate::negotiation::proposal::{EspChoice, EspProposal, Pfs, is_single_choice};
use crate::types::{ChildSpi, Encapsulation, Role, TunnelId};

pub struct NegotiatedChildSa {
    pub choice: EspChoice,
    pub selectors: Selectors,
}

/// Everything that is needed to install a Child SA.
pub struct NewChildSa {
    pub tunnel: TunnelId,
    /// The local role in the exchange that creates it.
    pub role: Role,
    pub inbound_spi: ChildSpi,
    pub negotiated: NegotiatedChildSa,
    pub nonces: Nonces,
    pub shared: SharedSecrets,
    /// The Child SA that it rekeys.
    pub replaces: Option<ChildSpi>,
}

/// The notification for the peer, and the failure for the operator.
pub type ChildRejection = (NotifyKind, Failure);

impl NegotiatedChildSa {
    /// Negotiates as the responder, for a Child SA under `sa`.
    pub fn from_request(
        config: &TunnelConfig,
        sa: &IkeSa,
        pfs: Pfs,
        request: &Payloads,
    ) -> Result<Self, ChildRejection> {
        check_encapsulation(config, sa).map_err(|failure| (NotifyKind::NO_PROPOSAL_CHOSEN, failure))?;
        let offer = request.to_offer();
        let choice = EspProposal::choose(&config.esp, pfs, offer)
            .ok_or_else(|| (NotifyKind::NO_PROPOSAL_CHOSEN, Failure::from_esp_offer(config, pfs, offer)))?;
        let selectors = narrow_selectors(config, Role::Responder, request)
            .map_err(|failure| (NotifyKind::TS_UNACCEPTABLE, failure))?;
        Ok(Self { choice, selectors: apply_grouping(config, selectors) })
    }

    pub fn from_response(config: &TunnelConfig, pfs: Pfs, response: &Payloads) -> Result<Self, Failure> {
        if let Some(error) = response.find_error() {
            return Err(explain_child_rejection(config, error));
        }
        let choice = EspProposal::choose(&config.esp, pfs, response.to_offer())
            .filter(|_| is_single_choice(response.get_proposals()));
        Ok(Self {
            choice: choice.ok_or(Failure::ProtocolViolation)?,
            selectors: narrow_selectors(config, Role::Initiator, response)?,
        })
    }
}

impl NewChildSa {
    /// The Child SA of IKE_AUTH, which has no key exchange of its own.
    pub fn from_auth(
        tunnel: TunnelId,
        role: Role,
        inbound_spi: ChildSpi,
        negotiated: NegotiatedChildSa,
        nonces: Nonces,
    ) -> Self {
        Self { tunnel, role, inbound_spi, negotiated, nonces, shared: SharedSecrets::default(), replaces: None }
    }
}

/// Fails if a Child SA under `sa` would need raw ESP and this host cannot use it.
pub fn check_encapsulation(config: &TunnelConfig, sa: &IkeSa) -> Result<(), Failure> {
    let is_possible = config.raw_available || sa.nat.select_encapsulation(sa.path) == Encapsulation::Udp;
    is_possible.ok_or(Failure::RawUnavailable)
}

pub fn get_preferred_pfs(config: &TunnelConfig) -> Pfs {
    Pfs::Preferred { legacy: config.legacy }
}

/// Returns as much of `selectors` as `config.grouping` allows in one Child SA.
pub fn apply_grouping(config: &TunnelConfig, selectors: Selectors) -> Selectors {
    let first_pair = iter_selector_pairs(&selectors).next().filter(|_| config.grouping == Grouping::PerPair);
    first_pair.unwrap_or(selectors)
}

pub fn build_selector_payloads(local_role: Role, selectors: &Selectors) -> [Payload; 2] {
    let (initiator, responder) = swap_if_responder(local_role, selectors.local.clone(), selectors.remote.clone());
    [Payload::InitiatorSelectors(initiator), Payload::ResponderSelectors(responder)]
}

pub fn read_selectors(local_role: Role, message: &Payloads) -> Selectors {
    let (local, remote) = swap_if_responder(
        local_role,
        message.get_initiator_selectors().to_vec(),
        message.get_responder_selectors().to_vec(),
    );
    Selectors { local, remote }
}

fn narrow_selectors(config: &TunnelConfig, local_role: Role, message: &Payloads) -> Result<Selectors, Failure> {
    let offered = read_selectors(local_role, message);
    narrow(&config.selectors, &offered)
        .ok_or_else(|| Failure::NoSelectors { offered, configured: config.selectors.clone() })
}

fn swap_if_responder<T>(role: Role, first: T, second: T) -> (T, T) {
    if role == Role::Initiator { (first, second) } else { (second, first) }
}
