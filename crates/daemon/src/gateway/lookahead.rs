//! How many inbound sequence numbers of a manual SA to reserve on disk beyond the highest one received.
//!
//! A crash loses up to that many of the peer's next packets, and a smaller number costs more writes.

use std::time::{Duration, Instant};

/// Tracks the rate of authenticated packets. It counts packets, so a jump in sequence numbers does not raise it.
pub struct LookaheadEstimator {
    updated_at: Instant,
    packet_count: u64,
    /// When an update last found new packets.
    active_at: Option<Instant>,
    /// The packets received, each decayed exponentially with the time constant `RATE_WINDOW`.
    recent_packets: f64,
}

const RATE_WINDOW: Duration = Duration::from_millis(500);
/// After this long without a packet nothing is reserved, and the next packet waits for one write.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const MIN_LOOKAHEAD: u64 = 8;
const MAX_LOOKAHEAD: u64 = 1 << 20;
/// On a slow disk the lookahead covers this many writes, so that packets need not wait for each.
const WRITES_PER_LOOKAHEAD: u32 = 4;
const MAX_LOOKAHEAD_TIME: Duration = Duration::from_secs(4);

impl LookaheadEstimator {
    /// For an SA that has received nothing.
    pub fn new(now: Instant) -> Self {
        Self { updated_at: now, packet_count: 0, active_at: None, recent_packets: 0.0 }
    }

    /// Returns the lookahead. `packet_count` is the SA's total, and `write_duration` that of the last write to disk.
    pub fn update_lookahead(&mut self, now: Instant, packet_count: u64, write_duration: Duration) -> u64 {
        let new_packets = packet_count - self.packet_count;
        let elapsed = (now - self.updated_at).div_duration_f64(RATE_WINDOW).max(f64::EPSILON);
        (self.updated_at, self.packet_count) = (now, packet_count);
        if new_packets > 0 {
            self.active_at = Some(now);
        }
        let idle_time = self.active_at.map_or(IDLE_TIMEOUT, |active_at| now - active_at);
        // The new packets are taken to have arrived evenly since the last update.
        let mean_weight = -(-elapsed).exp_m1() / elapsed;
        self.recent_packets = self.recent_packets * (-elapsed).exp() + new_packets as f64 * mean_weight;
        if idle_time >= RATE_WINDOW {
            self.recent_packets = 0.0;
        }
        if idle_time >= IDLE_TIMEOUT {
            return 0;
        }
        let lookahead_time = (write_duration * WRITES_PER_LOOKAHEAD).clamp(RATE_WINDOW, MAX_LOOKAHEAD_TIME);
        let lookahead = self.recent_packets * lookahead_time.div_duration_f64(RATE_WINDOW);
        (lookahead.round() as u64).clamp(MIN_LOOKAHEAD, MAX_LOOKAHEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lookahead after each update. An update is the milliseconds and the packets since the previous one.
    fn compute_lookaheads(updates: &[(u64, u64)], write_duration: Duration) -> Vec<u64> {
        let (mut now, mut packet_count) = (Instant::now(), 0);
        let mut estimator = LookaheadEstimator::new(now);
        let update = |&(milliseconds, packets): &(u64, u64)| {
            (now, packet_count) = (now + Duration::from_millis(milliseconds), packet_count + packets);
            estimator.update_lookahead(now, packet_count, write_duration)
        };
        updates.iter().map(update).collect()
    }

    #[test]
    fn steady_rate_reserves_half_a_second_of_packets_or_four_writes() {
        for (packets_per_update, write_milliseconds, expected) in
            [(1, 1, 8), (250, 1, 500), (250, 250, 1000), (250, 60_000, 4000), (10_000_000, 1, 1 << 20)]
        {
            let lookaheads =
                compute_lookaheads(&[(250, packets_per_update); 40], Duration::from_millis(write_milliseconds));
            assert_eq!(lookaheads[39], expected);
        }
    }

    #[test]
    fn short_burst_reserves_no_more_than_its_own_length() {
        assert_eq!(compute_lookaheads(&[(60_000, 1), (0, 20), (1, 20)], Duration::ZERO), [8, 20, 40]);
    }

    #[test]
    fn idle_sa_shrinks_to_the_minimum_and_then_to_zero() {
        let updates = [(0, 0), (0, 5000), (500, 0), (500, 0), (500, 0), (500, 1)];
        assert_eq!(compute_lookaheads(&updates, Duration::ZERO), [0, 5000, 8, 8, 0, 8]);
    }
}
