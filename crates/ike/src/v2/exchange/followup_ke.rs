//! IKE_FOLLOWUP_KE, which adds ML-KEM to a CREATE_CHILD_SA exchange before its SA is installed (RFC 9370 section 2.2.4).

use std::time::Duration;

use rand::RngExt;
use sprat_crypto::Secret;

use crate::context::Context;
use crate::failure::Failure;
use crate::services::Services;
use crate::services::timers::Timer;
use crate::types::IkeSpi;
use crate::v2::session::Session;
use crate::v2::session::pending::{AwaitingFollowupKe, FollowupKeRequest, NewSa, PendingExchange};
use crate::v2::wire::{Notify, NotifyKind, Payload, Payloads};

const FOLLOWUP_TIMEOUT: Duration = Duration::from_secs(20);

impl Session {
    /// As the responder, installs `new_sa` if it needs no ML-KEM. Otherwise returns the payload to add to the response.
    pub(super) fn install_or_await_followup(&mut self, context: &mut Context, new_sa: NewSa) -> Option<Payload> {
        if new_sa.get_kem().is_none() {
            self.install_sa(context, new_sa);
            return None;
        }
        let link: [u8; 4] = context.services.rng.random();
        if let Some(child) = new_sa.as_child() {
            context.services.spis.set_child_spi_reserved(child.inbound_spi, true);
        }
        self.awaited_followup = Some(Box::new(AwaitingFollowupKe { new_sa, link }));
        context.services.timers.set(Timer::ExpireFollowupKe(self.id), context.services.now + FOLLOWUP_TIMEOUT);
        Some(Payload::Notify(NotifyKind::ADDITIONAL_KEY_EXCHANGE.with_data(&link)))
    }

    /// As the initiator, installs `new_sa` if it needs no ML-KEM. Otherwise sends the IKE_FOLLOWUP_KE request.
    pub(super) fn install_or_start_followup(&mut self, context: &mut Context, new_sa: NewSa, response: &Payloads) {
        let Some(kem) = new_sa.get_kem() else { return self.install_sa(context, new_sa) };
        let Some(link) = response.find_notify(NotifyKind::ADDITIONAL_KEY_EXCHANGE) else {
            return self.close(context, Some(Failure::ProtocolViolation));
        };
        let (share, public_value) = kem.generate_share();
        let exchange = PendingExchange::FollowupKe(Box::new(FollowupKeRequest { new_sa, share }));
        self.start_exchange(
            context,
            self.current_spi,
            vec![public_value.into(), Payload::Notify(link.clone())],
            exchange,
        );
    }

    pub(in crate::v2) fn handle_followup_request(
        &mut self,
        context: &mut Context,
        spi: IkeSpi,
        request: &Payloads,
    ) -> Result<Payloads, Notify> {
        let link = request.find_notify(NotifyKind::ADDITIONAL_KEY_EXCHANGE);
        let has_expected_link =
            self.awaited_followup.as_ref().zip(link).is_some_and(|(awaited, link)| link.data == awaited.link);
        if spi != self.current_spi || !has_expected_link {
            return Err(NotifyKind::STATE_NOT_FOUND.into());
        }
        let new_sa = self.take_awaited_sa(context.services).ok_or(NotifyKind::STATE_NOT_FOUND)?;
        let (public_value, shared) = new_sa
            .get_kem()
            .and_then(|kem| kem.encapsulate(request.find_key_exchange()))
            .ok_or(NotifyKind::NO_PROPOSAL_CHOSEN)?;
        self.install_sa_with_secret(context, new_sa, shared);
        Ok(Payloads(vec![public_value.into()]))
    }

    pub(in crate::v2) fn handle_followup_response(
        &mut self,
        context: &mut Context,
        request: FollowupKeRequest,
        response: &Payloads,
    ) {
        match (response.find_error(), request.new_sa) {
            (Some(error), NewSa::Child(child)) => {
                self.handle_child_rejection(context, child.tunnel, child.replaces, error, false)
            }
            (Some(error), NewSa::Ike(_)) => self.handle_ike_rekey_rejection(context, error, false),
            (None, new_sa) => match request.share.agree(response.find_key_exchange()) {
                Some(shared) => self.install_sa_with_secret(context, new_sa, shared),
                None => self.close(context, Some(Failure::ProtocolViolation)),
            },
        }
    }

    /// Stops waiting for the peer's IKE_FOLLOWUP_KE request, and returns the SA that it would complete.
    pub(in crate::v2) fn take_awaited_sa(&mut self, services: &mut Services) -> Option<NewSa> {
        let new_sa = self.awaited_followup.take()?.new_sa;
        services.timers.cancel(Timer::ExpireFollowupKe(self.id));
        if let Some(child) = new_sa.as_child() {
            services.spis.set_child_spi_reserved(child.inbound_spi, false);
        }
        Some(new_sa)
    }

    pub(in crate::v2) fn get_awaited_sa(&self) -> Option<&NewSa> {
        self.awaited_followup.as_ref().map(|awaited| &awaited.new_sa)
    }

    fn install_sa_with_secret(&mut self, context: &mut Context, mut new_sa: NewSa, additional: Secret) {
        match &mut new_sa {
            NewSa::Child(child) => child.shared.additional = additional,
            NewSa::Ike(sa) => sa.shared.additional = additional,
        }
        self.install_sa(context, new_sa);
    }

    fn install_sa(&mut self, context: &mut Context, new_sa: NewSa) {
        match new_sa {
            NewSa::Child(child) => self.complete_create_child(context, child),
            NewSa::Ike(sa) => self.complete_ike_rekey(context, sa),
        }
    }
}
