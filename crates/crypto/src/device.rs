//! The scheduler's interface to a device that accepts single packets, completes them asynchronously, and may fail.

use std::sync::Arc;
use std::task::Waker;

use crate::batch::{Direction, JobStatus};
use crate::key::Key;
use crate::layout::Framing;
use crate::secret::Keys;
use crate::suite::Suite;

/// A device that can be attached again after a failure. Each [`attach`](Self::attach) starts from a reset.
pub trait Device: Send + Sync {
    /// The backend's name in the config and in the status.
    fn name(&self) -> &'static str;

    /// Returns the host's copy of keys that [`Suite::check`] has accepted. On each attachment they are installed with
    /// their first job, and they are erased from the device when the last clone is dropped.
    fn prepare(&self, suite: Suite, keys: &Keys) -> Key;

    /// Opens the device, resets it and runs known-answer tests. Blocks for a bounded time. Any earlier attachment must
    /// have been detached.
    fn attach(&self) -> Result<Arc<dyn Attachment>, Fault>;
}

/// An attached device.
pub trait Attachment: Send + Sync {
    /// A description of the device in one line, for the log and the status.
    fn description(&self) -> String;

    /// Whether the device's image can compute `suite`.
    fn supports(&self, suite: Suite) -> bool;

    /// Creates a ring for one thread. There is no limit on the number of rings.
    fn open_ring(self: Arc<Self>) -> Box<dyn Ring>;

    /// Returns a number that keeps changing while the device works on any job. This reads registers, which is slow.
    fn progress(&self) -> Result<u64, Fault>;

    /// Stops the device, which erases its keys, and waits a bounded time for confirmation. Its rings then reject every
    /// job and no longer access its memory. After an error that memory is quarantined, because the device may still
    /// write it.
    fn detach(&self) -> Result<(), Fault>;
}

/// One thread's handle for submitting jobs to a device.
pub trait Ring: Send {
    /// Copies a packet to the device. [`Framing::body_len`] must accept its length. The device need not start the job
    /// before [`ring_doorbell`](Self::ring_doorbell).
    fn push(&mut self, request: Request<'_>) -> Result<(), SubmitError>;

    /// Tells the device about the jobs pushed so far.
    fn ring_doorbell(&mut self);

    /// Returns the ticket of a completed job that was pushed to this ring, in any order. It returns the same ticket
    /// until [`take`](Self::take) is called. After an error the ring is unusable.
    fn poll(&mut self) -> Result<Option<u32>, Fault>;

    /// Finishes the job that `poll` returned. `packet` is the packet that was pushed. It receives the output if the
    /// status is [`JobStatus::Done`], and is otherwise unchanged.
    fn take(&mut self, packet: &mut [u8]) -> JobStatus;

    /// Requests one wake-up for when a job completes. Returns false if there will be none, or a job has already
    /// completed.
    fn wake_on_finish(&mut self, waker: &Waker) -> bool;
}

impl dyn Ring {
    /// Pushes requests until the ring is full or has no key slot, rings the doorbell, and returns the number pushed.
    /// Returns `None` if the device does not support one of them.
    pub fn push_burst<'a>(&mut self, requests: impl IntoIterator<Item = Request<'a>>) -> Option<usize> {
        let mut pushed = 0;
        let refusal = requests.into_iter().try_for_each(|request| self.push(request).map(|()| pushed += 1));
        if pushed > 0 {
            self.ring_doorbell();
        }
        (refusal != Err(SubmitError::Unsupported)).then_some(pushed)
    }
}

/// One packet for a device to process.
pub struct Request<'a> {
    /// A value that [`Ring::poll`] returns when the job has completed.
    pub ticket: u32,
    /// The operation on the packet.
    pub direction: Direction,
    /// A key from [`Device::prepare`], for a suite that the attachment supports.
    pub key: &'a Key,
    /// The whole packet, from the header to the tag.
    pub packet: &'a [u8],
    /// The packet's header length and extended sequence number.
    pub framing: Framing,
}

/// The reason why a ring rejected a job, which must then run on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubmitError {
    /// The ring or its buffers are full, or the device is detached.
    Full,
    /// Every key slot has outstanding jobs, or the rate limit on evictions was reached.
    NoKeySlot,
    /// The device cannot process a packet of this length or framing.
    Unsupported,
}

/// The reason why a device cannot be used, as a message for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);
