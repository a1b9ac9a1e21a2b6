//! The status of a tunnel, and the rekeys that it reports.

use sprat_ipsec::Selector;
use tracing::info;

use super::Tunnel;
use super::initiation::InitiationState;
use crate::event::{TunnelState, TunnelStatus};
use crate::failure::Failure;
use crate::negotiation::authentication::AuthenticatedPeer;
use crate::negotiation::group::{Group, Kem};
use crate::negotiation::identity::Identity;
use crate::negotiation::narrowing::iter_missing_pairs;
use crate::negotiation::proposal::IkeSuite;
use crate::types::{ChildSpi, IkeSpi, SessionId};

/// The properties of a tunnel's active session that its status shows.
pub struct SessionStatus<'a> {
    pub suite: IkeSuite,
    pub peer: &'a AuthenticatedPeer,
    pub crl_warnings: Vec<String>,
}

const MAX_SHOWN_PAIRS: usize = 16;

impl Tunnel {
    /// `is_current_sa` returns whether a session is open and still uses the IKE SA with the given local SPI.
    pub fn get_status(
        &self,
        session: Option<SessionStatus>,
        is_current_sa: impl Fn(SessionId, IkeSpi) -> bool,
    ) -> TunnelStatus {
        let (suite, peer) = session.as_ref().map(|session| (session.suite, session.peer)).unzip();
        let sending = self.iter_children().filter(|child| child.is_sending()).map(|child| &child.selectors);
        let uncovered = iter_missing_pairs(&self.config.selectors, sending, Selector::covers).take(if self.is_up {
            MAX_SHOWN_PAIRS
        } else {
            0
        });
        let is_connecting = self.initiation != InitiationState::Idle || self.is_trying_pairs();
        TunnelStatus {
            state: match self.is_up {
                true => TunnelState::Up,
                false if is_connecting && !self.is_disabled() => TunnelState::Connecting,
                false => TunnelState::Down,
            },
            rekeys: self.child_rekey_count,
            ike_rekeys: self.ike_rekey_count,
            last_error: self.format_last_error(),
            ike_suite: suite.map(|suite| suite.to_string()),
            key_exchange: suite.map(|suite| match suite.kem {
                Some(kem) => format!("{}+{}", suite.group.keyword, kem.name),
                None => suite.group.keyword.into(),
            }),
            post_quantum: suite.is_some_and(|suite| suite.kem.is_some()),
            authentication: peer.map(|peer| peer.signer.as_ref().map_or("pre-shared key".into(), ToString::to_string)),
            peer: peer.and_then(|peer| peer.signer.clone()),
            crl_warnings: session.map(|session| session.crl_warnings).unwrap_or_default(),
            peer_identity: peer.map(|peer| peer.identity.to_string()).or(self.last_identity.clone()),
            uncovered: uncovered.map(|(_, local, remote)| (local.clone(), remote.clone())).collect(),
            is_disabled: self.is_disabled(),
            is_rekeying: self.requested_child_rekeys.iter().any(|spi| self.is_child_live(*spi))
                || self.requested_ike_rekey.is_some_and(|(id, spi)| is_current_sa(id, spi)),
        }
    }

    /// Records that the operator requested a rekey of every live Child SA, and returns their SPIs.
    pub fn request_child_rekeys(&mut self) -> Vec<ChildSpi> {
        self.requested_child_rekeys = self.child_spis.iter().copied().filter(|spi| self.is_child_live(*spi)).collect();
        self.requested_child_rekeys.clone()
    }

    /// Records that the operator requested a rekey of the IKE SA `spi` of session `id`.
    pub fn request_ike_rekey(&mut self, id: SessionId, spi: IkeSpi) {
        self.requested_ike_rekey = Some((id, spi));
    }

    pub fn record_child_rekey(&mut self, group: Option<&Group>, kem: Option<&Kem>) {
        let (pfs, kem) = (group.map(|group| group.keyword), kem.map(|kem| kem.name));
        info!(tunnel = self.config.name, pfs, kem, "child SA rekeyed");
        self.child_rekey_count += 1;
        self.clear_error();
    }

    pub fn record_ike_rekey(&mut self) {
        info!(tunnel = self.config.name, "IKE SA rekeyed");
        self.ike_rekey_count += 1;
        self.clear_error();
    }

    fn is_child_live(&self, spi: ChildSpi) -> bool {
        self.find_child(spi).is_some_and(|child| child.is_live())
    }

    fn format_last_error(&self) -> Option<String> {
        if let Some(text) = self.disable_reason.as_ref().or(self.last_error.as_ref().map(|error| &error.text)) {
            return Some(text.clone());
        }
        if self.is_up || self.config.is_initiation_enabled {
            return None;
        }
        let initiator = self.config.remote_id.as_ref().map_or("the peer".into(), Identity::to_string);
        Some(Failure::AwaitingInitiator(initiator).to_string())
    }
}
