//! A queue for ESP packets that arrive shortly before their SA is installed.
//!
//! A peer may send on a new SA as soon as it has sent its IKE_AUTH response, or earlier, while the control plane has
//! not yet processed that response. A packet with an unknown SPI is therefore queued for `QUEUE_TIMEOUT` before it is
//! dropped.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::drops::{DropCause, DropCounters};

/// One worker's bounded queue of packets with an unknown SPI.
pub struct PendingSpiQueue<'a> {
    drops: &'a DropCounters,
    /// Oldest first.
    packets: VecDeque<PendingPacket>,
    byte_count: usize,
}

/// A queued ESP packet.
pub struct PendingPacket {
    pub spi: u32,
    pub traffic_class: u8,
    pub bytes: Box<[u8]>,
    deadline: Instant,
}

const QUEUE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_PACKETS: usize = 128;
const MAX_BYTES: usize = 256 << 10;

impl<'a> PendingSpiQueue<'a> {
    pub fn new(drops: &'a DropCounters) -> Self {
        Self { drops, packets: VecDeque::new(), byte_count: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    /// Copies `bytes` to the queue. Fails if the queue is full.
    #[cold]
    pub fn enqueue_packet(&mut self, now: Instant, spi: u32, traffic_class: u8, bytes: &[u8]) -> Result<(), DropCause> {
        if self.packets.len() == MAX_PACKETS || self.byte_count + bytes.len() > MAX_BYTES {
            return Err(DropCause::UnknownSpi);
        }
        self.byte_count += bytes.len();
        self.packets.push_back(PendingPacket {
            spi,
            traffic_class,
            bytes: bytes.into(),
            deadline: now + QUEUE_TIMEOUT,
        });
        Ok(())
    }

    /// Calls `try_process` on each packet, oldest first. A packet for which it returns false remains queued until its
    /// deadline.
    pub fn retry_packets(&mut self, now: Instant, mut try_process: impl FnMut(&PendingPacket) -> bool) {
        self.packets.retain(|packet| {
            let is_processed = try_process(packet);
            let is_retained = !is_processed && now < packet.deadline;
            if !is_retained {
                self.byte_count -= packet.bytes.len();
                self.drops.add(DropCause::UnknownSpi, u64::from(!is_processed));
            }
            is_retained
        });
    }
}

impl Drop for PendingSpiQueue<'_> {
    fn drop(&mut self) {
        self.drops.add(DropCause::UnknownSpi, self.packets.len() as u64);
    }
}
