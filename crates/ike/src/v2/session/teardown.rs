//! The ways in which a session or one of its IKE SAs ends.

use super::Session;
use super::pending::QueuedRequest;
use crate::context::Context;
use crate::failure::Failure;
use crate::services::Services;
use crate::services::timers::Timer;
use crate::types::{ChildSpi, IkeSpi, TunnelId};

impl Session {
    /// Stops sending now, and stops receiving once the peer has responded to the DELETE.
    pub fn close(&mut self, context: &mut Context, cause: Option<Failure>) {
        if self.is_closing {
            return;
        }
        self.mark_closing(context);
        self.request_queue = [QueuedRequest::DeleteIke].into();
        self.take_awaited_sa(context.services);
        for child in &self.children {
            context.tunnels[child.tunnel].stop_sending(context.services, child.inbound_spi);
        }
        self.record_termination(context, self.children.iter().map(|child| child.tunnel), cause);
        context.tunnels[self.tunnel].update_state(context.services);
        self.start_queued_requests(context);
    }

    /// Closes the session and stops receiving immediately, because the peer is no longer authorized.
    pub fn revoke(&mut self, context: &mut Context, cause: Option<Failure>) {
        self.close(context, cause);
        self.is_revoked = true;
        for spi in self.list_child_spis() {
            self.evict_child(context, spi);
        }
    }

    /// Sends one DELETE, and ends the session without waiting for the response.
    pub fn abort(&mut self, context: &mut Context) {
        self.send_ike_delete(context, self.current_spi);
        self.terminate(context, None);
    }

    /// Ends the session without notifying the peer.
    pub fn terminate(&mut self, context: &mut Context, cause: Option<Failure>) {
        self.mark_closing(context);
        self.retire_children(context, &self.list_child_spis(), cause);
        while let Some(entry) = self.sas.first() {
            self.remove_sa(context.services, entry.sa.get_local_spi());
        }
        self.take_awaited_sa(context.services);
        for timer in Timer::list_session_timers(self.id) {
            context.services.timers.cancel(timer);
        }
        context.tunnels[self.tunnel].remove_session(context.services, self.id);
        context.tunnels.resolve_duplicates(context.services, self.tunnel);
    }

    /// Removes an IKE SA that the peer no longer has. The session ends if that leaves it no current SA.
    pub(in crate::v2) fn handle_sa_loss(&mut self, context: &mut Context, spi: IkeSpi, cause: Option<Failure>) {
        if spi != self.current_spi {
            return self.remove_sa(context.services, spi);
        }
        let Some(successor_spi) = self.find_colliding_rekey() else { return self.terminate(context, cause) };
        self.switch_to_sa(context, successor_spi);
        self.remove_sa(context.services, spi);
        self.start_queued_requests(context);
    }

    pub(in crate::v2) fn remove_sa(&mut self, services: &mut Services, spi: IkeSpi) {
        self.take_exchange(services, spi);
        if let Some(index) = self.sas.iter().position(|entry| entry.sa.get_local_spi() == spi) {
            self.sas.remove(index).sa.release(services);
        }
    }

    /// Retires the Child SAs `spis`, and records `cause` on their tunnels and on the session's.
    pub(in crate::v2) fn retire_children(&mut self, context: &mut Context, spis: &[ChildSpi], cause: Option<Failure>) {
        let tunnels: Vec<_> = spis.iter().filter_map(|spi| self.find_child_tunnel(*spi)).collect();
        for spi in spis {
            self.retire_child(context, *spi);
        }
        self.record_termination(context, tunnels.into_iter(), cause);
    }

    fn mark_closing(&mut self, context: &mut Context) {
        self.is_closing = true;
        context.tunnels.mark_session_closing(self.tunnel, self.id);
    }

    fn record_termination(
        &self,
        context: &mut Context,
        child_tunnels: impl Iterator<Item = TunnelId>,
        cause: Option<Failure>,
    ) {
        let Some(cause) = cause else { return };
        for tunnel in child_tunnels.chain([self.tunnel]) {
            context.tunnels[tunnel].record_failure(context.services, cause.clone());
        }
        // The next initiation's error would replace `cause`. A DELETE is routine for a peer that reauthenticates.
        if !matches!(cause, Failure::Deleted) {
            context.tunnels[self.tunnel].log_error_rate_limited(context.services);
        }
    }
}
