//! Blocking waits for job completion, with a timeout.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use sprat_crypto::device::{Attachment, Fault, Ring};

use crate::attachment::AttachedDevice;
use crate::hardware::{POLL_INTERVAL, STALL_TIMEOUT};

/// The interval between reads of the progress registers, which are slow.
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Ends a wait for a device that reports progress but never completes a job.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A short job completes in less time than a thread needs to sleep and wake up.
const SPIN_DURATION: Duration = Duration::from_micros(50);

/// Reports an error when the device stops making progress. A slow device is allowed up to [`MAX_WAIT`].
pub struct ProgressWatchdog {
    start: Instant,
    last_polled_at: Instant,
    last_progress_at: Instant,
    progress: Option<u64>,
}

pub struct CompletionWaiter {
    waker: Waker,
    spins_until: Instant,
}

struct Unpark(Thread);

impl ProgressWatchdog {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { start: now, last_polled_at: now, last_progress_at: now, progress: None }
    }

    pub fn check(&mut self, attached: &AttachedDevice) -> Result<(), Fault> {
        // The clock is read first, so that the progress is read once more if this thread was descheduled.
        let now = Instant::now();
        if now < self.last_polled_at + PROGRESS_POLL_INTERVAL {
            return Ok(());
        }
        self.last_polled_at = now;
        let progress = attached.progress()?;
        if self.progress.replace(progress) != Some(progress) {
            self.last_progress_at = Instant::now();
        }
        if now > self.last_progress_at + STALL_TIMEOUT || now > self.start + MAX_WAIT {
            return Err(Fault("it takes jobs and does not finish them; check that it can reach packet memory".into()));
        }
        Ok(())
    }
}

impl CompletionWaiter {
    pub fn new() -> Self {
        Self { waker: Arc::new(Unpark(thread::current())).into(), spins_until: Instant::now() + SPIN_DURATION }
    }

    /// Restarts the busy-polling period, after a job has completed.
    pub fn restart_spin(self) -> Self {
        Self { spins_until: Instant::now() + SPIN_DURATION, ..self }
    }

    /// Returns when a job has completed, or earlier.
    pub fn wait(&self, ring: &mut dyn Ring) -> Result<(), Fault> {
        if Instant::now() < self.spins_until {
            thread::yield_now();
        } else if ring.wake_on_finish(&self.waker) {
            thread::park_timeout(PROGRESS_POLL_INTERVAL);
        } else if ring.poll()?.is_none() {
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
