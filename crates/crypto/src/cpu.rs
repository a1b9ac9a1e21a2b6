//! The code common to backends that process one packet at a time, in place.

use crate::backend::Queue;
use crate::batch::{Batch, Direction, JobStatus};
use crate::key::Key;
use crate::layout::Framing;

/// Keys that protect one packet at a time, in place. The caller has written the header and the IV.
pub trait PacketKey: Send + Sync {
    /// Encrypts the body and writes the tag.
    #[must_use]
    fn seal(&self, packet: &mut [u8], framing: Framing) -> JobStatus;

    /// Verifies the tag in constant time, and decrypts the body.
    #[must_use]
    fn open(&self, packet: &mut [u8], framing: Framing) -> JobStatus;
}

/// A queue that processes each batch during `submit`.
#[derive(Default)]
pub struct CpuQueue {
    finished: Option<Batch>,
}

impl CpuQueue {
    /// Wraps keys for use in this kind of queue.
    pub fn key(backend: &'static str, key: impl PacketKey + 'static) -> Key {
        Key::new(backend, Box::new(key) as Box<dyn PacketKey>)
    }

    /// Processes one job, which fails unless its key came from [`key`](Self::key).
    #[inline]
    pub fn run(key: &Key, direction: Direction, packet: &mut [u8], framing: Framing) -> JobStatus {
        match (key.state::<Box<dyn PacketKey>>(), direction) {
            (Some(key), Direction::Seal) => key.seal(packet, framing),
            (Some(key), Direction::Open) => key.open(packet, framing),
            (None, _) => JobStatus::Failed,
        }
    }
}

impl Queue for CpuQueue {
    fn submit(&mut self, mut batch: Batch) -> Result<(), Batch> {
        if self.finished.is_some() {
            return Err(batch);
        }
        let direction = batch.direction;
        batch.run(|key, packet, framing| Self::run(key, direction, packet, framing));
        self.finished = Some(batch);
        Ok(())
    }

    fn poll(&mut self) -> Option<Batch> {
        self.finished.take()
    }
}
