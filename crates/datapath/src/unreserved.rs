//! Queues for authenticated packets of manual SAs whose sequence numbers are not yet reserved on disk.
//!
//! The packets are already in the replay window, so a duplicate is never queued. They wait, in order, until the control
//! plane has stored a reservation that covers them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sprat_ip::IpHeader;
use sprat_packet_io::offload::Coalescer;
use sprat_packet_io::{InnerIo, OuterIo};

use super::{DropCause, SaPair, SharedState, WorkerIo};

/// One worker's queues of packets that await a reservation, one queue per SA.
pub struct UnreservedQueues<'a, I, O> {
    shared: &'a SharedState,
    io: &'a WorkerIo<I, O>,
    queues: Vec<SaQueue>,
}

/// The queues of a worker that is not running. They pass from a stopped worker to its replacement, so that a reload
/// loses no packet that waits for the disk.
#[derive(Default)]
pub struct SavedQueues(Mutex<Vec<SaQueue>>);

struct SaQueue {
    pair: Arc<SaPair>,
    packets: VecDeque<QueuedPacket>,
    /// The inner packets, stored contiguously.
    buffer: Vec<u8>,
}

struct QueuedPacket {
    sequence: u64,
    header: IpHeader,
    deadline: Instant,
}

/// Exceeds the duration of two writes to slow flash: the one in progress, and the one that covers the packet.
pub const RESERVATION_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit on one SA's queued packets and their metadata.
pub const MAX_SA_BYTES: usize = 8 << 20;
const MAX_WORKER_BYTES: usize = 2 * MAX_SA_BYTES;

impl<'a, I: InnerIo, O: OuterIo> UnreservedQueues<'a, I, O> {
    /// Allocates nothing until a packet is queued.
    pub fn new(shared: &'a SharedState, io: &'a WorkerIo<I, O>) -> Self {
        Self { shared, io, queues: Vec::new() }
    }

    /// Exchanges this worker's queues with `saved`. A worker calls this when it starts and when it stops.
    pub fn swap_queues(&mut self, saved: &SavedQueues) {
        std::mem::swap(&mut self.queues, &mut saved.lock_queues());
    }

    /// Whether no packet is queued.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether any packet of `pair` is queued.
    pub fn has_packets_of(&self, pair: &Arc<SaPair>) -> bool {
        self.queues.iter().any(|queue| Arc::ptr_eq(&queue.pair, pair))
    }

    /// Copies the inner packet at the start of `inner`, or counts it as dropped if the queue is full.
    #[cold]
    pub fn enqueue_packet(&mut self, pair: &Arc<SaPair>, sequence: u64, header: IpHeader, inner: &[u8]) {
        let index = self.queues.iter().position(|queue| Arc::ptr_eq(&queue.pair, pair));
        let sa_bytes = index.map_or(0, |index| self.queues[index].count_bytes());
        let worker_bytes: usize = self.queues.iter().map(SaQueue::count_bytes).sum();
        if sa_bytes + header.len > MAX_SA_BYTES || worker_bytes + header.len > MAX_WORKER_BYTES {
            return self.shared.drops.increment(DropCause::Unreserved);
        }
        let queue = match index {
            Some(index) => &mut self.queues[index],
            None => self.queues.push_mut(SaQueue { pair: pair.clone(), packets: VecDeque::new(), buffer: Vec::new() }),
        };
        queue.buffer.extend_from_slice(&inner[..header.len]);
        queue.packets.push_back(QueuedPacket { sequence, header, deadline: Instant::now() + RESERVATION_TIMEOUT });
    }

    /// Delivers the packets that are now reserved, and drops those that have timed out or whose SA was removed.
    /// `coalescer` must be empty.
    #[cold]
    pub fn release_packets(&mut self, now: Instant, coalescer: &mut Coalescer) {
        let (databases, drops) = (self.shared.databases.load(), &self.shared.drops);
        for SaQueue { pair, packets, buffer } in &mut self.queues {
            if !databases.sad.get(pair.spi()).is_some_and(|current| Arc::ptr_eq(current, pair)) {
                drops.add(DropCause::Unreserved, std::mem::take(packets).len() as u64);
                continue;
            }
            let limit = pair.inbound.lock().reservation().map_or(0, |reservation| reservation.limit);
            let mut offset = 0;
            while let Some(packet) = packets.pop_front_if(|packet| packet.sequence <= limit || packet.deadline <= now) {
                if packet.sequence <= limit {
                    coalescer.push(buffer, offset, &packet.header);
                } else {
                    drops.increment(DropCause::Unreserved);
                }
                offset += packet.header.len;
            }
            let tun = self.io.get_tun_queue(pair.interface);
            drops.add(DropCause::TunWriteFailed, tun.write_batch(coalescer, buffer));
            buffer.drain(..offset);
        }
        self.queues.retain(|queue| !queue.packets.is_empty());
    }
}

impl SavedQueues {
    /// Moves the queues of `previous` here, and binds each to the current pair with its SPI, which may be on another
    /// backend. The packets of a removed SA are dropped.
    pub fn inherit_queues(&self, previous: &Self, shared: &SharedState) {
        let databases = shared.databases.load();
        for queue in std::mem::take(&mut *previous.lock_queues()) {
            match databases.sad.get(queue.pair.spi()) {
                Some(pair) => self.lock_queues().push(SaQueue { pair: pair.clone(), ..queue }),
                None => shared.drops.add(DropCause::Unreserved, queue.packets.len() as u64),
            }
        }
    }

    fn lock_queues(&self) -> MutexGuard<'_, Vec<SaQueue>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SaQueue {
    fn count_bytes(&self) -> usize {
        self.buffer.len() + self.packets.len() * size_of::<QueuedPacket>()
    }
}
