//! The state that the rings and the interrupt thread of one attachment share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use sprat_crypto::device::Fault;

use crate::capabilities::Capabilities;
use crate::hardware::Hardware;
use crate::layout::RINGS;
use crate::locked_pairs::LockedQueuePairs;
use crate::queue_pair::QueuePair;
use crate::slot_table::KeySlotTable;
use crate::waker::EventFdWaker;

pub struct Engine {
    pub capabilities: Capabilities,
    pub interrupts: bool,
    pub slot_table: Arc<KeySlotTable>,
    pub waker: Arc<EventFdWaker>,
    pairs: [QueuePairLock; RINGS],
    fault: OnceLock<Fault>,
}

/// `None` if the queue pair is unused or the device is detached. The alignment gives each of up to [`RINGS`] workers a
/// lock on its own cache lines.
#[repr(align(128))]
struct QueuePairLock(Mutex<Option<QueuePair>>);

impl Engine {
    pub fn new(
        hardware: &Arc<Hardware>,
        capabilities: Capabilities,
        interrupts: bool,
        waker: Arc<EventFdWaker>,
    ) -> Self {
        let pair = |index| (index < hardware.geometry.pairs).then(|| QueuePair::new(hardware.clone(), index));
        Self {
            capabilities,
            interrupts,
            slot_table: Arc::new(KeySlotTable::new(waker.clone())),
            waker,
            pairs: std::array::from_fn(|index| QueuePairLock(Mutex::new(pair(index)))),
            fault: OnceLock::new(),
        }
    }

    #[inline]
    pub fn lock(&self, pair: usize) -> MutexGuard<'_, Option<QueuePair>> {
        self.pairs[pair].0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks every queue pair. The caller must not hold any of the locks.
    pub fn lock_all(&self) -> LockedQueuePairs<'_> {
        LockedQueuePairs(std::array::from_fn(|pair| self.lock(pair)))
    }

    /// Calls `callback` on each queue pair, locking one at a time.
    pub fn for_each_pair(&self, mut callback: impl FnMut(&mut QueuePair) -> Result<(), Fault>) -> Result<(), Fault> {
        (0..RINGS).try_for_each(|pair| self.lock(pair).as_mut().map_or(Ok(()), &mut callback))
    }

    #[inline]
    pub fn check_health(&self) -> Result<(), Fault> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.fault.get().is_some()
    }

    /// Marks the attachment as failed. Returns the first error, because later ones are probably its consequences.
    #[cold]
    pub fn fail(&self, fault: Fault) -> Fault {
        let first = self.fault.get_or_init(|| fault).clone();
        self.waker.wake();
        first
    }
}
