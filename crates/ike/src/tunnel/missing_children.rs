//! Finds the pairs of subnets that have no Child SA, for peers that accept only one pair in each Child SA.
//!
//! In a round, a session requests the missing pairs one at a time. The initiator's round comes first, and the
//! responder requests only what is still missing.

use std::time::Duration;

use sprat_ipsec::{Selector, Selectors};

use super::children::MAX_CHILDREN;
use super::{SessionRecord, Tunnel};
use crate::config::{Grouping, TunnelConfig};
use crate::negotiation::narrowing::{iter_missing_pairs, iter_selector_pairs, make_selector_pair};
use crate::services::Services;
use crate::services::timers::{SHORT_RETRY_DELAY, Timer};
use crate::types::{Role, SessionId};

pub struct MissingChildSaState {
    round: Option<Round>,
    /// The delay before the next round. It doubles while rounds find missing pairs, as they do with a peer that
    /// deletes the previous Child SA whenever it accepts a new one.
    round_interval: Duration,
    has_requested: bool,
}

#[derive(Default)]
struct Round {
    /// The index of the pair that is being requested, or of the first that could be next.
    pair_index: usize,
    retry_count: u32,
    completed_count: usize,
    has_rejection: bool,
}

const INITIAL_ROUND_INTERVAL: Duration = Duration::from_secs(1);
const MAX_ROUND_INTERVAL: Duration = Duration::from_secs(600);
const MAX_DELAY_AFTER_CHANGE: Duration = Duration::from_secs(30);
const MIN_INTERVAL_AFTER_REJECTION: Duration = Duration::from_secs(60);
/// How much longer the responder of a session waits than its initiator.
const RESPONDER_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRIES: u32 = 8;
const MAX_PAIRS_PER_ROUND: usize = 2 * MAX_CHILDREN;

impl Default for MissingChildSaState {
    fn default() -> Self {
        Self { round: None, round_interval: INITIAL_ROUND_INTERVAL, has_requested: false }
    }
}

impl MissingChildSaState {
    pub fn has_round(&self) -> bool {
        self.round.is_some()
    }
}

impl Tunnel {
    /// Starts or continues a round in session `id`. Returns false if the tunnel uses only one Child SA.
    pub fn start_round(&mut self, id: SessionId) -> bool {
        let may_split = may_split_selectors(&self.config);
        if may_split {
            self.get_session_mut(id).missing_children.round.get_or_insert_default();
        }
        may_split
    }

    pub fn has_round(&self, id: SessionId) -> bool {
        self.get_session(id).missing_children.has_round()
    }

    /// Whether session `id` has ever requested a missing pair.
    pub fn has_requested_pair(&self, id: SessionId) -> bool {
        self.get_session(id).missing_children.has_requested
    }

    /// Schedules a round after a change that may have left a pair without a Child SA.
    pub fn schedule_round(&self, services: &mut Services, id: SessionId) {
        if may_split_selectors(&self.config) {
            let session = self.get_session(id);
            let role_delay = if session.origin.role == Role::Initiator { Duration::ZERO } else { RESPONDER_DELAY };
            let delay = session.missing_children.round_interval.min(MAX_DELAY_AFTER_CHANGE) + role_delay;
            services.timers.set_at_latest(Timer::CreateMissingChildren(id), services.now + delay);
        }
    }

    /// Returns the selectors that session `id` must request next, or `None` if its round is complete.
    pub fn select_next_pair(&mut self, id: SessionId) -> Option<Selectors> {
        let (pair_index, selectors) = self.find_missing_pair(self.get_session(id))?;
        let state = &mut self.get_session_mut(id).missing_children;
        state.has_requested = true;
        state.round.as_mut()?.pair_index = pair_index;
        Some(selectors)
    }

    /// Moves past the current pair. Returns false if session `id` has no round.
    pub fn complete_pair(&mut self, id: SessionId, is_rejected: bool) -> bool {
        let Some(round) = &mut self.get_session_mut(id).missing_children.round else { return false };
        round.pair_index += 1;
        round.retry_count = 0;
        round.completed_count += 1;
        round.has_rejection |= is_rejected;
        true
    }

    /// Schedules another request for the current pair. Returns false if there is no round or no retry remains.
    pub fn schedule_pair_retry(&mut self, services: &mut Services, id: SessionId) -> bool {
        match &mut self.get_session_mut(id).missing_children.round {
            Some(round) if round.retry_count < MAX_RETRIES => {
                round.retry_count += 1;
                services.schedule_retry(Timer::CreateMissingChildren(id), SHORT_RETRY_DELAY);
                true
            }
            _ => false,
        }
    }

    /// Schedules the next round if this one requested anything. Returns false if session `id` had no round.
    pub fn end_round(&mut self, services: &mut Services, id: SessionId) -> bool {
        let state = &mut self.get_session_mut(id).missing_children;
        let Some(round) = state.round.take() else { return false };
        if round.completed_count == 0 {
            state.round_interval = INITIAL_ROUND_INTERVAL;
            return true;
        }
        state.round_interval = MAX_ROUND_INTERVAL.min(state.round_interval * 2);
        let min_delay = if round.has_rejection { MIN_INTERVAL_AFTER_REJECTION } else { Duration::ZERO };
        services
            .timers
            .set_at_latest(Timer::CreateMissingChildren(id), services.now + state.round_interval.max(min_delay));
        true
    }

    /// A pair that the peer narrowed is not requested again, because the response would be the same.
    fn find_missing_pair(&self, session: &SessionRecord) -> Option<(usize, Selectors)> {
        let round =
            session.missing_children.round.as_ref().filter(|round| round.completed_count < MAX_PAIRS_PER_ROUND)?;
        // An initiating peer may distribute the pairs over several sessions.
        let children = self
            .iter_children()
            .filter(|child| child.is_live() && (child.session == session.id || session.origin.role == Role::Responder));
        let overlaps = |one: &Selector, other: &Selector| one.intersect(other).is_some();
        let mut missing = iter_missing_pairs(&self.config.selectors, children.map(|child| &child.selectors), overlaps);
        let (index, local, remote) = missing.find(|(index, ..)| *index >= round.pair_index)?;
        (session.children.len() < MAX_CHILDREN).then(|| (index, make_selector_pair(local, remote)))
    }
}

/// Whether `config` has several pairs of subnets and allows a Child SA for each.
pub fn may_split_selectors(config: &TunnelConfig) -> bool {
    config.grouping != Grouping::Single && iter_selector_pairs(&config.selectors).nth(1).is_some()
}
