//! Decides whether an idle worker busy-polls or sleeps. Waking a sleeping core costs more than processing a batch, so a
//! worker busy-polls, but only briefly, only if packets recently arrived at short intervals, and only while no other
//! thread needs the core.

use std::time::{Duration, Instant};

/// One worker's busy-polling state.
pub struct BusyPoll {
    idle_since: Instant,
    /// Increases with each idle period shorter than `BUSY_POLL_WINDOW`, and decreases with each longer one.
    credit: u8,
    disabled_until: Instant,
}

const BUSY_POLL_WINDOW: Duration = Duration::from_micros(100);
const MAX_CREDIT: u8 = 8;
/// Packets do not wake a worker that has yielded. If a yield lasts longer than this, sleeping gives lower latency.
const MAX_YIELD_DURATION: Duration = Duration::from_millis(1);
const DISABLE_DURATION: Duration = Duration::from_millis(50);
/// Bounds the sleep, because a failed device sends no wakeup.
const DEVICE_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_TIMEOUT: Duration = Duration::from_millis(2);

impl BusyPoll {
    pub fn new(now: Instant) -> Self {
        Self { idle_since: now, credit: 0, disabled_until: now }
    }

    /// Records that the worker processed packets between `from` and `until`.
    pub fn record_activity(&mut self, from: Instant, until: Instant) {
        self.credit = match from - self.idle_since < BUSY_POLL_WINDOW {
            true => (self.credit + 2).min(MAX_CREDIT),
            false => self.credit.saturating_sub(1),
        };
        self.idle_since = until;
    }

    /// Yields the core, and disables busy polling temporarily if the yield exceeds `MAX_YIELD_DURATION`.
    pub fn yield_core(&mut self) {
        let start = Instant::now();
        std::thread::yield_now();
        self.record_yield(start, Instant::now());
    }

    fn record_yield(&mut self, from: Instant, until: Instant) {
        if until - from > MAX_YIELD_DURATION {
            self.disabled_until = until + DISABLE_DURATION;
        }
    }

    /// Whether to busy-poll at `now`.
    pub fn should_busy_poll(&self, now: Instant) -> bool {
        self.credit > 0 && now - self.idle_since < BUSY_POLL_WINDOW && self.may_yield(now)
    }

    /// Records the completion of a batch, after which the next is likely to complete soon.
    pub fn record_completion(&mut self, now: Instant) {
        self.idle_since = now;
    }

    /// Returns the poll timeout while a batch is outstanding. If `register_waker` returns false, the timeout grows with
    /// the time waited: it adds at most 25% to the latency, and frees the core when the device is slow.
    pub fn compute_poll_timeout(&self, now: Instant, register_waker: impl FnOnce() -> bool) -> Duration {
        let waited = now - self.idle_since;
        if waited < BUSY_POLL_WINDOW && self.may_yield(now) {
            Duration::ZERO
        } else if register_waker() {
            DEVICE_CHECK_INTERVAL
        } else {
            (waited.max(BUSY_POLL_WINDOW) / 4).min(MAX_POLL_TIMEOUT)
        }
    }

    pub fn may_yield(&self, now: Instant) -> bool {
        now >= self.disabled_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates `count` packets at intervals of `gap`, and returns the time of the last.
    fn simulate_packets(busy_poll: &mut BusyPoll, gap: Duration, count: u32) -> Instant {
        for _ in 0..count {
            let now = busy_poll.idle_since + gap;
            busy_poll.record_activity(now, now);
        }
        busy_poll.idle_since
    }

    #[test]
    fn busy_polling_is_brief_under_load_and_off_for_sparse_traffic() {
        let mut busy_poll = BusyPoll::new(Instant::now());
        let now = simulate_packets(&mut busy_poll, BUSY_POLL_WINDOW / 2, 100);
        assert!(busy_poll.should_busy_poll(now) && !busy_poll.should_busy_poll(now + BUSY_POLL_WINDOW));
        let now = simulate_packets(&mut busy_poll, BUSY_POLL_WINDOW * 2, MAX_CREDIT.into());
        assert!(!busy_poll.should_busy_poll(now));
    }

    #[test]
    fn poll_timeout_grows_with_wait_unless_waker_is_registered() {
        let start = Instant::now();
        let busy_poll = BusyPoll::new(start);
        assert_eq!(busy_poll.compute_poll_timeout(start + BUSY_POLL_WINDOW / 2, || true), Duration::ZERO);
        assert_eq!(busy_poll.compute_poll_timeout(start + BUSY_POLL_WINDOW * 4, || true), DEVICE_CHECK_INTERVAL);
        assert_eq!(busy_poll.compute_poll_timeout(start + BUSY_POLL_WINDOW * 4, || false), BUSY_POLL_WINDOW);
        assert_eq!(busy_poll.compute_poll_timeout(start + Duration::from_secs(1), || false), MAX_POLL_TIMEOUT);
    }

    #[test]
    fn busy_polling_is_disabled_temporarily_after_long_yield() {
        let mut busy_poll = BusyPoll::new(Instant::now());
        let now = simulate_packets(&mut busy_poll, BUSY_POLL_WINDOW / 2, 1);
        busy_poll.record_yield(now, now + MAX_YIELD_DURATION * 2);
        let now = simulate_packets(&mut busy_poll, BUSY_POLL_WINDOW / 2, 100);
        assert!(!busy_poll.should_busy_poll(now));
        let now = simulate_packets(&mut busy_poll, BUSY_POLL_WINDOW / 2, 2000);
        assert!(busy_poll.should_busy_poll(now));
    }
}
