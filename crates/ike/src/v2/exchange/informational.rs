//! INFORMATIONAL: deleting Child SAs and IKE SAs, and responding to liveness checks (RFC 7296 section 1.4).

use std::collections::BTreeSet;

use crate::context::Context;
use crate::failure::Failure;
use crate::tunnel::children::MAX_CHILDREN;
use crate::types::{ChildSpi, IkeSpi, Path};
use crate::v2::session::Session;
use crate::v2::session::pending::PendingExchange;
use crate::v2::wire::{Header, NotifyKind, Payload, Payloads};

impl Session {
    /// Sends a DELETE for the IKE SA `spi` immediately, instead of waiting for the outstanding request.
    pub fn send_ike_delete(&mut self, context: &mut Context, spi: IkeSpi) {
        // The peer accepts requests only in order, and may not have received the outstanding one.
        if let Some(sa) = self.find_sa(spi) {
            sa.repeat_request(context.services);
        }
        self.take_exchange(context.services, spi);
        self.start_ike_delete(context, spi);
    }

    pub(in crate::v2) fn start_ike_delete(&mut self, context: &mut Context, spi: IkeSpi) {
        self.start_exchange(context, spi, vec![Payload::DeleteIke], PendingExchange::DeleteIke);
    }

    pub(in crate::v2) fn start_child_delete(&mut self, context: &mut Context, spi: ChildSpi) {
        self.start_exchange(
            context,
            self.current_spi,
            vec![Payload::DeleteChildren(vec![spi])],
            PendingExchange::DeleteChild(spi),
        );
    }

    pub(in crate::v2) fn handle_informational_request(
        &mut self,
        context: &mut Context,
        path: Path,
        header: &Header,
        request: &Payloads,
    ) {
        let ike_spi = header.get_receiver_spi();
        let is_auth_rejection = request.has_notify(NotifyKind::AUTHENTICATION_FAILED);
        if is_auth_rejection || request.0.contains(&Payload::DeleteIke) {
            let cause = match is_auth_rejection {
                true => Failure::from_auth_rejection(&context.tunnels[self.tunnel].config, path.local.ip()),
                false => Failure::Deleted,
            };
            self.send_response(context.services, path, header, Payloads::default());
            return self.handle_sa_loss(context, ike_spi, Some(cause));
        }

        let outbound_spis: BTreeSet<_> = request.iter_deleted_children().collect();
        if self.is_child_requested() {
            let capacity = MAX_CHILDREN - self.early_deleted_spis.len();
            self.early_deleted_spis.extend(outbound_spis.iter().take(capacity));
        }
        let deleted = self.children.iter().filter(|child| outbound_spis.contains(&child.outbound_spi));
        let mut inbound_spis: Vec<_> = deleted.map(|child| child.inbound_spi).collect();
        if !inbound_spis.is_empty() {
            self.retire_children(context, &inbound_spis, Some(Failure::Deleted));
        }
        // Section 1.4.1: when both peers delete a Child SA simultaneously, neither response has a DELETE for it.
        if let Some(PendingExchange::DeleteChild(pending_spi)) = self.find_exchange(ike_spi) {
            inbound_spis.retain(|spi| spi != pending_spi);
        }
        let delete = (!inbound_spis.is_empty()).then_some(Payload::DeleteChildren(inbound_spis));
        self.send_response(context.services, path, header, Payloads(delete.into_iter().collect()));
    }
}
