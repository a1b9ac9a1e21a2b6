//! The facilities that an endpoint lends to its tunnels and sessions: the time, randomness, timers, SPI allocation,
//! rate limits and the output queues. None of them holds the state of an exchange or an SA.

pub mod key_log;
pub mod rate_limit;
pub mod spi_table;
pub mod timers;

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use rand::RngExt;
use rand::rngs::StdRng;
use sprat_ipsec::MIN_SPI;

use self::key_log::{IkeSaKeys, KeyLog};
use self::rate_limit::{InitiationPacer, RateLimits};
use self::spi_table::SpiTable;
use self::timers::{COMPLETION_TIMEOUT, MAX_LIFETIME, Timer, TimerQueue};
use crate::event::{Event, Transmit};
use crate::types::{ChildSpi, EventSerial, IkeSpi, SessionId};

pub struct Services {
    /// The time of the call in progress.
    pub now: Instant,
    /// An instant, and the wall-clock time at that instant.
    pub wall_clock: (Instant, SystemTime),
    pub rng: StdRng,
    pub timers: TimerQueue,
    pub spis: SpiTable,
    pub rate_limits: RateLimits,
    pub pacer: InitiationPacer,
    pub key_log: KeyLog<IkeSaKeys>,
    pub events: VecDeque<Event>,
    pub transmits: VecDeque<Transmit>,
    /// The endpoint runs these as soon as the current call to a session or tunnel returns.
    pub tasks: VecDeque<Task>,
    last_event_serial: EventSerial,
}

/// An action that a tunnel requires of one of its sessions or handshakes, to which it has no reference.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// Discard the handshake with this local SPI, whose first request is unanswered.
    CancelHandshake(IkeSpi),
    CheckLiveness(SessionId),
    /// Delete the session, and wait for the peer's response.
    Close(SessionId),
    /// Send one DELETE, and remove the session without waiting.
    Abort(SessionId),
    /// Remove the session without notifying the peer.
    Remove(SessionId),
}

const NONCE_LEN: usize = 32;

impl Services {
    pub fn new(now: Instant, mut rng: StdRng) -> Self {
        Self {
            now,
            wall_clock: (now, SystemTime::UNIX_EPOCH),
            timers: TimerQueue::default(),
            spis: SpiTable::default(),
            rate_limits: RateLimits::new(now, &mut rng),
            pacer: InitiationPacer::new(now),
            key_log: KeyLog::default(),
            events: VecDeque::new(),
            transmits: VecDeque::new(),
            tasks: VecDeque::new(),
            last_event_serial: 0,
            rng,
        }
    }

    pub fn get_wall_time(&self) -> SystemTime {
        self.wall_clock.1 + self.now.saturating_duration_since(self.wall_clock.0)
    }

    pub fn next_event_serial(&mut self) -> EventSerial {
        self.last_event_serial += 1;
        self.last_event_serial
    }

    pub fn generate_nonce(&mut self) -> Vec<u8> {
        self.rng.random::<[u8; NONCE_LEN]>().into()
    }

    /// Returns an unused SPI, without reserving it.
    pub fn generate_ike_spi(&mut self) -> IkeSpi {
        loop {
            let spi = IkeSpi(self.rng.random_range(1..=u64::MAX));
            if !self.spis.has_ike_spi(spi) {
                return spi;
            }
        }
    }

    /// Returns an unused inbound SPI, without reserving it.
    pub fn generate_child_spi(&mut self) -> ChildSpi {
        loop {
            let spi = ChildSpi(self.rng.random_range(MIN_SPI..=u32::MAX));
            if !self.spis.is_child_spi_reserved(spi) {
                return spi;
            }
        }
    }

    /// Sets the `rekey` and `expire` timers of a new SA.
    pub fn schedule_lifetime(&mut self, rekey: Timer, expire: Timer, lifetime: Duration) {
        let renewal_time = self.choose_renewal_time(lifetime);
        self.timers.set(rekey, renewal_time);
        self.timers.set(expire, self.compute_expiry_time(lifetime));
    }

    /// Advances the `rekey` and `expire` timers, if `lifetime` counted from now ends earlier.
    pub fn shorten_lifetime(&mut self, rekey: Timer, expire: Timer, lifetime: Duration) {
        let renewal_time = self.choose_renewal_time(lifetime);
        self.timers.advance_deadline(rekey, renewal_time);
        self.timers.advance_deadline(expire, self.compute_expiry_time(lifetime));
    }

    /// The jitter prevents two peers with the same `lifetime` from rekeying simultaneously.
    pub fn choose_renewal_time(&mut self, lifetime: Duration) -> Instant {
        self.now + lifetime.min(MAX_LIFETIME).mul_f64(self.rng.random_range(0.85..0.95))
    }

    /// Sets `timer` to a random delay of at most `max_delay`, so that colliding peers desynchronize.
    pub fn schedule_retry(&mut self, timer: Timer, max_delay: Duration) {
        self.timers.set(timer, self.now + max_delay.mul_f64(self.rng.random_range(0.25..1.0)));
    }

    fn compute_expiry_time(&self, lifetime: Duration) -> Instant {
        self.now + lifetime.min(MAX_LIFETIME) + COMPLETION_TIMEOUT
    }
}
