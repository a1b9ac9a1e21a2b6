//! The second half of the outbound path: encapsulate, assign sequence numbers, seal, and send in sequence order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use rand::rngs::ThreadRng;
use sprat_crypto::{Backend, Batch, Direction, JobStatus, OrderedQueue};
use sprat_ip::IpHeader;
use sprat_ipsec::EspLayout;
use sprat_packet_io::tun::MAX_READ;
use sprat_packet_io::{InnerIo, OuterIo};

use super::completion_mode::may_accumulate;
use super::{CompletionMode, DropCause, SaEvent, SaPair, SharedState, WorkerIo};

/// Collects outbound packets into batches, submits them to the backend, and sends the results.
pub struct Sealer<'a, I, O: OuterIo> {
    shared: &'a SharedState,
    io: &'a WorkerIo<I, O>,
    completion_mode: CompletionMode,
    queue: OrderedQueue<VecDeque<OutboundRun>>,
    open_batch: Option<(Batch, VecDeque<OutboundRun>)>,
    /// The contiguous byte ranges of the packets in `open_batch`. They become jobs when their sequence numbers are
    /// assigned.
    packet_ranges: Vec<Range<usize>>,
    /// A completed batch that waits for another worker's earlier sequence numbers, with its unsent runs and the index
    /// of their first job.
    deferred_batch: Option<(Batch, VecDeque<OutboundRun>, usize)>,
    sealed_ranges: Vec<Range<usize>>,
    sender: O::Sender,
    rng: ThreadRng,
}

/// Consecutive packets that share an SA and an outer header.
struct OutboundRun {
    pair: Arc<SaPair>,
    traffic_class: u8,
    count: usize,
    /// Assigned at submission. Remains `None` if the SA has reached a hard limit.
    sequences: Option<Range<u64>>,
}

const MAX_PACKETS: usize = 256;
/// A batch of this size is submitted even if more input is queued. A maximum-size GSO packet slightly exceeds one GSO
/// send once encapsulated, so three in one batch need four sends instead of six.
const FLUSH_THRESHOLD_BYTES: usize = 160 << 10;
const BUFFER_LEN: usize = FLUSH_THRESHOLD_BYTES + MAX_READ + 64 * EspLayout::MAX_OVERHEAD;

impl<'a, I: InnerIo, O: OuterIo> Sealer<'a, I, O> {
    pub fn new(
        shared: &'a SharedState,
        io: &'a WorkerIo<I, O>,
        backend: &dyn Backend,
        completion_mode: CompletionMode,
    ) -> Self {
        let create_batch =
            |_| (Batch::new(Direction::Seal, BUFFER_LEN, MAX_PACKETS), VecDeque::with_capacity(MAX_PACKETS));
        Self {
            shared,
            io,
            completion_mode,
            queue: OrderedQueue::new(
                backend.open_queue(),
                (0..completion_mode.batch_pool_size()).map(create_batch).collect(),
            ),
            open_batch: None,
            packet_ranges: Vec::with_capacity(MAX_PACKETS),
            deferred_batch: None,
            sealed_ranges: Vec::with_capacity(MAX_PACKETS),
            sender: Default::default(),
            rng: rand::rng(),
        }
    }

    /// Encapsulates an inner packet of `len` bytes, which `write` writes directly into the batch buffer.
    #[inline]
    pub fn add_packet(&mut self, pair: &Arc<SaPair>, header: &IpHeader, len: usize, write: impl FnOnce(&mut [u8])) {
        let layout = pair.outbound.sa.layout;
        let packet_len = layout.packet_len(len);
        if self.open_batch.is_none()
            || self.packet_ranges.len() == MAX_PACKETS
            || self.used_bytes() + packet_len > BUFFER_LEN
        {
            self.start_batch();
        }
        let range = self.used_bytes()..self.used_bytes() + packet_len;
        let (batch, runs) = self.open_batch.as_mut().expect("a batch was just started");
        let packet = &mut batch.buffer[range.clone()];
        write(&mut packet[layout.inner_start()..][..len]);
        layout.write_trailer(packet, len, header.is_ipv4());
        self.packet_ranges.push(range);
        // RFC 4301 and RFC 6040 both require the outer header to copy the inner traffic class.
        let traffic_class = header.traffic_class;
        match runs.back_mut() {
            Some(run) if Arc::ptr_eq(&run.pair, pair) && run.traffic_class == traffic_class => run.count += 1,
            _ => runs.push_back(OutboundRun { pair: pair.clone(), traffic_class, count: 1, sequences: None }),
        }
    }

    /// Whether the open batch has reached `FLUSH_THRESHOLD_BYTES`.
    pub fn is_flush_due(&self) -> bool {
        self.used_bytes() >= FLUSH_THRESHOLD_BYTES
    }

    /// Submits the open batch, unless it may accumulate more small packets behind an outstanding batch.
    pub fn submit_or_accumulate(&mut self) {
        if !(self.has_outstanding_batch() && may_accumulate(self.packet_ranges.iter())) {
            self.submit();
        }
    }

    fn submit(&mut self) {
        let Some((mut batch, mut runs)) = self.open_batch.take() else { return };
        let mut packet_ranges = &self.packet_ranges[..];
        for run in &mut runs {
            let ranges = packet_ranges.split_off(..run.count).expect("runs count the framed packets");
            let (outbound, bytes) = (&run.pair.outbound, ranges[run.count - 1].end - ranges[0].start);
            run.sequences = outbound.reserve_sequence_numbers(run.count as u64, bytes as u64);
            match run.sequences.clone() {
                Some(sequences) => {
                    for (range, sequence) in ranges.iter().zip(sequences) {
                        let framing = outbound.write_header(&mut batch.buffer[range.clone()], sequence, &mut self.rng);
                        batch.push(&outbound.sa.key, range.clone(), framing);
                    }
                }
                None => self.shared.drops.add(DropCause::SaExhausted, run.count as u64),
            }
            run.pair.set_event_flag(SaEvent::Traffic, &self.shared.event_sender);
            if outbound.is_soft_expired() {
                run.pair.set_event_flag(SaEvent::SoftExpire, &self.shared.event_sender);
            }
        }
        self.packet_ranges.clear();
        self.queue.submit(batch, runs);
        self.send_completed();
    }

    /// Sends the batches that the backend has completed. Returns whether any batch is still outstanding.
    pub fn poll_completions(&mut self) -> bool {
        self.send_completed();
        if !self.has_outstanding_batch() {
            self.submit();
        }
        self.has_outstanding_batch()
    }

    /// Whether a GSO packet can be added without waiting. It may overflow into a second batch.
    #[inline]
    pub fn has_capacity(&self) -> bool {
        self.free_batch_count() + usize::from(self.open_batch.is_some()) >= 2
    }

    #[inline]
    pub fn free_batch_count(&self) -> usize {
        self.queue.free_batches()
    }

    /// Registers `waker` for the next completion. Returns false if the worker must poll instead.
    pub fn register_completion_waker(&mut self, waker: &Waker) -> bool {
        self.deferred_batch.is_none() && (self.queue.is_idle() || self.queue.wake_on_finish(waker))
    }

    fn has_outstanding_batch(&self) -> bool {
        !self.queue.is_idle() || self.deferred_batch.is_some()
    }

    fn send_completed(&mut self) {
        while let Some((batch, mut runs, mut first_job)) =
            self.deferred_batch.take().or_else(|| self.queue.take_finished().map(|(batch, runs)| (batch, runs, 0)))
        {
            while let Some(run) = runs.pop_front() {
                let Some(sequences) = run.sequences.clone() else { continue };
                // Another worker's earlier sequence numbers may be outstanding in the device, so this worker does not
                // block on them.
                if self.completion_mode == CompletionMode::Asynchronous && !run.pair.is_next_to_send(&sequences) {
                    runs.push_front(run);
                    self.deferred_batch = Some((batch, runs, first_job));
                    return;
                }
                // The packet of a failed job may still be plaintext, and must not be sent.
                let done = batch.jobs()[first_job..][..run.count].iter().filter(|job| job.outcome == JobStatus::Done);
                first_job += run.count;
                self.sealed_ranges.clear();
                self.sealed_ranges.extend(done.map(|job| job.packet.clone()));
                self.shared.drops.add(DropCause::BackendFailed, (run.count - self.sealed_ranges.len()) as u64);
                run.pair.send_in_sequence_order(sequences, || self.send_run(&run, &batch.buffer));
            }
            self.queue.recycle(batch, runs);
        }
    }

    fn send_run(&mut self, run: &OutboundRun, buffer: &[u8]) {
        let destination = run.pair.destination.load();
        let Some(socket) = self.io.find_socket(&destination) else {
            return self.shared.drops.add(DropCause::SendFailed, self.sealed_ranges.len() as u64);
        };
        let use_gso = !run.pair.is_event_flag_set(SaEvent::GsoRejected);
        let result = socket.send_batch(
            &mut self.sender,
            (&destination, run.traffic_class),
            buffer,
            &self.sealed_ranges,
            use_gso,
        );
        self.shared.drops.add(DropCause::SendFailed, result.failed_count);
        if result.gso_error.is_some() {
            run.pair.set_event_flag(SaEvent::GsoRejected, &self.shared.event_sender);
        }
    }

    fn start_batch(&mut self) {
        self.submit();
        // Only a GSO packet with hundreds of very small segments needs more batches than `has_capacity` checks for.
        while self.free_batch_count() == 0 {
            std::thread::sleep(Duration::from_micros(200));
            self.send_completed();
        }
        self.open_batch = self.queue.take_free();
    }

    #[inline]
    fn used_bytes(&self) -> usize {
        self.packet_ranges.last().map_or(0, |last| last.end)
    }
}
