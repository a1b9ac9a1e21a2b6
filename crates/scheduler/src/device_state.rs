//! The device state that the queues, which detect failures, share with the supervisor, which reattaches the device.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use sprat_crypto::device::{Attachment, Fault};
use sprat_crypto::{Direction, Suite};

use crate::report::{Health, Report};
use crate::{LibraryReport, lock};

#[derive(Default)]
pub struct DeviceState {
    /// Incremented under the lock at each attach and detach. While the device is healthy, queues read nothing else.
    epoch: AtomicU64,
    state: Mutex<LockedState>,
    changed: Condvar,
}

#[derive(Default)]
struct LockedState {
    attachment: Option<Arc<dyn Attachment>>,
    /// Stored until the supervisor takes it.
    failure: Option<Failure>,
    has_changed: bool,
    is_stopped: bool,
    /// The report, without the counters and thresholds.
    status: Report,
}

pub struct Failure {
    pub fault: Fault,
    pub is_wrong_result: bool,
}

impl Failure {
    pub fn wrong_result(suite: Suite, direction: Direction) -> Self {
        let operation = if direction == Direction::Seal { "sealing" } else { "opening" };
        Self {
            fault: Fault(format!("it failed a spot check against the CPU, {operation} {suite}")),
            is_wrong_result: true,
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, is_wrong_result: false }
    }
}

impl DeviceState {
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    pub fn current(&self) -> (u64, Option<Arc<dyn Attachment>>) {
        let state = lock(&self.state);
        (self.epoch(), state.attachment.clone())
    }

    /// Publishes the attachment to the queues. After `stop` it does nothing, and returns false.
    pub fn publish_attachment(&self, attachment: Arc<dyn Attachment>) -> bool {
        let state = &mut *lock(&self.state);
        if !state.is_stopped {
            state.status.description = Some(attachment.description());
            (state.status.attach_error, state.status.quarantine) = (None, None);
            self.set_attachment(state, Some(attachment), Health::Healthy);
        }
        !state.is_stopped
    }

    /// Removes the attachment of `epoch` from every queue. Only the first call for an epoch has an effect.
    #[cold]
    pub fn fail(&self, epoch: u64, device_name: &str, failure: Failure) {
        let state = &mut *lock(&self.state);
        if epoch == self.epoch() {
            tracing::warn!("dropped the {device_name} device; the CPU carries its traffic: {}", failure.fault);
            state.status.failovers += 1;
            state.status.last_fault = Some(failure.fault.clone());
            state.failure = Some(failure);
            self.set_attachment(state, None, Health::Failed);
        }
    }

    /// Removes the attachment from every queue, for a load. After `stop` it does nothing, and returns false.
    pub fn withdraw(&self) -> bool {
        let state = &mut *lock(&self.state);
        if !state.is_stopped {
            // A failure that was just reported must not be attributed to the next attachment.
            state.failure = None;
            self.set_attachment(state, None, Health::Loading);
        }
        !state.is_stopped
    }

    pub fn take_failure(&self) -> Option<Failure> {
        lock(&self.state).failure.take()
    }

    pub fn record_attach_error(&self, fault: Fault) {
        let state = &mut *lock(&self.state);
        if !state.is_stopped {
            (state.status.health, state.status.attach_error) = (Health::Failed, Some(fault));
        }
    }

    pub fn record_quarantine(&self, fault: Fault) {
        lock(&self.state).status.quarantine = Some(fault);
    }

    pub fn set_library_report(&self, report: LibraryReport) {
        lock(&self.state).status.library = Some(report);
    }

    pub fn stop(&self) {
        let state = &mut *lock(&self.state);
        state.is_stopped = true;
        self.set_attachment(state, None, Health::Detached);
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.state).is_stopped
    }

    pub fn status(&self) -> Report {
        lock(&self.state).status.clone()
    }

    pub fn wake_supervisor(&self) {
        lock(&self.state).has_changed = true;
        self.changed.notify_all();
    }

    /// Returns immediately if the state has changed since the last call.
    pub fn wait_for_state_change(&self, timeout: Option<Duration>) {
        let (state, is_unchanged) = (lock(&self.state), |state: &mut LockedState| !state.has_changed);
        let mut state = match timeout {
            Some(time) => {
                self.changed.wait_timeout_while(state, time, is_unchanged).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.changed.wait_while(state, is_unchanged).unwrap_or_else(PoisonError::into_inner),
        };
        state.has_changed = false;
    }

    fn set_attachment(&self, state: &mut LockedState, attachment: Option<Arc<dyn Attachment>>, health: Health) {
        (state.attachment, state.status.health, state.has_changed) = (attachment, health, true);
        self.epoch.fetch_add(1, Release);
        self.changed.notify_all();
    }
}
