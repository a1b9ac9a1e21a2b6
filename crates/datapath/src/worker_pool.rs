//! Starts and stops the workers. A new pool is prepared while the old one runs, so that replacing it interrupts traffic
//! only briefly.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nix::sys::eventfd::{EfdFlags, EventFd};
use sprat_crypto::Backend;
use sprat_packet_io::{InnerIo, OuterIo};
use tokio::sync::oneshot;

use super::unreserved::SavedQueues;
use super::worker::{HealthCheck, Worker};
use super::{CompletionMode, SharedState, WorkerIo};

/// The worker threads. Dropping the pool stops and joins them.
pub struct WorkerPool {
    control_fd: Arc<EventFd>,
    health_check_senders: Vec<Sender<HealthCheck>>,
    /// Each worker sends the result of its initialization here, and drops its sender once it holds no more packets.
    status_receiver: Receiver<io::Result<()>>,
    threads: Vec<JoinHandle<()>>,
    /// One for each worker.
    saved_queues: Vec<Arc<SavedQueues>>,
}

impl WorkerPool {
    /// Spawns one worker per element of `io`, and waits until all are initialized. They process no packets until
    /// [`start`](Self::start).
    pub fn prepare(
        shared: &Arc<SharedState>,
        io: Vec<WorkerIo>,
        backend: &Arc<dyn Backend>,
        completion_mode: CompletionMode,
    ) -> io::Result<Self> {
        Self::spawn_workers(shared, io, backend, completion_mode)
    }

    /// The generic form of [`prepare`](Self::prepare). It is not public, so that the packet path is instantiated in this
    /// crate, where its private functions can be inlined.
    pub(crate) fn spawn_workers<I: InnerIo, O: OuterIo>(
        shared: &Arc<SharedState>,
        io: Vec<WorkerIo<I, O>>,
        backend: &Arc<dyn Backend>,
        completion_mode: CompletionMode,
    ) -> io::Result<Self> {
        crate::heap::set_mmap_threshold();
        let control_fd = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let (status_sender, status_receiver) = channel();
        let mut workers = Self {
            control_fd,
            health_check_senders: Vec::new(),
            status_receiver,
            threads: Vec::new(),
            saved_queues: Vec::new(),
        };
        let status_senders = std::iter::repeat_n(status_sender, io.len());
        for (index, (io, status_sender)) in io.into_iter().zip(status_senders).enumerate() {
            let (shared, backend, control_fd) = (shared.clone(), backend.clone(), workers.control_fd.clone());
            let (health_check_sender, health_checks) = channel();
            let saved_queues = workers.saved_queues.push_mut(Arc::default()).clone();
            let run_worker = move || match Worker::new(&shared, &io, &*backend, completion_mode, &control_fd) {
                Ok(mut worker) => {
                    if status_sender.send(Ok(())).is_ok() && health_checks.recv().is_ok() {
                        worker.run(&health_checks, &saved_queues);
                    }
                    // Dropped before the worker, so that `stop` does not wait for its buffers to be freed.
                    drop(status_sender);
                }
                Err(error) => drop(status_sender.send(Err(error))),
            };
            workers.health_check_senders.push(health_check_sender);
            workers.threads.push(std::thread::Builder::new().name(format!("sprat-worker{index}")).spawn(run_worker)?);
        }
        for status in workers.status_receiver.iter().take(workers.worker_count()) {
            status?;
        }
        Ok(workers)
    }

    /// Takes over the packets that the stopped pool `previous` held for a reservation. Call this after publishing the SAD
    /// for this pool, and before [`start`](Self::start). Both pools must have the same number of workers.
    pub fn inherit_queued_packets(&self, previous: &Self, shared: &SharedState) {
        for (saved_queues, previous_queues) in self.saved_queues.iter().zip(&previous.saved_queues) {
            saved_queues.inherit_queues(previous_queues, shared);
        }
    }

    /// Starts packet processing, by sending the first health check.
    pub fn start(&self) {
        drop(self.check_health());
    }

    /// Sends a health check to every worker. The future completes once each has acknowledged it from its event loop.
    pub fn check_health(&self) -> impl Future + use<> {
        let mut acknowledgements = Vec::with_capacity(self.health_check_senders.len());
        for sender in &self.health_check_senders {
            let (health_check, acknowledgement) = oneshot::channel();
            // If the worker has exited, the failed send drops the health check, which acknowledges it.
            let _ = sender.send(health_check);
            acknowledgements.push(acknowledgement);
        }
        self.wake_workers();
        async move {
            for acknowledgement in acknowledgements {
                let _ = acknowledgement.await;
            }
        }
    }

    /// Stops the workers, and returns once every packet that they had read has been sent or delivered, except
    /// those that wait for a reservation.
    pub fn stop(&mut self) {
        self.health_check_senders.clear();
        self.wake_workers();
        while self.status_receiver.recv().is_ok() {}
    }

    /// Returns the number of workers.
    pub fn worker_count(&self) -> usize {
        self.threads.len()
    }

    fn wake_workers(&self) {
        self.control_fd.write(1).expect("an eventfd write fails only if its counter overflows");
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
