//! An outstanding request, and its retransmission schedule (RFC 7296 section 2.1).

use std::time::{Duration, Instant};

use rand::RngExt;

use super::wire::{Header, frame_message};
use crate::services::Services;
use crate::services::timers::{MAX_LIFETIME, Timer};
use crate::types::Path;

/// The datagrams of one message: one, or one for each fragment.
pub type SealedMessage = Vec<Vec<u8>>;

pub struct Request {
    pub header: Header,
    pub message: SealedMessage,
    pub send_count: u32,
    pub deadline: Instant,
    /// Shorter for a request with a short timeout, so that it is still sent several times.
    initial_interval: Duration,
}

/// The timeout of each request in a handshake.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(23);
/// After this many unanswered transmissions, long before the timeout, a handshake records an error on its tunnel.
pub const SENDS_BEFORE_ERROR: u32 = 2;
const MAX_INITIAL_INTERVAL: Duration = Duration::from_millis(500);
const MIN_INITIAL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_DOUBLINGS: u32 = 3;

impl Request {
    pub fn new(now: Instant, timeout: Duration, header: Header, message: SealedMessage) -> Self {
        let initial_interval = (timeout / 16).clamp(MIN_INITIAL_INTERVAL, MAX_INITIAL_INTERVAL);
        Self { header, message, send_count: 0, deadline: now + timeout.min(MAX_LIFETIME), initial_interval }
    }

    /// Sends the request, and sets the timer for its next transmission.
    pub fn send_scheduled(&mut self, services: &mut Services, path: Path) {
        self.send_unscheduled(services, path);
        let interval = self.initial_interval * (1 << self.send_count.min(MAX_DOUBLINGS));
        let next_send_time = services.now + interval.mul_f64(services.rng.random_range(0.9..1.1));
        self.send_count += 1;
        services.timers.set(self.get_timer(), self.deadline.min(next_send_time));
    }

    /// Sends an extra copy, without changing the schedule.
    pub fn send_unscheduled(&self, services: &mut Services, path: Path) {
        services.transmits.extend(self.message.iter().map(|datagram| frame_message(path, datagram)));
    }

    pub fn advance_deadline(&mut self, services: &mut Services, deadline: Instant) {
        self.deadline = self.deadline.min(deadline);
        services.timers.set_at_latest(self.get_timer(), deadline);
    }

    pub fn cancel_timer(&self, services: &mut Services) {
        services.timers.cancel(self.get_timer());
    }

    fn get_timer(&self) -> Timer {
        Timer::Retransmit(self.header.to_response().get_receiver_spi())
    }
}
