//! CREATE_CHILD_SA to create or rekey a Child SA (RFC 7296 sections 1.3.1, 1.3.3, 2.8.1 and 2.25.1).

use sprat_crypto::Secret;
use sprat_ipsec::Selectors;

use super::key_exchange::respond_to_key_exchange;
use crate::config::TunnelConfig;
use crate::context::Context;
use crate::failure::Failure;
use crate::negotiation::group::KeyShare;
use crate::negotiation::proposal::{EspProposal, Pfs};
use crate::negotiation::transform::Protocol;
use crate::services::timers::{LONG_RETRY_DELAY, SHORT_RETRY_DELAY, Timer};
use crate::tunnel::children::{ChildPhase, MAX_CHILDREN};
use crate::tunnel::registry::TunnelRegistry;
use crate::types::{ChildSpi, IkeSpi, Pair, Role, TunnelId};
use crate::v2::child_negotiation::{
    NegotiatedChildSa, NewChildSa, build_selector_payloads, get_preferred_pfs, read_selectors,
};
use crate::v2::failures::explain_child_rejection;
use crate::v2::session::Session;
use crate::v2::session::pending::{ChildRequest, Collision, NewSa, PendingExchange};
use crate::v2::wire::{Notify, NotifyKind, Payload, Payloads};

/// Allows every Child SA two successors, as after a rekey collision.
const MAX_CHILDREN_WHILE_REKEYING: usize = 3 * MAX_CHILDREN;

// The initiator.
impl Session {
    pub(in crate::v2) fn start_child_rekey(&mut self, context: &mut Context, old_spi: ChildSpi) {
        let Some(tunnel) = self.find_child_tunnel(old_spi) else { return };
        let Some(child) = context.tunnels[tunnel].find_child(old_spi).filter(|child| child.is_live()) else { return };
        if context.tunnels[tunnel].is_waiting_for_predecessor(child) {
            return context.services.schedule_retry(Timer::RekeyChild(old_spi), SHORT_RETRY_DELAY);
        }
        let selectors = child.selectors.clone();
        self.start_create_child(context, tunnel, &selectors, Some(old_spi));
    }

    pub(in crate::v2) fn start_create_child(
        &mut self,
        context: &mut Context,
        tunnel: TunnelId,
        selectors: &Selectors,
        replaces: Option<ChildSpi>,
    ) {
        let (config, suite) = (context.tunnels.get_config(tunnel), self.get_current_sa().suite);
        let pfs = if self.preferences.rejects_pfs { Pfs::WhereRequired } else { get_preferred_pfs(&config) };
        let preferred_group = self.preferences.pfs_group.unwrap_or(suite.group);
        let group = EspProposal::iter_groups(&config.esp, pfs).min_by_key(|group| *group != preferred_group);

        let (inbound_spi, nonce) = (context.services.generate_child_spi(), context.services.generate_nonce());
        let share = group.map(|group| group.generate_share(&mut context.services.rng));
        let mut payloads =
            Vec::from_iter(replaces.map(|old_spi| Payload::Notify(NotifyKind::REKEY_SA.with_spi(old_spi))));
        payloads.push(Payload::Proposals(EspProposal::build_offer(&config.esp, pfs, suite.kem, inbound_spi)));
        payloads.push(Payload::Nonce(nonce.clone()));
        payloads.extend(share.as_ref().map(|share| Payload::from(share.to_public_value())));
        payloads.extend(build_selector_payloads(Role::Initiator, selectors));
        let request = ChildRequest { tunnel, inbound_spi, replaces, nonce, share, collision: None };
        self.early_deleted_spis.clear();
        self.start_exchange(context, self.current_spi, payloads, PendingExchange::CreateChild(Box::new(request)));
    }

    pub(in crate::v2) fn handle_child_response(
        &mut self,
        context: &mut Context,
        request: ChildRequest,
        response: &Payloads,
    ) {
        let ChildRequest { tunnel, inbound_spi, replaces, nonce, share, collision } = request;
        let config = context.tunnels.get_config(tunnel);
        if let Some(error) = response.find_error() {
            let will_retry_differ = self.update_pfs_preferences(&config, share.as_ref(), response);
            return self.handle_child_rejection(context, tunnel, replaces, error, will_retry_differ);
        }
        // After a failure the peer has a Child SA that this host does not, and only a new session is sure to remove it.
        let negotiated = match NegotiatedChildSa::from_response(&config, get_preferred_pfs(&config), response) {
            Ok(negotiated) => negotiated,
            Err(failure) => return self.close(context, Some(failure)),
        };
        let shared = match negotiated.choice.group {
            Some(group) => {
                share.filter(|share| share.group == group).and_then(|share| share.agree(response.find_key_exchange()))
            }
            None => Some(Secret::default()),
        };
        let Some((shared, peer_nonce)) = shared.zip(response.find_nonce()) else {
            return self.close(context, Some(Failure::ProtocolViolation));
        };

        let (role, nonces) = (Role::Initiator, Pair { initiator: nonce, responder: peer_nonce.into() });
        let new_child = NewChildSa { tunnel, role, inbound_spi, negotiated, nonces, shared: shared.into(), replaces };
        if let Some((collision, old_spi)) = collision.zip(replaces) {
            if new_child.nonces.get_lowest() < collision.lowest_nonce {
                return self.discard_redundant_child(context, new_child, old_spi);
            }
            context.tunnels[tunnel].mark_replaced(context.services, collision.spi);
            if self.get_awaited_sa().and_then(NewSa::as_child).is_some_and(|child| child.inbound_spi == collision.spi) {
                self.take_awaited_sa(context.services);
            }
        }
        self.install_or_start_followup(context, NewSa::Child(new_child), response);
    }

    /// `will_retry_differ` is true if the rejection changed `preferences`.
    pub(super) fn handle_child_rejection(
        &mut self,
        context: &mut Context,
        tunnel: TunnelId,
        replaces: Option<ChildSpi>,
        error: NotifyKind,
        will_retry_differ: bool,
    ) {
        let is_temporary = will_retry_differ || error == NotifyKind::TEMPORARY_FAILURE;
        let failure = explain_child_rejection(&context.tunnels[tunnel].config, error);
        match replaces {
            None if is_temporary => {
                if !context.tunnels[self.tunnel].schedule_pair_retry(context.services, self.id) {
                    self.complete_pair(context, true);
                }
            }
            None => {
                context.tunnels[tunnel].record_failure(context.services, failure);
                self.complete_pair(context, true);
            }
            Some(old_spi) if error == NotifyKind::CHILD_SA_NOT_FOUND => {
                self.delete_child(context, old_spi);
                context.tunnels[tunnel].record_failure(context.services, Failure::Deleted);
            }
            Some(old_spi) if context.tunnels[tunnel].find_child(old_spi).is_none_or(|child| child.is_replaced) => {}
            Some(old_spi) if is_temporary => {
                context.services.schedule_retry(Timer::RekeyChild(old_spi), SHORT_RETRY_DELAY)
            }
            Some(old_spi) => {
                context.tunnels[tunnel].record_rekey_failure(context.services, failure);
                context.services.schedule_retry(Timer::RekeyChild(old_spi), LONG_RETRY_DELAY);
            }
        }
    }

    /// For a local rekey that lost a collision. If it still needs ML-KEM, `new_child` is never created.
    fn discard_redundant_child(&mut self, context: &mut Context, new_child: NewChildSa, old_spi: ChildSpi) {
        if new_child.negotiated.choice.kem.is_none() {
            let redundant_spi = new_child.inbound_spi;
            self.install_child(context, new_child);
            self.delete_child(context, redundant_spi);
        } else if self.find_child_tunnel(old_spi).is_some() {
            context.services.schedule_retry(Timer::RekeyChild(old_spi), LONG_RETRY_DELAY);
        }
    }

    /// Returns whether `rejection` suggests a request that has not just failed.
    fn update_pfs_preferences(
        &mut self,
        config: &TunnelConfig,
        sent_share: Option<&KeyShare>,
        rejection: &Payloads,
    ) -> bool {
        let requested_group = EspProposal::iter_groups(&config.esp, get_preferred_pfs(config)).find(|group| {
            Some(group.id) == rejection.find_requested_group() && sent_share.is_none_or(|share| share.group != *group)
        });
        if requested_group.is_some() {
            (self.preferences.pfs_group, self.preferences.rejects_pfs) = (requested_group, false);
            return true;
        }
        // Some peers reject the whole request because of its KE payload, so alternate attempts omit it.
        if let Some(NotifyKind::NO_PROPOSAL_CHOSEN | NotifyKind::INVALID_KE_PAYLOAD) = rejection.find_error() {
            self.preferences.rejects_pfs.toggle();
            return self.preferences.rejects_pfs;
        }
        false
    }
}

// The responder.
impl Session {
    /// `spi` is the local SPI of the IKE SA on which `request` arrived.
    pub(in crate::v2) fn handle_create_child_request(
        &mut self,
        context: &mut Context,
        spi: IkeSpi,
        request: &Payloads,
    ) -> Result<Payloads, Notify> {
        if self.is_closing || spi != self.current_spi {
            return Err(NotifyKind::TEMPORARY_FAILURE.into());
        }
        // A new request means that the peer has abandoned its previous exchange.
        self.take_awaited_sa(context.services);
        match request.get_proposals().first().is_some_and(|proposal| proposal.protocol == Protocol::IKE) {
            true => self.handle_ike_rekey_request(context, request),
            false => self.handle_child_request(context, request),
        }
    }

    fn handle_child_request(&mut self, context: &mut Context, request: &Payloads) -> Result<Payloads, Notify> {
        let (old_tunnel, replaces) = self.find_child_to_replace(context.tunnels, request)?.unzip();
        let has_conflict = match self.find_exchange(self.current_spi) {
            Some(PendingExchange::RekeyIke(_)) => true,
            Some(PendingExchange::FollowupKe(followup)) => {
                followup.new_sa.as_child().is_none_or(|child| replaces.is_some() && child.replaces == replaces)
            }
            _ => false,
        };
        if has_conflict {
            return Err(NotifyKind::TEMPORARY_FAILURE.into());
        }
        let tunnel = old_tunnel.unwrap_or_else(|| self.select_tunnel_for_child(context, request));
        if context.tunnels[tunnel].is_disabled() {
            return Err(NotifyKind::TS_UNACCEPTABLE.into());
        }
        let config = context.tunnels.get_config(tunnel);
        let negotiated = match NegotiatedChildSa::from_request(
            &config,
            self.get_current_sa(),
            get_preferred_pfs(&config),
            request,
        ) {
            Ok(negotiated) => negotiated,
            Err((error, failure)) => {
                match replaces {
                    Some(_) => context.tunnels[tunnel].record_rekey_failure(context.services, failure),
                    None => context.tunnels[tunnel].record_failure(context.services, failure),
                }
                return Err(error.into());
            }
        };
        let peer_nonce = request.find_nonce().ok_or(NotifyKind::NO_PROPOSAL_CHOSEN)?;
        let group = negotiated.choice.group;
        let (key_exchange, shared) =
            group.map(|group| respond_to_key_exchange(group, request, &mut context.services.rng)).transpose()?.unzip();

        let inbound_spi = context.services.generate_child_spi();
        let nonces = Pair { initiator: peer_nonce.into(), responder: context.services.generate_nonce() };
        let mut payloads =
            vec![negotiated.choice.build_response(inbound_spi).into(), Payload::Nonce(nonces.responder.clone())];
        payloads.extend(key_exchange);
        payloads.extend(build_selector_payloads(Role::Responder, &negotiated.selectors));
        if let Some(PendingExchange::CreateChild(local_request)) = self.get_current_exchange_mut()
            && local_request.replaces == replaces
        {
            local_request.collision = Some(Collision { spi: inbound_spi, lowest_nonce: nonces.get_lowest() });
        }
        let (role, shared) = (Role::Responder, shared.unwrap_or_default().into());
        let new_child = NewChildSa { tunnel, role, inbound_spi, negotiated, nonces, shared, replaces };
        payloads.extend(self.install_or_await_followup(context, NewSa::Child(new_child)));
        Ok(Payloads(payloads))
    }

    /// Returns `None` if `request` is for an additional Child SA. Fails if the session has no capacity for it.
    fn find_child_to_replace(
        &self,
        tunnels: &TunnelRegistry,
        request: &Payloads,
    ) -> Result<Option<(TunnelId, ChildSpi)>, Notify> {
        let Some(rekey) = request.find_notify(NotifyKind::REKEY_SA) else {
            return if self.children.len() < MAX_CHILDREN {
                Ok(None)
            } else {
                Err(NotifyKind::NO_ADDITIONAL_SAS.into())
            };
        };
        let Some(child) = self.children.iter().find(|child| Some(child.outbound_spi) == rekey.spi) else {
            return Err(match self.is_child_requested() {
                // It may be the Child SA whose response has not arrived yet.
                true => NotifyKind::TEMPORARY_FAILURE.into(),
                false => Notify { spi: rekey.spi, ..NotifyKind::CHILD_SA_NOT_FOUND.into() },
            });
        };
        let is_stopped = tunnels[child.tunnel]
            .find_child(child.inbound_spi)
            .is_none_or(|record| record.phase == ChildPhase::Stopped);
        if is_stopped || self.children.len() >= MAX_CHILDREN_WHILE_REKEYING {
            return Err(NotifyKind::TEMPORARY_FAILURE.into());
        }
        Ok(Some((child.tunnel, child.inbound_spi)))
    }

    /// The peer may use one session for all the tunnels under which its handshake would have been the same.
    fn select_tunnel_for_child(&self, context: &Context, request: &Payloads) -> TunnelId {
        let (own_config, sa) = (&context.tunnels[self.tunnel].config, self.get_current_sa());
        let is_equivalent = |tunnel: TunnelId, config: &TunnelConfig| {
            tunnel == self.tunnel
                || (config.get_local_identity(sa.path.local.ip()) == own_config.get_local_identity(sa.path.local.ip())
                    && config.ike.iter().any(|proposal| proposal.allows(sa.suite))
                    && config.authentication.is_equivalent_for(
                        &own_config.authentication,
                        &self.peer,
                        context.services.get_wall_time(),
                    ))
        };
        let offered = read_selectors(Role::Responder, request);
        let candidates =
            context.tunnels.peers.find_tunnels(&self.peer.identity, sa.path.remote.ip(), &offered, is_equivalent);
        candidates.into_iter().min_by_key(|tunnel| *tunnel != self.tunnel).unwrap_or(self.tunnel)
    }
}

// Both roles.
impl Session {
    pub(super) fn complete_create_child(&mut self, context: &mut Context, new_child: NewChildSa) {
        let NewChildSa { tunnel, role, inbound_spi, replaces, .. } = new_child;
        if role == Role::Initiator && self.early_deleted_spis.contains(&new_child.negotiated.choice.peer_spi) {
            return self.handle_child_rejection(context, tunnel, replaces, NotifyKind::TEMPORARY_FAILURE, false);
        }
        self.install_child(context, new_child);
        if role == Role::Responder {
            context.tunnels[tunnel].start_uncovered_children(context.services);
        } else {
            context.tunnels[tunnel].start_sending(context.services, inbound_spi);
            match replaces {
                Some(old_spi) => self.delete_child(context, old_spi),
                None => self.complete_pair(context, false),
            }
        }
        self.delete_redundant_children(context, tunnel, inbound_spi);
        if replaces.is_none() {
            self.resolve_duplicates(context);
        }
    }
}
