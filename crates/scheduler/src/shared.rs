//! The state that the backend, its queues and its supervisor share.

use std::sync::{Arc, OnceLock};

use sprat_crypto::Backend;
use sprat_crypto::device::Device;

use crate::clock::Clock;
use crate::counters::CounterRegistry;
use crate::demand::Demand;
use crate::device_state::DeviceState;
use crate::dispatch::DispatchTable;
use crate::policy::Policy;

pub(crate) struct SharedState {
    pub cpu: Arc<dyn Backend>,
    pub device: Arc<dyn Device>,
    pub policy: Policy,
    pub clock: Arc<dyn Clock>,
    pub dispatch_table: DispatchTable,
    pub device_state: DeviceState,
    pub counter_registry: CounterRegistry,
    /// Present only with an image library.
    pub demand: OnceLock<Demand>,
}
