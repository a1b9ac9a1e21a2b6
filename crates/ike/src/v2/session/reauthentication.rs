//! How long a peer's authentication remains valid.
//!
//! A rekey carries no certificate, so the peer's is verified again periodically and when the trust settings change. A
//! new session is initiated before that certificate or the peer's AUTH_LIFETIME (RFC 4478) expires.

use std::time::Duration;

use super::Session;
use crate::context::Context;
use crate::failure::Failure;
use crate::services::Services;
use crate::services::timers::{MAX_LIFETIME, Timer};
use crate::types::TunnelId;
use crate::v2::wire::{Notify, NotifyKind, Payloads};

/// This long before the peer's certificate expires, a new session shows whether the peer has renewed it.
const RENEWAL_LEAD_TIME: Duration = Duration::from_secs(300);
/// Bounds the effect of a step in the wall clock.
const MAX_RECHECK_INTERVAL: Duration = Duration::from_hours(1);
const MIN_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Session {
    /// Revokes the session if the trust settings of `tunnel` no longer accept the peer's certificate or key.
    pub fn recheck_peer(&mut self, context: &mut Context, tunnel: TunnelId) {
        let Some((trust, signer)) =
            context.tunnels[tunnel].config.authentication.trust().zip(self.peer.signer.as_ref())
        else {
            return;
        };
        if let Err(error) = trust.recheck(signer, context.services.get_wall_time()) {
            self.revoke(context, Some(Failure::Untrusted(self.peer.identity.clone(), error)));
        }
    }

    /// Schedules reauthentication if `message` has an AUTH_LIFETIME notification.
    pub(in crate::v2) fn apply_auth_lifetime(&self, services: &mut Services, message: &Payloads) {
        if let Some(seconds) = message.find_notify(NotifyKind::AUTH_LIFETIME).and_then(Notify::parse_u32) {
            let renewal_time = services.choose_renewal_time(Duration::from_secs(seconds.max(1).into()));
            services.timers.set_at_latest(Timer::Reauthenticate(self.id), renewal_time);
        }
    }

    pub(super) fn start_certificate_timers(&self, services: &mut Services) {
        if let Some(delay) =
            self.get_remaining_validity(services).and_then(|remaining| remaining.checked_sub(RENEWAL_LEAD_TIME))
        {
            services.timers.set_at_latest(Timer::Reauthenticate(self.id), services.now + delay.min(MAX_LIFETIME));
        }
        self.schedule_recheck(services);
    }

    pub(super) fn handle_recheck_timeout(&mut self, context: &mut Context) {
        self.schedule_recheck(context.services);
        self.recheck_peer(context, self.tunnel);
    }

    fn schedule_recheck(&self, services: &mut Services) {
        if let Some(remaining) = self.get_remaining_validity(services) {
            services.timers.set(
                Timer::RecheckCertificate(self.id),
                services.now + remaining.clamp(MIN_RECHECK_INTERVAL, MAX_RECHECK_INTERVAL),
            );
        }
    }

    fn get_remaining_validity(&self, services: &Services) -> Option<Duration> {
        let expiry_time = self.peer.signer.as_ref()?.expires()?;
        Some(expiry_time.duration_since(services.get_wall_time()).unwrap_or_default())
    }
}
