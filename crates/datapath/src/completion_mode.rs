//! The differences in the data path between synchronous and asynchronous crypto backends.

use std::ops::Range;

/// When a backend completes a submitted batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionMode {
    /// The batch is complete when submission returns, so only one is in use at a time.
    Synchronous,
    /// The batch may complete seconds after submission, so the worker must not block on it.
    Asynchronous,
}

/// An ESP packet shorter than this contains little more than a TCP ACK or an ICMP echo.
const SMALL_PACKET_LEN: usize = 256;
const MAX_ACCUMULATED_PACKETS: usize = 128;

impl CompletionMode {
    /// Returns the size of a worker's batch pool for each direction.
    pub fn batch_pool_size(self) -> usize {
        match self {
            Self::Synchronous => 4,
            Self::Asynchronous => 8,
        }
    }
}

/// Whether a batch of `packets` may stay open while an earlier batch is outstanding. Small packets cannot be delivered
/// before that batch anyway, so accumulating them adds no latency. Submitting each in its own batch would exhaust the
/// pool and keep large packets from the device.
pub fn may_accumulate<'a>(mut packets: impl ExactSizeIterator<Item = &'a Range<usize>>) -> bool {
    packets.len() < MAX_ACCUMULATED_PACKETS && packets.all(|packet| packet.len() < SMALL_PACKET_LEN)
}
