//! The interface of a cipher implementation, on the CPU or on a device.

use std::task::Waker;

use crate::batch::Batch;
use crate::key::Key;
use crate::secret::Keys;
use crate::suite::{InstallError, Suite};

/// An implementation of the cipher suites that processes packets in batches.
pub trait Backend: Send + Sync {
    /// The backend's name in the config and in the status.
    fn name(&self) -> &'static str;

    /// Prepares the keys of one direction of an SA. They are wiped when the last clone of the result is dropped.
    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError>;

    /// Creates a queue for one thread. Queues share nothing but keys.
    fn open_queue(&self) -> Box<dyn Queue>;
}

/// One thread's handle for submitting batches to a backend.
pub trait Queue: Send {
    /// Submits a batch whose keys this backend installed. A full queue returns the batch unchanged.
    fn submit(&mut self, batch: Batch) -> Result<(), Batch>;

    /// Returns a finished batch, with a status for each job. Batches may finish in any order.
    fn poll(&mut self) -> Option<Batch>;

    /// Requests one wake-up for when a batch can be polled. Returns false if there will be none, and the caller must
    /// keep polling. A failed device sends no wake-up, so the caller must use a short timeout in either case.
    fn wake_on_finish(&mut self, _waker: &Waker) -> bool {
        false
    }
}

impl dyn Queue {
    /// Submits a batch to an idle queue and waits for it.
    pub fn finish(&mut self, batch: Batch) -> Batch {
        assert!(self.submit(batch).is_ok(), "an idle queue refused a batch");
        std::iter::repeat_with(|| self.poll()).flatten().next().expect("repeats for ever")
    }
}
