//! Installing and deleting a session's Child SAs.

use super::pending::QueuedRequest;
use super::{ChildSa, Session};
use crate::context::Context;
use crate::event::{ChildSaParameters, Event};
use crate::failure::Failure;
use crate::services::spi_table::ChildOwner;
use crate::services::timers::Timer;
use crate::tunnel::children::{ChildPhase, ChildRecord};
use crate::tunnel::registry::TunnelRegistry;
use crate::types::{ChildSpi, Role, TunnelId};
use crate::v2::child_negotiation::{NegotiatedChildSa, NewChildSa};

impl Session {
    /// Stops sending on the Child SA, and queues its DELETE.
    pub fn delete_child(&mut self, context: &mut Context, spi: ChildSpi) {
        let Some(tunnel) = self.find_child_tunnel(spi) else { return };
        if context.tunnels[tunnel].find_child(spi).is_some_and(|child| child.phase != ChildPhase::Stopped) {
            context.tunnels[tunnel].stop_sending(context.services, spi);
            self.queue_request(context, QueuedRequest::DeleteChild(spi));
        }
    }

    /// Deletes the Child SA and stops receiving on it, without waiting for the peer.
    pub fn evict_child(&mut self, context: &mut Context, spi: ChildSpi) {
        let Some(tunnel) = self.find_child_tunnel(spi) else { return };
        self.retire_child(context, spi);
        context.tunnels[tunnel].remove_lingering_children(context.services);
        self.queue_request(context, QueuedRequest::DeleteChild(spi));
    }

    /// Starts or continues requesting a Child SA for each pair of subnets that has none.
    pub fn start_round(&mut self, context: &mut Context) {
        if context.tunnels[self.tunnel].start_round(self.id) {
            self.queue_request(context, QueuedRequest::CreateMissingChild);
        }
    }

    pub(in crate::v2) fn install_child(&mut self, context: &mut Context, new_child: NewChildSa) {
        let NewChildSa { tunnel, role, inbound_spi, negotiated, nonces, shared, replaces } = new_child;
        let (NegotiatedChildSa { choice, selectors }, sa) = (negotiated, self.get_current_sa());
        let (keys, outbound_spi) = (sa.derivation.derive_child_keys(choice.suite, &shared, &nonces), choice.peer_spi);
        context.services.events.push_back(Event::ChildInstalled(Box::new(ChildSaParameters {
            tunnel,
            inbound_spi,
            outbound_spi,
            suite: choice.suite,
            extended_sequence: choice.extended_sequence,
            inbound_keys: keys.get(role.to_opposite()).clone(),
            outbound_keys: keys.get(role).clone(),
            selectors: selectors.clone(),
            path: sa.path,
            encapsulation: sa.nat.select_encapsulation(sa.path),
        })));
        self.children.push(ChildSa { tunnel, inbound_spi, outbound_spi, role, lowest_nonce: nonces.get_lowest() });
        let record = ChildRecord {
            session: self.id,
            peer: self.peer.clone(),
            selectors,
            phase: if self.is_closing { ChildPhase::Stopped } else { ChildPhase::Standby },
            is_replaced: false,
            replaces,
            is_session_closing: self.is_closing,
        };
        context.tunnels.add_child(self.tunnel, tunnel, inbound_spi, record);
        context.services.spis.insert_child(inbound_spi, outbound_spi, ChildOwner { session: self.id, tunnel });
        let tunnel = &mut context.tunnels[tunnel];
        context.services.schedule_lifetime(
            Timer::RekeyChild(inbound_spi),
            Timer::ExpireChild(inbound_spi),
            tunnel.config.rekey_after,
        );

        if replaces.is_some_and(|old_spi| tunnel.mark_replaced(context.services, old_spi)) {
            tunnel.record_child_rekey(choice.group, choice.kem);
        }
        // The exchange started before the tunnel was disabled or the peer was revoked.
        if tunnel.is_disabled() || self.is_revoked {
            self.evict_child(context, inbound_spi);
        }
    }

    /// Removes a Child SA on which the peer no longer sends.
    pub(in crate::v2) fn retire_child(&mut self, context: &mut Context, spi: ChildSpi) {
        let Some(index) = self.children.iter().position(|child| child.inbound_spi == spi) else { return };
        let child = self.children.remove(index);
        context.tunnels.retire_child(
            context.services,
            self.tunnel,
            ChildOwner { session: self.id, tunnel: child.tunnel },
            spi,
        );
        context.services.spis.remove_child(spi, child.outbound_spi);
        context.services.timers.cancel(Timer::RekeyChild(spi));
        context.services.timers.cancel(Timer::ExpireChild(spi));
        self.cancel_queued_request(QueuedRequest::DeleteChild(spi));
    }

    /// Both peers may have created a Child SA for the same missing pair. As after simultaneous rekeys, the initiator
    /// of the exchange with the lowest nonce deletes its Child SA (RFC 7296 section 2.8.1).
    pub(in crate::v2) fn delete_redundant_children(
        &mut self,
        context: &mut Context,
        tunnel: TunnelId,
        new_spi: ChildSpi,
    ) {
        let find_live_selectors =
            |spi| context.tunnels[tunnel].find_child(spi).filter(|child| child.is_live()).map(|child| &child.selectors);
        let selectors = find_live_selectors(new_spi);
        if selectors.is_none() || !context.tunnels[self.tunnel].has_requested_pair(self.id) {
            return;
        }
        let equivalents = self.children.iter().filter(|child| find_live_selectors(child.inbound_spi) == selectors);
        let mut redundant: Vec<_> = equivalents
            .map(|child| (child.lowest_nonce.clone(), child.role == Role::Initiator, child.inbound_spi))
            .collect();
        redundant.sort();
        redundant.pop();
        for (_, is_locally_initiated, spi) in redundant {
            if is_locally_initiated {
                self.delete_child(context, spi);
            }
        }
    }

    /// Continues the round with the next pair of subnets.
    pub(in crate::v2) fn complete_pair(&mut self, context: &mut Context, is_rejected: bool) {
        if context.tunnels[self.tunnel].complete_pair(self.id, is_rejected) {
            self.queue_request(context, QueuedRequest::CreateMissingChild);
        }
    }

    pub(in crate::v2) fn find_child_tunnel(&self, spi: ChildSpi) -> Option<TunnelId> {
        self.children.iter().find(|child| child.inbound_spi == spi).map(|child| child.tunnel)
    }

    pub(super) fn list_child_spis(&self) -> Vec<ChildSpi> {
        self.children.iter().map(|child| child.inbound_spi).collect()
    }

    pub(super) fn expire_child(&mut self, context: &mut Context, spi: ChildSpi) {
        let Some(tunnel) = self.find_child_tunnel(spi) else { return };
        self.delete_child(context, spi);
        context.tunnels[tunnel].record_failure(context.services, Failure::Expired);
    }

    /// A session that has lost all its Child SAs starts no round, because its tunnel initiates a new session.
    pub(super) fn handle_round_timeout(&mut self, context: &mut Context) {
        if context.tunnels[self.tunnel].has_round(self.id) || self.has_usable_child(context.tunnels) {
            self.start_round(context);
        }
    }

    pub(super) fn request_missing_child(&mut self, context: &mut Context) {
        if let Some(selectors) = context.tunnels[self.tunnel].select_next_pair(self.id) {
            return self.start_create_child(context, self.tunnel, &selectors, None);
        }
        let had_round = context.tunnels[self.tunnel].end_round(context.services, self.id);
        if had_round && self.role == Role::Initiator && !self.has_usable_child(context.tunnels) {
            self.close(context, None);
        }
    }

    fn has_usable_child(&self, tunnels: &TunnelRegistry) -> bool {
        let mut records = self.children.iter().filter_map(|child| tunnels[child.tunnel].find_child(child.inbound_spi));
        records.any(|child| child.phase != ChildPhase::Stopped)
    }
}
