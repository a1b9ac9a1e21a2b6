//! The reasons that a tunnel is down. Each message gives the cause and the next step.

use std::net::IpAddr;

use sprat_ipsec::{Selector, Selectors};
use sprat_pki::AuthError;

use crate::config::TunnelConfig;
use crate::negotiation::authentication::Authentication;
use crate::negotiation::proposal::{
    EspProposal, IkeProposal, IkeSuite, Pfs, describe_offer, format_truncated, join_list,
};
use crate::negotiation::transform::Offer;

use crate::negotiation::identity::Identity;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("waiting for {0} to initiate; check that it is running and that it reaches UDP ports 500 and 4500 here")]
    AwaitingInitiator(String),
    #[error("no response from {0}; check that the peer is running and that UDP ports 500 and 4500 reach it")]
    NoResponse(IpAddr),
    #[error(
        "{0} answered at first but gave no response on UDP port {1}; check that this port and IP fragments reach it"
    )]
    NoAuthResponse(IpAddr, u16),
    #[error("the peer at {0} stopped responding; check that it is running and that the path to it is up")]
    PeerLost(IpAddr),
    #[error("the peer at {0} speaks IKEv1; switch it to IKEv2")]
    Version1(IpAddr),
    #[error(
        "no {} proposal matches: the peer offered {offered} and we accept {accepted}; {}",
        .setting.to_uppercase(), suggest_proposal_fix(.setting, *.needs_legacy)
    )]
    NoProposal { setting: &'static str, offered: String, accepted: String, needs_legacy: bool },
    #[error(
        "no {} proposal matches: we offered {offered} and the peer accepts none; {}",
        .setting.to_uppercase(), suggest_proposal_fix(.setting, false)
    )]
    ProposalsRejected { setting: &'static str, offered: String },
    #[error("authentication failed: the peer {0} has a different pre-shared key; set the same psk at both ends")]
    WrongKey(Identity),
    #[error(
        "authentication failed: the peer {peer} uses {received} and we expect {expected}; use one method at both ends"
    )]
    WrongMethod { peer: Identity, received: &'static str, expected: &'static str },
    #[error("authentication failed for the peer {0}: {1}")]
    Untrusted(Identity, AuthError),
    #[error("authentication failed: {0}")]
    CannotSign(AuthError),
    #[error("wrong identity: the peer says it is {sent} and we expect {expected}; correct remote_id or the peer's own")]
    WrongIdentity { sent: Identity, expected: Identity },
    #[error(
        "wrong identity: the peer {peer} asked for {requested} and we are {local}; correct local_id or what it expects"
    )]
    WrongLocalIdentity { peer: Identity, requested: Identity, local: Identity },
    #[error(
        "authentication failed: the peer refused us as {local}; check that {check}, that it expects this \
         identity{} and that the tunnel is enabled there",
        .requested.as_ref().map_or_default(|requested| format!(", that its own is {requested} (remote_id)"))
    )]
    AuthRejected { local: Identity, requested: Option<Identity>, check: &'static str },
    #[error(
        "no subnets match: the peer asked for {} and we have {}; correct local_subnets and remote_subnets",
        format_selectors(.offered), format_selectors(.configured)
    )]
    NoSelectors { offered: Selectors, configured: Selectors },
    #[error(
        "no subnets match: the peer refused {}; make its subnets mirror local_subnets and remote_subnets",
        format_selectors(.0)
    )]
    SelectorsRejected(Selectors),
    #[error(
        "the peer does no NAT traversal and this host cannot use raw ESP; enable it on the peer, or grant CAP_NET_RAW"
    )]
    RawUnavailable,
    #[error("the peer refused our request with {0}; look in its log for the reason")]
    Rejected(String),
    #[error("the peer sent a message that breaks the protocol; look in its log, and report its make and version")]
    ProtocolViolation,
    #[error("the peer closed the tunnel; if it does not come back, look in the peer's log")]
    Deleted,
    #[error("the keys expired because rekeying kept failing; look in the peer's log for the reason")]
    Expired,
}

const MAX_SHOWN_SELECTORS: usize = 4;

impl Failure {
    pub fn from_ike_offer(config: &TunnelConfig, offer: Offer) -> Self {
        let is_acceptable = |proposals: Vec<IkeProposal>| IkeProposal::choose(&proposals, offer).is_some();
        let needs_legacy =
            !config.legacy && !is_acceptable(IkeProposal::defaults()) && is_acceptable(IkeProposal::legacy_defaults());
        let offered = describe_offer(offer.proposals);
        Self::NoProposal { setting: "ike", offered, accepted: join_list(&config.ike), needs_legacy }
    }

    /// `suite` was negotiated under another tunnel's proposals, before the initiator identified itself.
    pub fn from_disallowed_suite(config: &TunnelConfig, suite: IkeSuite) -> Self {
        Self::NoProposal {
            setting: "ike",
            offered: suite.to_string(),
            accepted: join_list(&config.ike),
            needs_legacy: false,
        }
    }

    pub fn from_esp_offer(config: &TunnelConfig, pfs: Pfs, offer: Offer) -> Self {
        let is_acceptable = |proposals: &[EspProposal], legacy| {
            EspProposal::choose(proposals, if pfs == Pfs::Impossible { pfs } else { Pfs::Preferred { legacy } }, offer)
                .is_some()
        };
        let needs_legacy = !config.legacy
            && !is_acceptable(&EspProposal::defaults(), false)
            && is_acceptable(&EspProposal::list_all_legacy(), true);
        let offered = describe_offer(offer.proposals);
        Self::NoProposal { setting: "esp", offered, accepted: join_list(&config.esp), needs_legacy }
    }

    pub fn from_auth_rejection(config: &TunnelConfig, local: IpAddr) -> Self {
        let check = match config.authentication {
            Authentication::SharedKey(_) => "the pre-shared key (psk) is the same at both ends",
            Authentication::PublicKey { .. } => "it trusts our certificate or public key",
        };
        Self::AuthRejected { local: config.get_local_identity(local), requested: config.remote_id.clone(), check }
    }

    /// Returns the identity that the peer sent, if the failure concerns one.
    pub fn get_peer_identity(&self) -> Option<&Identity> {
        match self {
            Self::WrongKey(peer)
            | Self::Untrusted(peer, _)
            | Self::WrongMethod { peer, .. }
            | Self::WrongIdentity { sent: peer, .. }
            | Self::WrongLocalIdentity { peer, .. } => Some(peer),
            _ => None,
        }
    }

    /// When both peers initiate, one fault causes several failures. A higher value identifies the cause better.
    pub fn get_specificity(&self) -> u8 {
        match self {
            Self::Unreachable(_) | Self::NoResponse(_) | Self::NoAuthResponse(..) => 0,
            Self::PeerLost(_) | Self::Deleted | Self::Expired => 0,
            Self::ProposalsRejected { .. }
            | Self::AuthRejected { .. }
            | Self::SelectorsRejected(_)
            | Self::Rejected(_) => 1,
            _ => 2,
        }
    }
}

fn suggest_proposal_fix(setting: &str, needs_legacy: bool) -> String {
    if needs_legacy {
        format!("give the peer modern algorithms, or set legacy = true and allow its own in {setting}")
    } else {
        format!("change {setting} or the peer's proposals so that one is shared")
    }
}

fn format_selectors(selectors: &Selectors) -> String {
    let format_side =
        |format_side: &[Selector]| format_truncated(format_side, MAX_SHOWN_SELECTORS, " ", ToString::to_string);
    format!("local {} with remote {}", format_side(&selectors.local), format_side(&selectors.remote))
}
