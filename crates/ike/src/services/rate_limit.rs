//! Limits on the replies, computation and logging that unauthenticated messages can cause, and on initiations.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;

use crate::negotiation::group::Group;

pub struct RateLimits {
    replies: PerAddressLimiter,
    key_exchanges: PerAddressLimiter,
    diagnoses: RateLimiter,
    log_lines: RateLimiter,
}

/// Spaces out initiations, because thousands at one instant would overflow the peers' socket buffers.
pub struct InitiationPacer {
    burst_start: Instant,
    initiation_count: u32,
}

/// GCRA rate limiter. Each operation advances `theoretical_arrival_time` by its cost, and is rejected if that would
/// exceed `now + BURST`.
#[derive(Clone, Copy)]
struct RateLimiter {
    theoretical_arrival_time: Instant,
}

/// A fixed number of limiters. A keyed hash maps an address to one, so a sender cannot predict which.
struct PerAddressLimiter {
    buckets: Vec<RateLimiter>,
    multiplier: u128,
}

const BURST: Duration = Duration::from_secs(4);
const BUCKET_BITS: u32 = 10;
/// 500 a second for each address.
const REPLY_COST: Duration = Duration::from_millis(2);
/// 2,500 a second for each address with X25519, and fewer with a slower group.
const KEY_EXCHANGE_COST: Duration = Duration::from_micros(400);
const DIAGNOSIS_COST: Duration = Duration::from_millis(10);
const LOG_LINE_COST: Duration = Duration::from_secs(1);
const INITIATIONS_PER_BURST: u32 = 32;
const INITIATION_BURST_INTERVAL: Duration = Duration::from_millis(10);

impl RateLimits {
    pub fn new(now: Instant, rng: &mut StdRng) -> Self {
        let limiter = RateLimiter { theoretical_arrival_time: now };
        let mut make_table =
            || PerAddressLimiter { buckets: vec![limiter; 1 << BUCKET_BITS], multiplier: rng.random::<u128>() | 1 };
        Self { replies: make_table(), key_exchanges: make_table(), diagnoses: limiter, log_lines: limiter }
    }

    pub fn try_acquire_reply(&mut self, now: Instant, address: IpAddr) -> bool {
        self.replies.select_bucket(address).try_acquire(now, REPLY_COST)
    }

    pub fn try_acquire_key_exchange(&mut self, now: Instant, address: IpAddr, group: &Group) -> bool {
        self.key_exchanges.select_bucket(address).try_acquire(now, KEY_EXCHANGE_COST * group.estimate_cost())
    }

    pub fn try_acquire_diagnosis(&mut self, now: Instant) -> bool {
        self.diagnoses.try_acquire(now, DIAGNOSIS_COST)
    }

    pub fn try_acquire_log_line(&mut self, now: Instant) -> bool {
        self.log_lines.try_acquire(now, LOG_LINE_COST)
    }
}

impl InitiationPacer {
    pub fn new(now: Instant) -> Self {
        Self { burst_start: now, initiation_count: 0 }
    }

    /// Returns the time, at or after `earliest`, at which the next initiation may start.
    pub fn reserve_start_time(&mut self, earliest: Instant) -> Instant {
        if earliest >= self.burst_start + INITIATION_BURST_INTERVAL {
            *self = Self::new(earliest);
        } else if self.initiation_count == INITIATIONS_PER_BURST {
            *self = Self::new(self.burst_start + INITIATION_BURST_INTERVAL);
        }
        self.initiation_count += 1;
        self.burst_start.max(earliest)
    }
}

impl RateLimiter {
    fn try_acquire(&mut self, now: Instant, cost: Duration) -> bool {
        let arrival_time = self.theoretical_arrival_time.max(now) + cost;
        let is_allowed = arrival_time <= now + BURST;
        if is_allowed {
            self.theoretical_arrival_time = arrival_time;
        }
        is_allowed
    }
}

impl PerAddressLimiter {
    fn select_bucket(&mut self, address: IpAddr) -> &mut RateLimiter {
        let prefix = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            // One host can use every address of a /64.
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        &mut self.buckets[(self.multiplier.wrapping_mul(prefix) >> (u128::BITS - BUCKET_BITS)) as usize]
    }
}
