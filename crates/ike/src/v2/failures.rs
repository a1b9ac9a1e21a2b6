//! The failures that correspond to a peer's error notifications.

use super::wire::NotifyKind;
use crate::config::TunnelConfig;
use crate::failure::Failure;
use crate::negotiation::proposal::join_list;

impl From<NotifyKind> for Failure {
    fn from(error: NotifyKind) -> Self {
        Self::Rejected(error.to_string())
    }
}

pub fn explain_ike_rejection(config: &TunnelConfig, error: NotifyKind) -> Failure {
    match error {
        NotifyKind::NO_PROPOSAL_CHOSEN | NotifyKind::INVALID_KE_PAYLOAD => {
            Failure::ProposalsRejected { setting: "ike", offered: join_list(&config.ike) }
        }
        _ => error.into(),
    }
}

pub fn explain_child_rejection(config: &TunnelConfig, error: NotifyKind) -> Failure {
    match error {
        NotifyKind::NO_PROPOSAL_CHOSEN | NotifyKind::INVALID_KE_PAYLOAD => {
            Failure::ProposalsRejected { setting: "esp", offered: join_list(&config.esp) }
        }
        NotifyKind::TS_UNACCEPTABLE | NotifyKind::SINGLE_PAIR_REQUIRED => {
            Failure::SelectorsRejected(config.selectors.clone())
        }
        _ => error.into(),
    }
}
