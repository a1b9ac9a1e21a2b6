//! The backend that divides work between the CPU and a device.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sprat_crypto::device::{Device, Fault};
use sprat_crypto::{Backend, InstallError, Key, Keys, Queue, Suite};

use crate::counters::CounterRegistry;
use crate::device_state::DeviceState;
use crate::dispatch::{Dispatch, DispatchTable};
use crate::key::HybridKey;
use crate::queue::HybridQueue;
use crate::shared::SharedState;
use crate::supervisor::Supervisor;
use crate::{Clock, Library, Policy, Report, Volume, lock};

/// A backend whose keys and queues work whether or not the device is attached. Dropping it stops it.
pub struct Hybrid {
    shared: Arc<SharedState>,
    /// Locked for as long as the device takes to attach or detach, and so never by a worker or for a report.
    supervisor: Mutex<Supervisor>,
}

impl Hybrid {
    /// Creates the backend with the device detached.
    pub fn new(cpu: Arc<dyn Backend>, device: Arc<dyn Device>, policy: Policy) -> Self {
        Self::with_clock(cpu, device, policy, Arc::new(Instant::now()))
    }

    /// With a simulated clock, the device's rings must advance it on every empty poll, or a measurement never ends, and
    /// the caller calls [`run_maintenance`](Self::run_maintenance) instead of [`supervise`](Self::supervise).
    pub fn with_clock(cpu: Arc<dyn Backend>, device: Arc<dyn Device>, policy: Policy, clock: Arc<dyn Clock>) -> Self {
        let (dispatch_table, device_state, counter_registry) =
            (DispatchTable::new(), DeviceState::default(), CounterRegistry::default());
        let shared = Arc::new(SharedState {
            cpu,
            device,
            policy,
            clock,
            dispatch_table,
            device_state,
            counter_registry,
            demand: OnceLock::new(),
        });
        Self { supervisor: Mutex::new(Supervisor::new(shared.clone())), shared }
    }

    /// Selects the device's image by traffic. Call this before the first attach. Because the device may be blank, each
    /// attach then directly follows a load.
    pub fn use_library(&self, library: Library) {
        lock(&self.supervisor).use_library(library);
    }

    /// Makes the first attempt to attach, which blocks. The caller logs the result.
    pub fn attach(&self) -> Result<(), Fault> {
        lock(&self.supervisor).attach_first()
    }

    /// Maintains the device until [`stop`](Self::stop). Sleeps while the device is healthy, except to sample traffic
    /// for an image library.
    pub fn supervise(&self) {
        while !self.shared.device_state.is_stopped() {
            self.shared.device_state.wait_for_state_change(self.run_maintenance());
        }
    }

    /// Detaches a failed device, retries it when that is due, changes its image, and measures suites that have come
    /// into use. Returns the time until the next call is needed, if that is known.
    pub fn run_maintenance(&self) -> Option<Duration> {
        lock(&self.supervisor).run_maintenance()
    }

    /// Detaches the device permanently. Each queue finishes the device's jobs on the CPU when it is next polled.
    pub fn stop(&self) {
        self.shared.device_state.stop();
        lock(&self.supervisor).detach();
    }

    /// Returns the state and the counters. A batch is counted when it has left its queue.
    pub fn report(&self) -> Report {
        let mut report =
            Report { thresholds: self.shared.dispatch_table.thresholds(), ..self.shared.device_state.status() };
        report.backends.insert(self.name(), Volume::default());
        self.shared.counter_registry.add_to(&mut report);
        report
    }
}

impl Backend for Hybrid {
    fn name(&self) -> &'static str {
        self.shared.device.name()
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        let SharedState { cpu, device, dispatch_table, device_state, .. } = &*self.shared;
        let (cpu, suite_index) = (cpu.install(suite, keys)?, dispatch_table.index_of(suite));
        let entry = &dispatch_table.entries()[suite_index];
        if entry.mark_used() {
            device_state.wake_supervisor();
        }
        let name = if matches!(entry.dispatch(), Dispatch::Device(_)) { self.name() } else { cpu.backend() };
        Ok(Key::new(name, HybridKey { suite, suite_index, cpu, device: device.prepare(suite, keys) }))
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(HybridQueue::new(self.shared.clone()))
    }
}

impl Drop for Hybrid {
    fn drop(&mut self) {
        self.stop();
    }
}
