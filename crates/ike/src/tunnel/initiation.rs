//! Decides when a tunnel initiates: whenever it needs a session, indefinitely, with capped exponential backoff.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::Tunnel;
use crate::event::Event;
use crate::failure::Failure;
use crate::services::timers::Timer;
use crate::services::{Services, Task};
use crate::types::{IkeSpi, Path, Role};

#[derive(Clone, Copy, PartialEq)]
pub enum InitiationState {
    Idle,
    /// `Event::ResolvePeer` is unanswered.
    Resolving,
    /// The first request of the handshake with this local SPI is unanswered.
    AwaitingResponse(IkeSpi),
    Authenticating,
}

pub struct Backoff {
    next_attempt_at: Instant,
    next_delay: Duration,
}

const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Lets a break-before-make peer reconnect first, and an authentic response overtake a spoofed notification.
const REINITIATION_DELAY: Duration = Duration::from_millis(200);

impl Backoff {
    pub fn new(now: Instant) -> Self {
        Self { next_attempt_at: now, next_delay: INITIAL_BACKOFF }
    }

    pub fn reset(&mut self, now: Instant) {
        *self = Self::new(self.next_attempt_at.min(now + INITIAL_BACKOFF));
    }
}

impl Tunnel {
    /// Schedules a paced initiation, if the tunnel needs a session and has an address to initiate to.
    pub fn schedule_initiation(&mut self, services: &mut Services) {
        if (self.config.is_initiation_enabled || self.last_path.is_some()) && self.needs_session() {
            services.timers.set(Timer::Initiate(self.id), services.pacer.reserve_start_time(services.now));
        }
    }

    /// Cancels an unanswered handshake, and lets the next initiation start without delay.
    pub fn reset_initiation(&mut self, services: &mut Services) {
        self.cancel_unanswered_handshake(services);
        self.backoff = Backoff::new(services.now);
    }

    /// Emits `Event::ResolvePeer`, or returns the path on which the caller must start a handshake, or does nothing.
    pub fn start_initiation(&mut self, services: &mut Services) -> Option<Path> {
        services.timers.cancel(Timer::Initiate(self.id));
        if self.initiation != InitiationState::Idle || !self.needs_session() {
            return None;
        }
        let delay = self.backoff.next_delay;
        let next_attempt_at = services.now + delay.mul_f64(services.rng.random_range(0.75..1.0));
        self.backoff = Backoff { next_attempt_at, next_delay: MAX_BACKOFF.min(delay * 2) };
        if !self.config.is_initiation_enabled {
            return self.last_path;
        }
        self.initiation = InitiationState::Resolving;
        services.events.push_back(Event::ResolvePeer { tunnel: self.id });
        None
    }

    pub fn is_resolving(&self) -> bool {
        self.initiation == InitiationState::Resolving
    }

    pub fn has_handshake(&self) -> bool {
        matches!(self.initiation, InitiationState::AwaitingResponse(_) | InitiationState::Authenticating)
    }

    /// Records that the handshake with local SPI `spi` has sent its first request.
    pub fn record_handshake_request(&mut self, spi: IkeSpi) {
        self.initiation = InitiationState::AwaitingResponse(spi);
    }

    /// Records that the peer accepted the first request. The tunnel no longer cancels the handshake.
    pub fn record_handshake_response(&mut self) {
        self.initiation = InitiationState::Authenticating;
    }

    pub fn end_initiation(&mut self) {
        self.initiation = InitiationState::Idle;
    }

    pub fn fail_initiation(&mut self, services: &mut Services, failure: Option<Failure>) {
        self.end_initiation();
        if !self.is_disabled() && (!self.is_up || self.is_reauthentication_due()) {
            if let Some(failure) = failure {
                self.store_error(services.now, failure);
            }
            self.log_error_once(|| true);
        }
        self.update_state(services);
    }

    pub fn needs_session(&self) -> bool {
        let newest_serial = self.sessions.last().map(|session| session.id.0);
        let mut serials =
            self.iter_open_sessions().flat_map(|session| [session.suspect_since, session.reauthentication_due_since]);
        let needs_replacement = serials.any(|since| since.is_some() && newest_serial < since);
        !self.is_disabled() && (needs_replacement || !(self.is_up || self.is_trying_pairs()))
    }

    pub(super) fn update_initiation(&mut self, services: &mut Services) {
        let (timer, may_initiate) =
            (Timer::Initiate(self.id), self.config.is_initiation_enabled || self.is_reauthentication_due());
        if !self.needs_session() {
            services.timers.cancel(timer);
            // If it continued, the peers could disagree on whether it collided with the handshake that succeeded.
            self.cancel_unanswered_handshake(services);
        } else if may_initiate && self.initiation == InitiationState::Idle && !services.timers.is_set(timer) {
            let start_time = services.pacer.reserve_start_time(services.now) + REINITIATION_DELAY;
            services.timers.set(timer, self.backoff.next_attempt_at.max(start_time));
        }
    }

    /// Whether a session that this host initiated is requesting Child SAs for single pairs of subnets.
    pub(super) fn is_trying_pairs(&self) -> bool {
        self.iter_open_sessions()
            .any(|session| session.origin.role == Role::Initiator && session.missing_children.has_round())
    }

    fn is_reauthentication_due(&self) -> bool {
        self.iter_open_sessions().any(|session| session.reauthentication_due_since.is_some())
    }

    fn cancel_unanswered_handshake(&mut self, services: &mut Services) {
        if let InitiationState::AwaitingResponse(spi) = self.initiation {
            self.end_initiation();
            services.tasks.push_back(Task::CancelHandshake(spi));
        }
    }
}
