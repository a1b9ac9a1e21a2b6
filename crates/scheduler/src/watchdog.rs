//! Distinguishes a stalled device from a slow one, while a ring waits for a completion.

use std::time::Duration;

use sprat_crypto::device::{Attachment, Fault};

#[derive(Default)]
pub struct Watchdog(Option<WaitState>);

/// The state of the wait since the last completion.
#[derive(Default)]
struct WaitState {
    last_polled_at: Duration,
    progress: Option<u64>,
    stalled_for: Duration,
    waited_for: Duration,
}

/// The interval between reads of the progress registers, which are slow.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A longer gap between polls means that this thread was descheduled, and the cause may also have delayed the device.
const MAX_COUNTED_GAP: Duration = Duration::from_millis(100);
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// Without this limit, the progress of other rings would hide a lost job indefinitely.
const LOST_JOB_TIMEOUT: Duration = Duration::from_secs(60);

impl Watchdog {
    pub fn record_completion(&mut self) {
        self.0 = None;
    }

    /// Call this when the ring has outstanding jobs and none has completed.
    pub fn check_progress(&mut self, now: Duration, attachment: &dyn Attachment) -> Result<(), Fault> {
        let wait = self.0.get_or_insert(WaitState { last_polled_at: now, ..WaitState::default() });
        let gap = now - wait.last_polled_at;
        if gap < POLL_INTERVAL {
            return Ok(());
        }
        let (progress, counted_gap) = (Some(attachment.progress()?), gap.min(MAX_COUNTED_GAP));
        let stalled_for = if progress == wait.progress { wait.stalled_for + counted_gap } else { Duration::ZERO };
        *wait = WaitState { last_polled_at: now, progress, stalled_for, waited_for: wait.waited_for + counted_gap };
        if wait.stalled_for >= STALL_TIMEOUT {
            Err(Fault(format!("it made no progress for {} ms", STALL_TIMEOUT.as_millis())))
        } else if wait.waited_for >= LOST_JOB_TIMEOUT {
            Err(Fault(format!("it is busy, but has left a job unfinished for {} s", LOST_JOB_TIMEOUT.as_secs())))
        } else {
            Ok(())
        }
    }
}
