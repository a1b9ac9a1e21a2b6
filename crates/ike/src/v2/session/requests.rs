//! A session's request queue, and its outstanding requests: at most one on each IKE SA.

use super::Session;
use super::pending::{NewSa, PendingExchange, QueuedRequest};
use crate::context::Context;
use crate::failure::Failure;
use crate::services::Services;
use crate::types::{ChildSpi, IkeSpi, Path, TunnelId};
use crate::v2::sa::IkeSa;
use crate::v2::wire::{Header, Payload, Payloads};

impl Session {
    pub fn rekey_ike(&mut self, context: &mut Context) {
        self.queue_request(context, QueuedRequest::RekeyIke);
    }

    /// Does nothing if a rekey of that Child SA is already queued or outstanding.
    pub fn rekey_child(&mut self, context: &mut Context, spi: ChildSpi) {
        if self.find_exchange(self.current_spi).and_then(PendingExchange::get_replaced_child) != Some(spi) {
            self.queue_request(context, QueuedRequest::RekeyChild(spi));
        }
    }

    /// Returns the tunnels for which an incomplete exchange would create a Child SA.
    pub fn iter_negotiating_tunnels(&self) -> impl Iterator<Item = TunnelId> {
        let requested = self.sas.iter().filter_map(|entry| Some(entry.exchange.as_ref()?.get_offered_child()?.0));
        requested.chain(self.get_awaited_sa().and_then(NewSa::as_child).map(|child| child.tunnel))
    }

    pub fn send_response(&mut self, services: &mut Services, path: Path, request: &Header, payloads: Payloads) {
        if let Some(entry) = self.find_entry_mut(request.get_receiver_spi()) {
            entry.sa.send_response(services, path, request, payloads);
        }
    }

    pub(in crate::v2) fn queue_request(&mut self, context: &mut Context, request: QueuedRequest) {
        if !self.is_closing && !self.request_queue.contains(&request) {
            self.request_queue.push_back(request);
        }
        self.start_queued_requests(context);
    }

    pub(in crate::v2) fn cancel_queued_request(&mut self, request: QueuedRequest) {
        self.request_queue.retain(|other| *other != request);
    }

    /// Starts queued requests until one is outstanding.
    pub(super) fn start_queued_requests(&mut self, context: &mut Context) {
        while self.find_exchange(self.current_spi).is_none() && self.awaited_followup.is_none() {
            match self.request_queue.pop_front() {
                Some(QueuedRequest::CreateMissingChild) => self.request_missing_child(context),
                Some(QueuedRequest::RekeyChild(spi)) => self.start_child_rekey(context, spi),
                Some(QueuedRequest::DeleteChild(spi)) => self.start_child_delete(context, spi),
                Some(QueuedRequest::RekeyIke) => self.start_ike_rekey(context),
                Some(QueuedRequest::DeleteIke) => self.start_ike_delete(context, self.current_spi),
                None => return,
            }
        }
    }

    /// Sends a request on the IKE SA with local SPI `spi`.
    pub(in crate::v2) fn start_exchange(
        &mut self,
        context: &mut Context,
        spi: IkeSpi,
        payloads: Vec<Payload>,
        exchange: PendingExchange,
    ) {
        let timeout = context.tunnels[self.tunnel].config.dpd.timeout;
        let Some(entry) = self.find_entry_mut(spi) else { return };
        exchange.set_spi_reserved(&mut context.services.spis, true);
        entry.sa.send_request(context.services, exchange.get_exchange_type(), Payloads(payloads), timeout);
        entry.exchange = Some(exchange);
    }

    /// Stops retransmitting the outstanding request of the IKE SA `spi`, and frees the SPI that it offered.
    pub(in crate::v2) fn take_exchange(&mut self, services: &mut Services, spi: IkeSpi) -> Option<PendingExchange> {
        let entry = self.find_entry_mut(spi)?;
        entry.sa.take_request(services);
        let exchange = entry.exchange.take()?;
        exchange.set_spi_reserved(&mut services.spis, false);
        Some(exchange)
    }

    pub(in crate::v2) fn find_exchange(&self, spi: IkeSpi) -> Option<&PendingExchange> {
        self.sas.iter().find(|entry| entry.sa.get_local_spi() == spi)?.exchange.as_ref()
    }

    pub(in crate::v2) fn get_current_exchange_mut(&mut self) -> Option<&mut PendingExchange> {
        self.find_entry_mut(self.current_spi)?.exchange.as_mut()
    }

    /// Whether the outstanding request would create a Child SA.
    pub(in crate::v2) fn is_child_requested(&self) -> bool {
        self.find_exchange(self.current_spi).and_then(PendingExchange::get_offered_child).is_some()
    }

    pub(super) fn handle_retransmit_timeout(&mut self, context: &mut Context, spi: IkeSpi) {
        let Some(IkeSa { request: Some(request), path, .. }) = self.find_sa(spi) else { return };
        if context.services.now >= request.deadline {
            return self.handle_sa_loss(context, spi, Some(Failure::PeerLost(path.remote.ip())));
        }
        if self.has_unanswered_traffic {
            context.tunnels[self.tunnel].mark_suspect(context.services, self.id);
        }
        if let Some(IkeSa { request: Some(request), path, .. }) = self.find_entry_mut(spi).map(|entry| &mut entry.sa) {
            request.send_scheduled(context.services, *path);
        }
    }
}
