//! A worker's event loop.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use nix::sys::eventfd::EventFd;
use sprat_crypto::Backend;
use sprat_packet_io::{InnerIo, OuterIo};
use tokio::sync::oneshot;

use super::busy_poll::BusyPoll;
use super::inbound::InboundPath;
use super::outbound::OutboundPath;
use super::poller::{PollEvent, Poller};
use super::unreserved::SavedQueues;
use super::{Backlog, CompletionMode, SharedState, WorkerEvent, WorkerIo};

/// The state of one worker thread.
pub struct Worker<'a, I, O: OuterIo> {
    shared: &'a SharedState,
    io: &'a WorkerIo<I, O>,
    poller: Poller<'a, I, O>,
    outbound: OutboundPath<'a, I, O>,
    inbound: InboundPath<'a, I, O>,
}

/// A worker acknowledges a health check by dropping it, and exits when the channel of health checks is closed.
pub type HealthCheck = oneshot::Sender<()>;

/// Bounds how long one direction can delay the other.
const MAX_DRAIN_DURATION: Duration = Duration::from_millis(1);
/// The poll interval while packets wait for their SA to be installed.
const PENDING_SPI_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The poll interval while packets of a manual SA wait for a write to disk.
const RESERVATION_POLL_INTERVAL: Duration = Duration::from_millis(1);

impl<'a, I: InnerIo, O: OuterIo> Worker<'a, I, O> {
    /// The control plane writes to `control_fd` after it sends a health check or closes their channel.
    pub fn new(
        shared: &'a SharedState,
        io: &'a WorkerIo<I, O>,
        backend: &dyn Backend,
        completion_mode: CompletionMode,
        control_fd: &EventFd,
    ) -> io::Result<Self> {
        Ok(Self {
            shared,
            io,
            poller: Poller::new(io, control_fd)?,
            outbound: OutboundPath::new(shared, io, backend, completion_mode),
            inbound: InboundPath::new(shared, io, backend, completion_mode),
        })
    }

    /// Forwards packets until shutdown or an error. Every packet that was read is sent before this returns, because
    /// other workers may be waiting for its sequence number. Packets that wait for a reservation are taken from
    /// `saved_queues` at the start, and left there at the end.
    pub fn run(&mut self, health_checks: &Receiver<HealthCheck>, saved_queues: &SavedQueues) {
        self.inbound.swap_unreserved_packets(saved_queues);
        if let Err(error) = self.run_event_loop(health_checks) {
            self.shared.event_sender.send(WorkerEvent::Failed(error));
        }
        while self.outbound.poll_completions() | self.inbound.poll_completions() {
            std::thread::sleep(Duration::from_micros(100));
        }
        self.inbound.release_unreserved_packets(Instant::now());
        self.inbound.swap_unreserved_packets(saved_queues);
    }

    fn run_event_loop(&mut self, health_checks: &Receiver<HealthCheck>) -> io::Result<()> {
        let Self { shared, io, poller, outbound, inbound } = self;
        let mut busy_poll = BusyPoll::new(Instant::now());
        loop {
            let previous_free_count = outbound.free_batch_count() + inbound.free_batch_count();
            let has_outstanding_batch = outbound.poll_completions() | inbound.poll_completions();
            let now = Instant::now();
            if outbound.free_batch_count() + inbound.free_batch_count() > previous_free_count {
                busy_poll.record_completion(now);
            }
            poller.set_sources_registered(outbound.has_capacity(), inbound.has_capacity())?;
            let timeout = match has_outstanding_batch {
                true => {
                    let register_waker = || {
                        outbound.register_completion_waker(&poller.waker)
                            && inbound.register_completion_waker(&poller.waker)
                    };
                    Some(busy_poll.compute_poll_timeout(now, register_waker))
                }
                false => busy_poll.should_busy_poll(now).then_some(Duration::ZERO),
            };
            let timeout = timeout.or(inbound.has_unreserved_packets().then_some(RESERVATION_POLL_INTERVAL));
            let ready =
                poller.wait(timeout.or(inbound.has_pending_spi_packets().then_some(PENDING_SPI_POLL_INTERVAL)))?;
            if inbound.has_unreserved_packets() {
                inbound.release_unreserved_packets(Instant::now());
            }
            if inbound.has_pending_spi_packets() {
                inbound.retry_pending_spi_packets();
            }
            if ready.len() == 0 {
                if timeout == Some(Duration::ZERO) {
                    busy_poll.yield_core();
                }
                continue;
            }
            let (start, mut has_read, mut read_failure) = (Instant::now(), false, None);
            for event in ready {
                match event {
                    PollEvent::Control if is_shutdown_requested(health_checks) => return Ok(()),
                    PollEvent::Control | PollEvent::Completion => continue,
                    PollEvent::Socket(socket) => drain_source(&mut busy_poll, || Ok(inbound.process_batch(socket)))?,
                    PollEvent::Tun(interface) => {
                        if let Err(error) = drain_source(&mut busy_poll, || outbound.process_batch(interface)) {
                            read_failure = Some((interface, error));
                        }
                    }
                }
                has_read = true;
            }
            if has_read {
                busy_poll.record_activity(start, Instant::now());
            }
            if let Some((interface, error)) = read_failure {
                poller.deregister_interface(interface)?;
                shared.event_sender.send(WorkerEvent::TunReadFailed(io.get_tun_queue(interface).clone(), error));
            }
        }
    }
}

/// Acknowledges all queued health checks, and returns whether their channel is closed.
fn is_shutdown_requested(health_checks: &Receiver<HealthCheck>) -> bool {
    loop {
        match health_checks.try_recv() {
            Ok(health_check) => drop(health_check),
            Err(error) => return error == TryRecvError::Disconnected,
        }
    }
}

/// Processes batches from one source. A backlog of large packets is drained for up to `MAX_DRAIN_DURATION`, so that
/// their ACKs accumulate into one batch. Small packets would arrive faster than an application on this core can read
/// them, so the worker yields after each batch of them.
fn drain_source(busy_poll: &mut BusyPoll, mut process_batch: impl FnMut() -> io::Result<Backlog>) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match process_batch()? {
            Backlog::LargePackets if start.elapsed() < MAX_DRAIN_DURATION => continue,
            Backlog::SmallPackets if busy_poll.may_yield(Instant::now()) => busy_poll.yield_core(),
            _ => {}
        }
        return Ok(());
    }
}
