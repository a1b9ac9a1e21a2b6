//! The channel from the workers to the control plane. The memory that queued events use is bounded.

use std::any::Any;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use sprat_packet_io::OuterIo;
use sprat_packet_io::socket::RecvMeta;
use tokio::sync::mpsc;

use super::DropCause;
use super::quota::{QueueQuota, QuotaPermit};

/// A message from a worker to the control plane.
pub enum WorkerEvent {
    /// An event on an SA pair. At most one of each kind is queued per pair.
    Sa {
        /// The inbound SPI of the pair.
        spi: u32,
        /// The kind of event.
        event: SaEvent,
    },
    /// An IKE datagram was received.
    Ike(IkeDatagram),
    /// An ESP packet with an unknown SPI was received.
    UnknownSpi(UnknownSpiEvent),
    /// A worker deregistered a TUN queue after a read error, for example because the interface was deleted. The pointer
    /// identifies the queue.
    TunReadFailed(Arc<dyn Any + Send + Sync>, io::Error),
    /// A worker has exited with this error.
    Failed(io::Error),
}

/// An event on an SA pair. It is reported once, and not again until the control plane clears its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaEvent {
    /// The pair has processed packets.
    Traffic,
    /// The soft limit on bytes or sequence numbers is exceeded.
    SoftExpire,
    /// The kernel rejected a GSO send. While the flag is set, the pair sends datagrams individually.
    GsoRejected,
    /// The authenticated packet with the highest sequence number came from an address other than the pair's
    /// destination.
    PeerAddressChanged,
    /// An authenticated packet has passed the renewal threshold of the inbound reservation.
    ReservationDue,
}

/// A received IKE datagram. It counts against the queue quota until it is dropped.
pub struct IkeDatagram {
    /// The destination address.
    pub local: SocketAddr,
    /// The source address.
    pub remote: SocketAddr,
    /// The UDP payload, including any non-ESP marker.
    pub bytes: Vec<u8>,
    _permit: QuotaPermit,
}

/// Describes an ESP packet for which no SA is installed, for example after a restart.
pub struct UnknownSpiEvent {
    /// The SPI in the packet.
    pub spi: u32,
    /// The source address.
    pub sender: SocketAddr,
    /// The destination address, or `None` for raw ESP.
    pub local: Option<IpAddr>,
    _permit: QuotaPermit,
}

/// The receiving side. It has two queues, so that a flood of IKE_SA_INIT requests neither displaces nor delays the
/// events of established tunnels.
pub struct WorkerEventReceiver {
    /// All events other than those in `unauthenticated_queue`.
    pub established_queue: mpsc::UnboundedReceiver<WorkerEvent>,
    /// IKE messages that belong to no IKE SA yet, and unknown-SPI events.
    pub unauthenticated_queue: mpsc::UnboundedReceiver<WorkerEvent>,
}

/// The sending side, shared by all workers.
pub struct WorkerEventSender {
    established_queue: EventQueue,
    unauthenticated_queue: EventQueue,
    is_initial_message: fn(u16, &[u8]) -> bool,
    started: Instant,
    /// Indexed by SPI modulo the slot count: the earliest time of the next unknown-SPI event, in milliseconds after
    /// `started`.
    next_unknown_spi_millis: [AtomicU64; UNKNOWN_SPI_SLOTS],
}

struct EventQueue {
    sender: mpsc::UnboundedSender<WorkerEvent>,
    quota: QueueQuota,
}

const MAX_QUEUED_BYTES: usize = 2 << 20;
const EVENT_OVERHEAD_BYTES: usize = 2 * size_of::<WorkerEvent>();
const UNKNOWN_SPI_SLOTS: usize = 256;
const UNKNOWN_SPI_INTERVAL_MILLIS: u64 = 200;

impl WorkerEventSender {
    /// Creates the channel. `is_initial_message` takes the local port and an IKE datagram, and returns whether the
    /// datagram belongs to no IKE SA yet.
    pub fn new(is_initial_message: fn(u16, &[u8]) -> bool) -> (Self, WorkerEventReceiver) {
        let ((established_sender, established_queue), (unauthenticated_sender, unauthenticated_queue)) =
            (EventQueue::new(), EventQueue::new());
        let event_sender = Self {
            established_queue: established_sender,
            unauthenticated_queue: unauthenticated_sender,
            is_initial_message,
            started: Instant::now(),
            next_unknown_spi_millis: [const { AtomicU64::new(0) }; UNKNOWN_SPI_SLOTS],
        };
        (event_sender, WorkerEventReceiver { established_queue, unauthenticated_queue })
    }

    /// Queues `event` without charging a quota, so the caller must bound the number of such events.
    pub fn send(&self, event: WorkerEvent) {
        self.established_queue.send(event);
    }

    /// Queues a copy of the IKE datagram `bytes`. Fails if the quota of the queue or of the source address is
    /// exhausted.
    #[cold]
    pub fn send_ike_datagram<O: OuterIo>(
        &self,
        receiver: &O::Receiver,
        socket: &O,
        meta: &RecvMeta,
        bytes: &[u8],
    ) -> Result<(), DropCause> {
        let local_ip = O::get_local_address(receiver, meta).ok_or(DropCause::IkeMalformed)?;
        let local = SocketAddr::new(local_ip, socket.port());
        let remote = O::get_source_address(receiver, meta.slot).ok_or(DropCause::IkeMalformed)?;
        let queue = if (self.is_initial_message)(local.port(), bytes) {
            &self.unauthenticated_queue
        } else {
            &self.established_queue
        };
        let permit =
            queue.quota.try_acquire(remote.ip(), bytes.len() + EVENT_OVERHEAD_BYTES).ok_or(DropCause::IkeBusy)?;
        queue.send(WorkerEvent::Ike(IkeDatagram { local, remote, bytes: bytes.to_vec(), _permit: permit }));
        Ok(())
    }

    /// Queues an [`UnknownSpiEvent`], at most once per 200 ms for each SPI slot and within the queue's quota.
    #[cold]
    pub fn send_unknown_spi_event<O: OuterIo>(&self, receiver: &O::Receiver, meta: &RecvMeta, spi: u32) {
        let next_unknown_spi_millis = &self.next_unknown_spi_millis[spi as usize % UNKNOWN_SPI_SLOTS];
        let now = self.started.elapsed().as_millis() as u64;
        if now >= next_unknown_spi_millis.load(Relaxed)
            && let Some(sender) = O::get_source_address(receiver, meta.slot)
            && let Some(permit) = self.unauthenticated_queue.quota.try_acquire(sender.ip(), EVENT_OVERHEAD_BYTES)
        {
            next_unknown_spi_millis.store(now + UNKNOWN_SPI_INTERVAL_MILLIS, Relaxed);
            self.unauthenticated_queue.send(WorkerEvent::UnknownSpi(UnknownSpiEvent {
                spi,
                sender,
                local: O::get_local_address(receiver, meta),
                _permit: permit,
            }));
        }
    }
}

impl EventQueue {
    fn new() -> (Self, mpsc::UnboundedReceiver<WorkerEvent>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, quota: QueueQuota::new(MAX_QUEUED_BYTES) }, receiver)
    }

    fn send(&self, event: WorkerEvent) {
        // The receiver is closed while the daemon shuts down.
        let _ = self.sender.send(event);
    }
}
