//! The state shared between the workers and the control plane.

use arc_swap::ArcSwap;

use super::{DropCounters, SecurityDatabases, WorkerEventSender};

/// The state that all workers and the control plane access.
pub struct SharedState {
    /// The current SPDs and SAD, which the control plane replaces atomically.
    pub databases: ArcSwap<SecurityDatabases>,
    /// The counters of dropped packets.
    pub drops: DropCounters,
    /// The channel from the workers to the control plane.
    pub event_sender: WorkerEventSender,
}
