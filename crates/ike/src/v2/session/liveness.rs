//! Dead peer detection, NAT keepalives, and changes of the peer's address (RFC 7296 sections 2.4 and 2.23).

use std::time::Duration;

use super::Session;
use super::pending::PendingExchange;
use crate::config::DpdConfig;
use crate::context::Context;
use crate::event::{Event, Transmit};
use crate::services::timers::{MAX_LIFETIME, Timer};
use crate::types::{Encapsulation, Path};
use crate::v2::sa::IkeSa;
use crate::v2::wire::{Datagram, Header};

/// RFC 3948 section 4.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// Lets the traffic reports for the session's other Child SAs arrive first.
const EARLY_CHECK_DELAY: Duration = Duration::from_millis(100);
/// The minimum interval between INVALID_SPI notifications that take effect.
const MIN_NOTIFY_INTERVAL: Duration = Duration::from_millis(500);

impl Session {
    pub fn record_received_traffic(&mut self, context: &mut Context) {
        self.next_early_check_at = context.services.now;
        self.reset_dpd_timer(context);
    }

    /// Not every peer sends INVALID_SPI after a restart, so this starts a liveness check early. If that is unanswered
    /// too, the tunnel initiates a replacement.
    pub fn record_unanswered_traffic(&mut self, context: &mut Context) {
        let now = context.services.now;
        if self.next_early_check_at <= now {
            self.has_unanswered_traffic = true;
            self.next_early_check_at = now + self.get_dpd_config(context).delay;
            context.services.timers.set_at_latest(Timer::Liveness(self.id), now + EARLY_CHECK_DELAY);
        }
    }

    /// Sends an empty INFORMATIONAL request, unless an outstanding request already tests the peer.
    pub fn send_liveness_check(&mut self, context: &mut Context) {
        if self.find_exchange(self.current_spi).is_some() {
            return;
        }
        self.start_exchange(context, self.current_spi, Vec::new(), PendingExchange::LivenessCheck);
        // An early check does not time out earlier than the regular one would.
        let DpdConfig { delay, timeout } = self.get_dpd_config(context);
        let deadline = self.last_received_at + delay + timeout;
        if let Some(request) = self.find_entry_mut(self.current_spi).and_then(|entry| entry.sa.request.as_mut()) {
            request.deadline = request.deadline.max(deadline);
        }
    }

    /// An unprotected INVALID_SPI only triggers a liveness check. Returns false if the notification was rate limited.
    pub fn handle_invalid_spi(&mut self, context: &mut Context) -> bool {
        if context.services.now < self.next_notify_allowed_at {
            return false;
        }
        self.next_notify_allowed_at = context.services.now + MIN_NOTIFY_INTERVAL;
        // The next retransmission of an outstanding request may be seconds away.
        self.get_current_sa().repeat_request(context.services);
        self.send_liveness_check(context);
        true
    }

    /// An unprotected INVALID_IKE_SPI only makes the tunnel initiate a replacement. Returns false if `header` does not
    /// respond to the outstanding request of the current IKE SA.
    pub fn handle_invalid_ike_spi(&mut self, context: &mut Context, path: Path, header: &Header) -> bool {
        let entry = self.find_entry_mut(self.current_spi);
        let is_response = entry.and_then(|entry| entry.sa.match_unprotected_response(path, header)).is_some();
        if is_response {
            context.tunnels[self.tunnel].mark_suspect(context.services, self.id);
        }
        is_response
    }

    /// Follows a change of the peer's NAT mapping. If this host is behind a NAT too, only the port may change.
    pub fn update_peer_address(&mut self, context: &mut Context, path: Path) {
        let IkeSa { nat, path: old_path, .. } = *self.get_current_sa();
        let may_change = nat.select_encapsulation(old_path) == Encapsulation::Udp
            && (!nat.is_local_behind_nat || path.remote.ip() == old_path.remote.ip());
        if !may_change || path.local != old_path.local || path.remote == old_path.remote {
            return;
        }
        for entry in &mut self.sas {
            entry.sa.path = path;
        }
        context.tunnels[self.tunnel].last_path = Some(path);
        context
            .services
            .events
            .extend(self.children.iter().map(|child| Event::PathChanged { inbound_spi: child.inbound_spi, path }));
    }

    pub(super) fn start_liveness_timers(&mut self, context: &mut Context) {
        let IkeSa { nat, path, .. } = *self.get_current_sa();
        if nat.is_local_behind_nat || nat.select_encapsulation(path) == Encapsulation::Raw {
            context.services.timers.set(Timer::Keepalive(self.id), context.services.now + KEEPALIVE_INTERVAL);
        }
        self.reset_dpd_timer(context);
    }

    /// For an IKE message that passed its integrity check and is not a retransmission.
    pub(super) fn record_authenticated_message(&mut self, context: &mut Context) {
        let was_unconfirmed = context.tunnels[self.tunnel].confirm_session(context.services, self.id);
        self.reset_dpd_timer(context);
        if was_unconfirmed {
            self.resolve_duplicates(context);
        }
    }

    /// Raw ESP does not refresh a firewall's state for the IKE flow, and port 500 has no keepalive packet, so a
    /// liveness check serves as one.
    pub(super) fn send_keepalive(&mut self, context: &mut Context) {
        let IkeSa { nat, path, .. } = *self.get_current_sa();
        match nat.select_encapsulation(path) {
            Encapsulation::Udp => {
                context.services.transmits.push_back(Transmit { path, bytes: Datagram::KEEPALIVE.into() })
            }
            Encapsulation::Raw => self.send_liveness_check(context),
        }
        context.services.timers.set(Timer::Keepalive(self.id), context.services.now + KEEPALIVE_INTERVAL);
    }

    fn reset_dpd_timer(&mut self, context: &mut Context) {
        (self.last_received_at, self.has_unanswered_traffic) = (context.services.now, false);
        let deadline = context.services.now + self.get_dpd_config(context).delay;
        context.services.timers.set(Timer::Liveness(self.id), deadline);
    }

    fn get_dpd_config(&self, context: &Context) -> DpdConfig {
        let DpdConfig { delay, timeout } = context.tunnels[self.tunnel].config.dpd;
        DpdConfig { delay: delay.min(MAX_LIFETIME), timeout: timeout.min(MAX_LIFETIME) }
    }
}
