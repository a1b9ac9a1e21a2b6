//! The inbound path: receive from a socket, look up the SA, open, check policy, coalesce, and write to the TUN device.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::task::Waker;
use std::time::Instant;

use sprat_crypto::{Backend, Batch, Direction, Framing, Hash, Job, JobStatus, OrderedQueue};
use sprat_ip::IpHeader;
use sprat_ipsec::{DatagramKind, Flow, InboundSaGuard, RejectReason, read_sequence_number};
use sprat_packet_io::offload::Coalescer;
use sprat_packet_io::socket::BatchReceiver;
use sprat_packet_io::{InnerIo, OuterIo};

use super::completion_mode::may_accumulate;
use super::pending_spi::PendingSpiQueue;
use super::unreserved::{SavedQueues, UnreservedQueues};
use super::{Backlog, CompletionMode, DropCause, SaEvent, SaPair, SecurityDatabases, SharedState, WorkerIo};

/// One worker's inbound path.
pub struct InboundPath<'a, I, O: OuterIo> {
    shared: &'a SharedState,
    io: &'a WorkerIo<I, O>,
    queue: OrderedQueue<Vec<InboundRun>>,
    /// An unsubmitted batch that accumulates small packets while an earlier batch is outstanding.
    open_batch: Option<(Batch, Vec<InboundRun>)>,
    receiver: O::Receiver,
    coalescer: Coalescer,
    pending_spi_queue: PendingSpiQueue<'a>,
    unreserved: UnreservedQueues<'a, I, O>,
}

/// Consecutive jobs that share an SA and an outer traffic class.
struct InboundRun {
    pair: Arc<SaPair>,
    traffic_class: u8,
    count: usize,
    source: SourceAddress,
}

/// The source address of a run's last packet. It is decoded once per run instead of once per packet.
#[derive(Clone, Copy)]
enum SourceAddress {
    /// Not yet decoded from this receiver slot.
    InSlot(usize),
    /// `None` for raw ESP, which does not traverse NAT, and for a packet that was queued until its SA was installed.
    Decoded(Option<SocketAddr>),
}

const LARGE_PACKET_LEN: usize = 1024;
/// The number of receiver slots, divided evenly among the batches.
const TOTAL_SLOTS: usize = 256;

impl<'a, I: InnerIo, O: OuterIo> InboundPath<'a, I, O> {
    pub fn new(
        shared: &'a SharedState,
        io: &'a WorkerIo<I, O>,
        backend: &dyn Backend,
        completion_mode: CompletionMode,
    ) -> Self {
        let slots = TOTAL_SLOTS / completion_mode.batch_pool_size();
        let max_packets = slots * BatchReceiver::MAX_GRO_SEGMENTS;
        let create_batch = |_| {
            (
                Batch::new(Direction::Open, BatchReceiver::buffer_len(slots), max_packets),
                Vec::with_capacity(max_packets),
            )
        };
        Self {
            shared,
            io,
            queue: OrderedQueue::new(
                backend.open_queue(),
                (0..completion_mode.batch_pool_size()).map(create_batch).collect(),
            ),
            open_batch: None,
            receiver: O::create_receiver(slots),
            coalescer: Coalescer::new(io.offloads, max_packets),
            pending_spi_queue: PendingSpiQueue::new(&shared.drops),
            unreserved: UnreservedQueues::new(shared, io),
        }
    }

    /// Receives one batch from `socket` and submits it.
    pub fn process_batch(&mut self, socket: &O) -> Backlog {
        let Some((mut batch, mut runs)) = self.open_batch.take().or_else(|| self.queue.take_free()) else {
            return Backlog::None;
        };
        let start = get_used_bytes(&batch);
        // An error means that the socket is empty, or reports an earlier ICMP error.
        let (message_count, has_more) =
            socket.receive_batch(&mut self.receiver, &mut batch.buffer[start..]).unwrap_or_default();
        self.add_jobs(socket, message_count, &mut batch, &mut runs);
        let backlog = match batch.jobs().first() {
            _ if !has_more => Backlog::None,
            Some(job) if job.packet.len() >= LARGE_PACKET_LEN => Backlog::LargePackets,
            _ => Backlog::SmallPackets,
        };
        if runs.is_empty() {
            self.queue.recycle(batch, runs);
        } else if !self.queue.is_idle()
            && get_used_bytes(&batch) + BatchReceiver::buffer_len(1) <= batch.buffer.len()
            && may_accumulate(batch.jobs().iter().map(|job| &job.packet))
        {
            self.open_batch = Some((batch, runs));
        } else {
            self.queue.submit(batch, runs);
            self.poll_completions();
        }
        backlog
    }

    /// Whether any packet is queued because its SPI is unknown.
    #[inline]
    pub fn has_pending_spi_packets(&self) -> bool {
        !self.pending_spi_queue.is_empty()
    }

    /// Whether any packet waits for its sequence number to be reserved on disk.
    #[inline]
    pub fn has_unreserved_packets(&self) -> bool {
        !self.unreserved.is_empty()
    }

    /// Exchanges the waiting packets with those in `saved`.
    pub fn swap_unreserved_packets(&mut self, saved: &SavedQueues) {
        self.unreserved.swap_queues(saved);
    }

    /// Delivers the waiting packets that are now reserved, and drops those that have timed out at `now`.
    pub fn release_unreserved_packets(&mut self, now: Instant) {
        self.unreserved.release_packets(now, &mut self.coalescer);
    }

    /// Submits the queued packets whose SA has since been installed.
    #[cold]
    pub fn retry_pending_spi_packets(&mut self) {
        let Some((mut batch, mut runs)) = self.queue.take_free() else { return };
        let databases = self.shared.databases.load();
        self.pending_spi_queue.retry_packets(Instant::now(), |packet| {
            let range = get_used_bytes(&batch)..get_used_bytes(&batch) + packet.bytes.len();
            let fits = !batch.is_full() && range.end <= batch.buffer.len();
            let Some(pair) = databases.sad.get(packet.spi).filter(|_| fits) else { return false };
            match pair.inbound.lock().check_replay(&packet.bytes) {
                Ok(framing) => {
                    batch.buffer[range.clone()].copy_from_slice(&packet.bytes);
                    batch.push(&pair.inbound.sa.key, range, framing);
                    let (pair, traffic_class) = (pair.clone(), packet.traffic_class);
                    runs.push(InboundRun { pair, traffic_class, count: 1, source: SourceAddress::Decoded(None) });
                }
                Err(reject) => self.shared.drops.increment(reject),
            }
            true
        });
        if runs.is_empty() {
            self.queue.recycle(batch, runs);
        } else {
            self.queue.submit(batch, runs);
            self.poll_completions();
        }
    }

    /// Delivers the batches that the backend has completed. Returns whether any batch is still outstanding.
    pub fn poll_completions(&mut self) -> bool {
        self.deliver_completed();
        if let Some((batch, runs)) = self.open_batch.take_if(|_| self.queue.is_idle()) {
            self.queue.submit(batch, runs);
            self.deliver_completed();
        }
        !self.queue.is_idle()
    }

    /// Whether a batch is available to receive into.
    pub fn has_capacity(&self) -> bool {
        self.open_batch.is_some() || self.free_batch_count() > 0
    }

    pub fn free_batch_count(&self) -> usize {
        self.queue.free_batches()
    }

    /// Registers `waker` for the next completion. Returns false if the worker must poll instead.
    pub fn register_completion_waker(&mut self, waker: &Waker) -> bool {
        self.queue.is_idle() || self.queue.wake_on_finish(waker)
    }

    fn deliver_completed(&mut self) {
        while let Some((mut batch, mut runs)) = self.queue.take_finished() {
            let databases = self.shared.databases.load();
            let mut first_job = 0;
            for interface_runs in runs.chunk_by(|a, b| a.pair.interface == b.pair.interface) {
                for run in interface_runs {
                    self.decapsulate_run(&databases, run, &mut batch, first_job..first_job + run.count);
                    first_job += run.count;
                }
                let tun = self.io.get_tun_queue(interface_runs[0].pair.interface);
                let failed_count = tun.write_batch(&mut self.coalescer, &batch.buffer);
                self.shared.drops.add(DropCause::TunWriteFailed, failed_count);
            }
            runs.clear();
            self.queue.recycle(batch, runs);
        }
    }

    /// Classifies each received datagram, and adds a job for each ESP packet that passes the checks before decryption.
    fn add_jobs(&mut self, socket: &O, message_count: usize, batch: &mut Batch, runs: &mut Vec<InboundRun>) {
        let databases = self.shared.databases.load();
        let mut locked_sa: Option<(&Arc<SaPair>, InboundSaGuard<'_>)> = None;
        let start = get_used_bytes(batch);
        for slot in 0..message_count {
            let meta = socket.get_meta(&self.receiver, &batch.buffer[start..], slot);
            let mut process_datagram = |range: Range<usize>| {
                let range = start + range.start..start + range.end;
                let bytes = &batch.buffer[range.clone()];
                let spi = match DatagramKind::classify(bytes, socket.kind().in_udp) {
                    DatagramKind::Esp { .. } if batch.is_full() => return Err(DropCause::SocketOverflow),
                    DatagramKind::Esp { spi } => spi,
                    DatagramKind::Ike => {
                        return self.shared.event_sender.send_ike_datagram(&self.receiver, socket, &meta, bytes);
                    }
                    DatagramKind::Keepalive => return Ok(()),
                    DatagramKind::Truncated => return Err(DropCause::Truncated),
                };
                // Unlocks one SA before locking the next, so that two workers cannot deadlock.
                if locked_sa.as_ref().is_some_and(|(pair, _)| pair.spi() != spi) {
                    locked_sa = None;
                }
                let (pair, guard) = match &mut locked_sa {
                    Some(locked_sa) => locked_sa,
                    none => {
                        let Some(pair) = databases.sad.get(spi) else {
                            self.shared.event_sender.send_unknown_spi_event::<O>(&self.receiver, &meta, spi);
                            return self.pending_spi_queue.enqueue_packet(
                                Instant::now(),
                                spi,
                                meta.traffic_class,
                                bytes,
                            );
                        };
                        none.insert((pair, pair.inbound.lock()))
                    }
                };
                let framing = match guard.check_replay(bytes) {
                    Ok(framing) => framing,
                    Err(reject) => {
                        detect_truncated_tag(pair, bytes.len());
                        record_initial_replay(self.shared, pair, guard, reject, bytes);
                        return Err(reject.into());
                    }
                };
                batch.push(&pair.inbound.sa.key, range, framing);
                let (traffic_class, source) = (meta.traffic_class, SourceAddress::InSlot(slot));
                match runs.last_mut() {
                    Some(run) if Arc::ptr_eq(&run.pair, pair) && run.traffic_class == traffic_class => {
                        (run.count, run.source) = (run.count + 1, source)
                    }
                    _ => runs.push(InboundRun { pair: pair.clone(), traffic_class, count: 1, source }),
                }
                Ok(())
            };
            for range in meta.datagrams() {
                if let Err(cause) = process_datagram(range) {
                    self.shared.drops.increment(cause);
                }
            }
        }
        for run in runs.iter_mut().rev() {
            let SourceAddress::InSlot(slot) = run.source else { break };
            run.source =
                SourceAddress::Decoded(O::get_source_address(&self.receiver, slot).filter(|_| socket.kind().in_udp));
        }
    }

    /// Adds to the coalescer each packet of `run` that passes all checks after decryption.
    fn decapsulate_run(
        &mut self,
        databases: &SecurityDatabases,
        run: &InboundRun,
        batch: &mut Batch,
        jobs: Range<usize>,
    ) {
        let (pair, sa) = (&*run.pair, &run.pair.inbound.sa);
        let mut guard = pair.inbound.lock();
        // Packets of a manual SA are queued behind any that await a reservation, which preserves their order.
        let delivery_limit = guard
            .reservation()
            .map(|reservation| if self.unreserved.has_packets_of(&run.pair) { 0 } else { reservation.limit });
        let mut permitted_flow = None;
        let mut check_packet = |job: &Job, packet: &mut [u8]| -> Result<IpHeader, DropCause> {
            match job.outcome {
                JobStatus::Done => guard.update_replay_window(packet, job.framing)?,
                JobStatus::AuthenticationFailed => {
                    detect_truncated_tag(pair, packet.len());
                    return Err(DropCause::AuthFailed);
                }
                JobStatus::Pending | JobStatus::Failed => return Err(DropCause::BackendFailed),
            }
            let mut header = sa.layout.read_inner(packet)?;
            let inner = &mut packet[sa.layout.inner_start()..];
            let flow = Flow::inbound(inner, &header);
            if permitted_flow != Some(flow) && !databases.check_inbound_policy(pair, &flow) {
                *pair.last_rejected.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some((header.source, header.destination));
                return Err(DropCause::SelectorMismatch);
            }
            permitted_flow = Some(flow);
            sprat_ip::ecn::decapsulate(inner, &mut header, run.traffic_class).map_err(|_| DropCause::Congestion)?;
            sprat_ip::clamp_mss(inner, &header, pair.mtu());
            Ok(header)
        };
        let packets_before = sa.packets();
        let (last_job, mut last_dropped) = (jobs.end - 1, None);
        for index in jobs {
            let job = batch.jobs()[index].clone();
            match check_packet(&job, &mut batch.buffer[job.packet.clone()]) {
                Ok(header) => {
                    let inner_start = job.packet.start + sa.layout.inner_start();
                    if let Some(limit) = delivery_limit
                        && let sequence = read_sequence_number(batch.packet(&job), job.framing)
                        && sequence > limit
                    {
                        self.unreserved.enqueue_packet(&run.pair, sequence, header, &batch.buffer[inner_start..]);
                    } else {
                        self.coalescer.push(&batch.buffer, inner_start, &header);
                    }
                }
                Err(cause) => {
                    last_dropped = Some(index);
                    self.shared.drops.increment(cause);
                }
            }
        }
        // RFC 7296 section 2.23: only the newest authenticated packet may update the peer's address.
        if let SourceAddress::Decoded(Some(source)) = run.source
            && source != pair.destination.load().remote
            && last_dropped != Some(last_job)
            && guard.is_newest(&batch.buffer[batch.jobs()[last_job].packet.clone()], batch.jobs()[last_job].framing)
        {
            *pair.new_peer_address.lock().unwrap_or_else(PoisonError::into_inner) = Some(source);
            pair.set_event_flag(SaEvent::PeerAddressChanged, &self.shared.event_sender);
        }
        if sa.packets() > packets_before {
            pair.set_event_flag(SaEvent::Traffic, &self.shared.event_sender);
        }
        if guard.is_reservation_due() {
            pair.set_event_flag(SaEvent::ReservationDue, &self.shared.event_sender);
        }
        if guard.is_soft_expired() {
            pair.set_event_flag(SaEvent::SoftExpire, &self.shared.event_sender);
        }
    }
}

fn get_used_bytes(batch: &Batch) -> usize {
    batch.jobs().last().map_or(0, |job| job.packet.end)
}

/// Records that a rejected packet's length `len` would be valid with a 12-byte HMAC-SHA-256 tag instead of a 16-byte
/// one.
#[cold]
fn detect_truncated_tag(pair: &SaPair, len: usize) {
    let suite = pair.inbound.sa.suite;
    let is_full_sha256 = suite.integrity().is_some_and(|mac| (mac.hash, mac.tag_len) == (Hash::Sha256, 16));
    if is_full_sha256 && Framing::esp(None).body_len(suite, len + 4).is_some() {
        pair.has_truncated_tags.store(true, Relaxed);
    }
}

/// After a crash, the peer's new packets are rejected until they pass the stored reservation. This records that for the
/// status output.
#[cold]
fn record_initial_replay(
    shared: &SharedState,
    pair: &SaPair,
    guard: &InboundSaGuard<'_>,
    reject: RejectReason,
    packet: &[u8],
) {
    let is_replay = matches!(reject, RejectReason::Replayed | RejectReason::TooOld);
    if is_replay && guard.reservation().is_some() && pair.inbound.sa.packets() == 0 {
        pair.initial_replay_sequence.store(read_sequence_number(packet, Framing::esp(None)), Relaxed);
        pair.set_event_flag(SaEvent::Traffic, &shared.event_sender);
    }
}
