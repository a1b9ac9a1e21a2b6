//! The last error of a tunnel: which failure is kept, and when it is logged.

use std::time::{Duration, Instant};

use tracing::{debug, warn};

use super::Tunnel;
use crate::failure::Failure;
use crate::services::Services;

pub struct RecordedError {
    pub text: String,
    specificity: u8,
    recorded_at: Instant,
    is_logged: bool,
}

/// How long an error takes precedence over less specific ones. If it still applied, it would recur within this time.
const ERROR_HOLD_DURATION: Duration = Duration::from_secs(60);

impl Tunnel {
    pub fn clear_error(&mut self) {
        self.last_error = None;
    }

    /// Records `failure` as the last error, unless the tunnel is up or disabled.
    pub fn record_failure(&mut self, services: &mut Services, failure: Failure) {
        if !self.is_up && !self.is_disabled() {
            self.store_error(services.now, failure);
            // A tunnel that initiates logs at the end of each attempt instead.
            if !self.config.is_initiation_enabled {
                self.log_error_rate_limited(services);
            }
        }
    }

    /// Records `failure` even while the tunnel is up, because its SAs will expire.
    pub fn record_rekey_failure(&mut self, services: &mut Services, failure: Failure) {
        (self.requested_child_rekeys, self.requested_ike_rekey) = (Vec::new(), None);
        self.store_error(services.now, failure);
        self.log_error_rate_limited(services);
    }

    /// For errors that a received message triggers, so that an unauthenticated peer cannot flood the log.
    pub fn log_error_rate_limited(&mut self, services: &mut Services) {
        self.log_error_once(|| services.rate_limits.try_acquire_log_line(services.now));
    }

    /// Logs the last error if it has not been logged and `is_log_allowed` returns true.
    pub(super) fn log_error_once(&mut self, is_log_allowed: impl FnOnce() -> bool) {
        if let Some(error) = self.last_error.as_mut().filter(|error| !error.is_logged && is_log_allowed()) {
            error.is_logged = true;
            warn!(tunnel = self.config.name, "{}", error.text);
        }
    }

    pub(super) fn store_error(&mut self, now: Instant, failure: Failure) {
        let (text, specificity) = (failure.to_string(), failure.get_specificity());
        if let Some(identity) = failure.get_peer_identity() {
            self.last_identity = Some(identity.to_string());
        }
        let previous = self.last_error.as_ref();
        if previous.is_none_or(|previous| previous.text != text) {
            debug!(tunnel = self.config.name, "{text}");
        }
        if previous.is_none_or(|previous| {
            specificity >= previous.specificity || now >= previous.recorded_at + ERROR_HOLD_DURATION
        }) {
            let is_logged = previous.is_some_and(|previous| previous.is_logged && previous.text == text);
            self.last_error = Some(RecordedError { text, specificity, recorded_at: now, is_logged });
        }
    }
}
