//! CREATE_CHILD_SA to rekey the IKE SA (RFC 7296 sections 1.3.2, 2.8.2, 2.18 and 2.25.2).

use super::key_exchange::respond_to_key_exchange;
use crate::context::Context;
use crate::failure::Failure;
use crate::negotiation::proposal::{IkeProposal, is_single_choice};
use crate::services::Services;
use crate::services::timers::{COMPLETION_TIMEOUT, LONG_RETRY_DELAY, SHORT_RETRY_DELAY, Timer};
use crate::types::{IkeSpi, Pair, Role};
use crate::v2::failures::explain_ike_rejection;
use crate::v2::keys::IkeKeys;
use crate::v2::sa::{IkeSa, Window};
use crate::v2::session::pending::{Collision, IkeRekeyRequest, NewIkeSa, NewSa, PendingExchange, QueuedRequest};
use crate::v2::session::{Session, SessionSa};
use crate::v2::wire::{Notify, NotifyKind, Payload, Payloads};

/// Bounds the IKE SAs of a session whose peer never deletes the old ones.
const MAX_IKE_SAS: usize = 8;

impl Session {
    pub(in crate::v2) fn start_ike_rekey(&mut self, context: &mut Context) {
        let suite = self.get_current_sa().suite;
        let group = self.preferences.ike_group.unwrap_or(suite.group);
        let (spi, nonce, share) = (
            context.services.generate_ike_spi(),
            context.services.generate_nonce(),
            group.generate_share(&mut context.services.rng),
        );
        // A peer that did not negotiate ML-KEM before might reject a request that offers it.
        let offer = IkeProposal::build_offer(&context.tunnels[self.tunnel].config.ike, suite.kem.is_some(), Some(spi));
        let payloads = vec![Payload::Proposals(offer), Payload::Nonce(nonce.clone()), share.to_public_value().into()];
        let request = IkeRekeyRequest { spi, nonce, share, collision: None };
        self.start_exchange(context, self.current_spi, payloads, PendingExchange::RekeyIke(Box::new(request)));
    }

    pub(super) fn handle_ike_rekey_request(
        &mut self,
        context: &mut Context,
        request: &Payloads,
    ) -> Result<Payloads, Notify> {
        use PendingExchange::{CreateChild, DeleteChild, FollowupKe};
        if matches!(self.find_exchange(self.current_spi), Some(CreateChild(_) | DeleteChild(_) | FollowupKe(_))) {
            return Err(NotifyKind::TEMPORARY_FAILURE.into());
        }
        let config = context.tunnels.get_config(self.tunnel);
        let Some(choice) = IkeProposal::choose(&config.ike, request.to_offer()) else {
            context.tunnels[self.tunnel]
                .record_rekey_failure(context.services, Failure::from_ike_offer(&config, request.to_offer()));
            return Err(NotifyKind::NO_PROPOSAL_CHOSEN.into());
        };
        let (peer_spi, peer_nonce) = choice.peer_spi.zip(request.find_nonce()).ok_or(NotifyKind::NO_PROPOSAL_CHOSEN)?;
        let (key_exchange, shared) = respond_to_key_exchange(choice.suite.group, request, &mut context.services.rng)?;
        let spi = context.services.generate_ike_spi();
        let nonces = Pair { initiator: peer_nonce.into(), responder: context.services.generate_nonce() };
        if let Some(PendingExchange::RekeyIke(local_request)) = self.get_current_exchange_mut() {
            local_request.collision = Some(Collision { spi, lowest_nonce: nonces.get_lowest() });
        }
        let mut payloads =
            vec![choice.build_response(Some(spi)).into(), Payload::Nonce(nonces.responder.clone()), key_exchange];
        let spis = Pair { initiator: peer_spi, responder: spi };
        let new_sa = NewIkeSa { role: Role::Responder, spis, suite: choice.suite, nonces, shared: shared.into() };
        payloads.extend(self.install_or_await_followup(context, NewSa::Ike(new_sa)));
        Ok(Payloads(payloads))
    }

    pub(in crate::v2) fn handle_ike_rekey_response(
        &mut self,
        context: &mut Context,
        request: IkeRekeyRequest,
        response: &Payloads,
    ) {
        let config = context.tunnels.get_config(self.tunnel);
        let awaited_spi = self.get_awaited_sa().and_then(NewSa::as_ike).map(|sa| sa.spis.responder);
        let collision = request
            .collision
            .filter(|collision| self.find_sa(collision.spi).is_some() || awaited_spi == Some(collision.spi));
        if let Some(error) = response.find_error() {
            if let Some(collision) = collision.filter(|collision| self.find_sa(collision.spi).is_some()) {
                return self.switch_to_sa(context, collision.spi);
            }
            let requested_group = IkeProposal::iter_groups(&config.ike)
                .find(|group| Some(group.id) == response.find_requested_group() && *group != request.share.group);
            self.preferences.ike_group = requested_group.or(self.preferences.ike_group);
            return self.handle_ike_rekey_rejection(context, error, requested_group.is_some());
        }
        let choice = IkeProposal::choose(&config.ike, response.to_offer())
            .filter(|choice| is_single_choice(response.get_proposals()) && choice.suite.group == request.share.group);
        let negotiated = choice.and_then(|choice| {
            Some((
                choice.suite,
                choice.peer_spi?,
                response.find_nonce()?,
                request.share.agree(response.find_key_exchange())?,
            ))
        });
        let Some((suite, peer_spi, peer_nonce, shared)) = negotiated else {
            return self.close(context, Some(Failure::ProtocolViolation));
        };

        let nonces = Pair { initiator: request.nonce, responder: peer_nonce.into() };
        let spis = Pair { initiator: request.spi, responder: peer_spi };
        let new_sa = NewIkeSa { role: Role::Initiator, spis, suite, nonces, shared: shared.into() };
        if let Some(collision) = collision.filter(|collision| new_sa.nonces.get_lowest() < collision.lowest_nonce) {
            return self.discard_redundant_ike_sa(context, new_sa, collision.spi);
        }
        self.take_awaited_sa(context.services);
        self.install_or_start_followup(context, NewSa::Ike(new_sa), response);
    }

    pub(super) fn complete_ike_rekey(&mut self, context: &mut Context, new_sa: NewIkeSa) {
        let (role, old_spi) = (new_sa.role, self.current_spi);
        let new_spi = self.add_ike_sa(context.services, new_sa);
        if role == Role::Initiator {
            self.switch_to_sa(context, new_spi);
            self.start_ike_delete(context, old_spi);
        // If a local rekey is outstanding, its response decides which SA survives.
        } else if !matches!(self.find_exchange(old_spi), Some(PendingExchange::RekeyIke(_))) {
            self.switch_to_sa(context, new_spi);
        }
    }

    /// Returns the IKE SA that the peer's rekey created while a local rekey is still outstanding.
    pub(in crate::v2) fn find_colliding_rekey(&self) -> Option<IkeSpi> {
        let PendingExchange::RekeyIke(request) = self.find_exchange(self.current_spi)? else { return None };
        request.collision.as_ref().map(|collision| collision.spi).filter(|spi| self.find_sa(*spi).is_some())
    }

    /// Makes the IKE SA `spi` current. It inherits the Child SAs and the request queue.
    pub(in crate::v2) fn switch_to_sa(&mut self, context: &mut Context, spi: IkeSpi) {
        self.cancel_queued_request(QueuedRequest::RekeyIke);
        self.preferences.ike_group = None;
        let (old_spi, tunnel) = (std::mem::replace(&mut self.current_spi, spi), &mut context.tunnels[self.tunnel]);
        context.services.timers.set(Timer::RemoveIkeSa(old_spi), context.services.now + COMPLETION_TIMEOUT);
        context.services.timers.cancel(Timer::RemoveIkeSa(spi));
        context.services.schedule_lifetime(
            Timer::RekeyIke(self.id),
            Timer::ExpireIke(self.id),
            tunnel.config.ike_rekey_after,
        );
        tunnel.record_ike_rekey();
    }

    /// `will_retry_differ` is true if the rejection changed `preferences`.
    pub(super) fn handle_ike_rekey_rejection(&self, context: &mut Context, error: NotifyKind, will_retry_differ: bool) {
        if will_retry_differ || error == NotifyKind::TEMPORARY_FAILURE {
            return context.services.schedule_retry(Timer::RekeyIke(self.id), SHORT_RETRY_DELAY);
        }
        let tunnel = &mut context.tunnels[self.tunnel];
        tunnel.record_rekey_failure(context.services, explain_ike_rejection(&tunnel.config, error));
        context.services.schedule_retry(Timer::RekeyIke(self.id), LONG_RETRY_DELAY);
    }

    /// For a local rekey that lost a collision. If it still needs ML-KEM, `new_sa` is never created.
    fn discard_redundant_ike_sa(&mut self, context: &mut Context, new_sa: NewIkeSa, surviving_spi: IkeSpi) {
        if new_sa.suite.kem.is_none() {
            let redundant_spi = self.add_ike_sa(context.services, new_sa);
            self.start_ike_delete(context, redundant_spi);
        }
        match self.find_sa(surviving_spi) {
            Some(_) => self.switch_to_sa(context, surviving_spi),
            None => context.services.schedule_retry(Timer::RekeyIke(self.id), LONG_RETRY_DELAY),
        }
    }

    /// Returns the local SPI of the new SA, which expires unless it becomes current.
    fn add_ike_sa(
        &mut self,
        services: &mut Services,
        NewIkeSa { role, spis, suite, nonces, shared }: NewIkeSa,
    ) -> IkeSpi {
        let IkeSa { ref derivation, path, nat, may_fragment, .. } = *self.get_current_sa();
        let IkeKeys { derivation, protection: keys, .. } =
            IkeKeys::derive(suite, Some(derivation), &shared, &nonces, spis);
        let sa = IkeSa {
            role,
            spis,
            suite,
            derivation,
            keys,
            path,
            nat,
            may_fragment,
            window: Window::default(),
            request: None,
        };
        let spi = sa.get_local_spi();
        // An IKE SA is large and a session normally has one, so the vector does not grow in advance.
        self.sas.reserve_exact(1);
        self.sas.push(SessionSa { sa, exchange: None });
        services.spis.insert_ike_spi(spi, Some(self.id));
        services.timers.set(Timer::RemoveIkeSa(spi), services.now + COMPLETION_TIMEOUT);

        let oldest_spi = self.iter_sas().map(IkeSa::get_local_spi).find(|other| *other != self.current_spi);
        if let Some(oldest_spi) = oldest_spi.filter(|_| self.sas.len() > MAX_IKE_SAS) {
            self.remove_sa(services, oldest_spi);
        }
        spi
    }
}
