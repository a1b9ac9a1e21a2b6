//! All tunnels of an endpoint, by ID and by peer, and the operations that involve more than one.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use sprat_ipsec::Selectors;

use super::children::ChildRecord;
use super::initiation::InitiationState;
use super::missing_children::MissingChildSaState;
use super::peer_index::PeerIndex;
use super::{SessionRecord, Tunnel};
use crate::config::TunnelConfig;
use crate::failure::Failure;
use crate::negotiation::authentication::Authentication;
use crate::negotiation::narrowing::narrow;
use crate::services::Services;
use crate::services::spi_table::ChildOwner;
use crate::services::timers::Timer;
use crate::types::{ChildSpi, Path, SessionId, TunnelId};

#[derive(Default)]
pub struct TunnelRegistry {
    tunnels: Vec<Tunnel>,
    /// These stay in `tunnels`, disabled, until their IDs are reused.
    removed_ids: BTreeSet<TunnelId>,
    pub peers: PeerIndex,
}

/// The maximum number of tunnels on which one unauthenticated message records an error.
const MAX_DIAGNOSED_TUNNELS: usize = 16;

impl TunnelRegistry {
    /// Returns the new IDs. An ID in `referenced_ids` is not reused, because a late response would otherwise create a
    /// Child SA for the wrong tunnel.
    pub fn add_tunnels(
        &mut self,
        services: &mut Services,
        configs: Vec<TunnelConfig>,
        referenced_ids: &HashSet<TunnelId>,
    ) -> Vec<TunnelId> {
        let is_reusable = |id: &TunnelId| {
            self[*id].sessions.is_empty()
                && self[*id].initiation == InitiationState::Idle
                && !referenced_ids.contains(id)
        };
        let mut reusable_ids: VecDeque<_> = self.removed_ids.iter().copied().filter(is_reusable).collect();
        let mut ids = Vec::new();
        for config in configs {
            let id = reusable_ids.pop_front().unwrap_or(TunnelId(self.tunnels.len()));
            let mut tunnel = Tunnel::new(services.now, id, config);
            self.peers.insert(id, tunnel.config.clone());
            tunnel.schedule_initiation(services);
            if self.removed_ids.remove(&id) {
                self[id] = tunnel;
            } else {
                self.tunnels.push(tunnel);
            }
            ids.push(id);
        }
        ids
    }

    /// Removes a tunnel that is already disabled.
    pub fn remove_tunnel(&mut self, services: &mut Services, id: TunnelId) {
        self.peers.remove(id);
        self.removed_ids.insert(id);
        services.timers.cancel(Timer::DeleteDuplicates(id));
        let tunnel = &mut self[id];
        if tunnel.is_resolving() {
            tunnel.end_initiation();
        }
        // This drops its keys. A disabled tunnel accepts no peer, so the empty key is harmless.
        Arc::make_mut(&mut tunnel.config).authentication = Authentication::SharedKey(Default::default());
    }

    /// `update` must not change the addresses, identities, IKE proposals or selectors, by which `peers` is indexed.
    pub fn update_config(&mut self, id: TunnelId, update: impl FnOnce(&mut TunnelConfig)) {
        update(Arc::make_mut(&mut self[id].config));
        self.peers.update(id, self.get_config(id));
    }

    pub fn get_config(&self, id: TunnelId) -> Arc<TunnelConfig> {
        self[id].config.clone()
    }

    /// Includes the IDs of removed tunnels.
    pub fn iter_ids(&self) -> impl Iterator<Item = TunnelId> + use<> {
        (0..self.tunnels.len()).map(TunnelId)
    }

    /// Records a Child SA of `child_tunnel`, whose session belongs to `session_tunnel`.
    pub fn add_child(&mut self, session_tunnel: TunnelId, child_tunnel: TunnelId, spi: ChildSpi, child: ChildRecord) {
        self[session_tunnel].get_session_mut(child.session).children.push((child_tunnel, spi));
        self[child_tunnel].add_child(spi, child);
    }

    /// Records that the peer no longer sends on a Child SA, whose session belongs to `session_tunnel`.
    pub fn retire_child(
        &mut self,
        services: &mut Services,
        session_tunnel: TunnelId,
        owner: ChildOwner,
        spi: ChildSpi,
    ) {
        self[owner.tunnel].retire_child(services, spi);
        self[session_tunnel].get_session_mut(owner.session).children.retain(|(_, other)| *other != spi);
        self[session_tunnel].schedule_round(services, owner.session);
    }

    /// Records that session `id` of `tunnel` is closing. None of its Child SAs starts sending after this.
    pub fn mark_session_closing(&mut self, tunnel: TunnelId, id: SessionId) {
        let session = self[tunnel].get_session_mut(id);
        session.is_closing = true;
        for (child_tunnel, spi) in session.children.clone() {
            self[child_tunnel].children.entry(spi).and_modify(|child| child.is_session_closing = true);
        }
    }

    /// If session `id` of `tunnel` is open and has a Child SA of another tunnel, moves it there and returns that tunnel.
    pub fn reassign_session(&mut self, tunnel: TunnelId, id: SessionId) -> Option<TunnelId> {
        let sessions = &mut self[tunnel].sessions;
        let index = sessions.iter().position(|session| session.id == id && !session.is_closing)?;
        let &(new_owner, _) = sessions[index].children.iter().find(|(child_tunnel, _)| *child_tunnel != tunnel)?;
        let session = SessionRecord { missing_children: MissingChildSaState::default(), ..sessions.remove(index) };
        self[new_owner].sessions.push(session);
        self[new_owner].sessions.sort_unstable_by_key(|session| session.id);
        Some(new_owner)
    }

    /// Records a failure of an unauthenticated initiator on the tunnels that are down and that it probably addressed,
    /// judging by its address and by the selectors that it `offered`.
    pub fn record_unauthenticated_failure(
        &mut self,
        services: &mut Services,
        path: Path,
        offered: &Selectors,
        make_failure: impl Fn(&TunnelConfig) -> Failure,
    ) {
        if !services.rate_limits.try_acquire_diagnosis(services.now) {
            return;
        }
        let iter_down_tunnels = || self.peers.iter_probable_tunnels(path.remote.ip()).filter(|id| !self[*id].is_up);
        let is_match = |id: &TunnelId| narrow(&self[*id].config.selectors, offered).is_some();
        let mut ids: Vec<_> = iter_down_tunnels().filter(is_match).take(MAX_DIAGNOSED_TUNNELS).collect();
        if ids.is_empty() {
            ids.extend(iter_down_tunnels().take(MAX_DIAGNOSED_TUNNELS));
        }
        for id in ids {
            let failure = make_failure(&self[id].config);
            self[id].record_failure(services, failure);
        }
    }
}

impl Index<TunnelId> for TunnelRegistry {
    type Output = Tunnel;

    fn index(&self, id: TunnelId) -> &Tunnel {
        &self.tunnels[id.0]
    }
}

impl IndexMut<TunnelId> for TunnelRegistry {
    fn index_mut(&mut self, id: TunnelId) -> &mut Tunnel {
        &mut self.tunnels[id.0]
    }
}
