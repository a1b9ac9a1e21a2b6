//! The scheduler's only source of time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A monotonic clock.
pub trait Clock: Send + Sync {
    /// The time since an arbitrary fixed moment.
    fn now(&self) -> Duration;
}

/// A clock that moves only when [`advance`](Self::advance) is called.
#[derive(Default)]
pub struct SimulatedClock {
    nanoseconds: AtomicU64,
}

impl SimulatedClock {
    /// Moves the clock forward by `time`.
    pub fn advance(&self, time: Duration) {
        self.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

impl Clock for SimulatedClock {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed))
    }
}

impl Clock for Instant {
    fn now(&self) -> Duration {
        self.elapsed()
    }
}
