//! One thread's queue. It splits each batch between the CPU and the device, and returns it when all its jobs are done.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use sprat_crypto::device::{Attachment, Fault, Request, Ring, SubmitError};
use sprat_crypto::{Batch, Direction, JobStatus, Queue};

use crate::counters::{BatchCounters, QueueCounters};
use crate::cpu::Cpu;
use crate::device_state::Failure;
use crate::dispatch::Dispatch;
use crate::key::{HybridKey, KeyFinder};
use crate::report::Spill;
use crate::shared::SharedState;
use crate::spot_check::SpotChecker;
use crate::watchdog::Watchdog;

pub struct HybridQueue {
    shared: Arc<SharedState>,
    /// The epoch that `link` belongs to.
    epoch: u64,
    link: Option<DeviceLink>,
    /// Oldest first. A job of these batches has the status `Pending` exactly while it is outstanding on the device.
    in_flight: Vec<InFlightBatch>,
    last_serial: u16,
    cpu: Cpu,
    /// The indices of the jobs that the CPU runs next.
    cpu_jobs: Vec<usize>,
    counters: QueueCounters,
    published: Arc<Mutex<QueueCounters>>,
}

struct DeviceLink {
    attachment: Arc<dyn Attachment>,
    ring: Box<dyn Ring>,
    watchdog: Watchdog,
    checker: SpotChecker,
}

struct InFlightBatch {
    batch: Batch,
    /// The upper 16 bits of a job's ticket. The lower 16 are the job's index.
    serial: u16,
    outstanding_jobs: usize,
    done_by_device: BatchCounters,
}

const MAX_IN_FLIGHT_BATCHES: usize = 16;

impl Queue for HybridQueue {
    fn submit(&mut self, batch: Batch) -> Result<(), Batch> {
        if self.in_flight.len() == MAX_IN_FLIGHT_BATCHES {
            return Err(batch);
        }
        // Frees ring entries, and detects an attach or a detach.
        self.collect_completions();
        let mut entry = InFlightBatch {
            batch,
            serial: self.allocate_serial(),
            outstanding_jobs: 0,
            done_by_device: BatchCounters::default(),
        };
        self.dispatch_jobs(&mut entry);
        if let Some(link) = self.link.as_mut().filter(|_| entry.outstanding_jobs > 0) {
            link.ring.ring_doorbell();
        }
        self.cpu.run(&mut entry.batch, &self.cpu_jobs, &mut self.counters);
        self.in_flight.push(entry);
        Ok(())
    }

    fn poll(&mut self) -> Option<Batch> {
        if self.find_finished_batch().is_none() {
            self.collect_completions();
        }
        let mut entry = self.in_flight.remove(self.find_finished_batch()?);
        if self.shared.demand.get().is_some_and(|demand| demand.count(&mut entry.batch)) {
            self.shared.device_state.wake_supervisor();
        }
        self.counters.add_batch(self.shared.device.name(), entry.done_by_device);
        self.counters.publish(&self.published);
        Some(entry.batch)
    }

    fn wake_on_finish(&mut self, waker: &Waker) -> bool {
        let is_waiting = !self.in_flight.is_empty()
            && self.find_finished_batch().is_none()
            && self.epoch == self.shared.device_state.epoch();
        is_waiting && self.link.as_mut().is_some_and(|link| link.ring.wake_on_finish(waker))
    }
}

impl HybridQueue {
    pub fn new(shared: Arc<SharedState>) -> Self {
        let mut queue = Self {
            epoch: 0,
            link: None,
            in_flight: Vec::with_capacity(MAX_IN_FLIGHT_BATCHES),
            last_serial: 0,
            cpu: Cpu::new(&*shared.cpu),
            cpu_jobs: Vec::new(),
            counters: QueueCounters::default(),
            published: shared.counter_registry.register(),
            shared,
        };
        queue.reopen_ring();
        queue
    }

    /// Pushes the large jobs to the device, and selects the rest for the CPU.
    fn dispatch_jobs(&mut self, entry: &mut InFlightBatch) {
        let (direction, dispatch_table) = (entry.batch.direction, self.shared.dispatch_table.entries());
        let (buffer, jobs, keys) = entry.batch.parts();
        let mut keys = KeyFinder::new(keys);
        self.cpu_jobs.clear();
        for (index, job) in jobs.iter_mut().enumerate() {
            let Some(key) = keys.find(job.key_index()) else {
                job.outcome = JobStatus::Failed;
                continue;
            };
            let (packet, framing) = (&buffer[job.packet.clone()], job.framing);
            let is_large = |threshold| key.inner_len(framing, packet.len()).is_some_and(|len| len >= threshold);
            let spill = match (dispatch_table[key.suite_index].dispatch(), &mut self.link) {
                (Dispatch::Device(threshold), Some(link)) if is_large(threshold) => {
                    let ticket = u32::from(entry.serial) << 16 | index as u32;
                    let fits = index <= u16::MAX.into() && packet.len() <= SpotChecker::MAX_PACKET_LEN;
                    let request = Request { ticket, direction, key: &key.device, packet, framing };
                    match if fits { link.ring.push(request) } else { Err(SubmitError::Unsupported) } {
                        Ok(()) => {
                            job.outcome = JobStatus::Pending;
                            entry.outstanding_jobs += 1;
                            continue;
                        }
                        Err(SubmitError::Full) => Some(Spill::RingFull),
                        Err(SubmitError::NoKeySlot) => Some(Spill::NoKeySlot),
                        Err(SubmitError::Unsupported) => Some(Spill::Shape),
                    }
                }
                (Dispatch::Device(threshold), None) if is_large(threshold) => Some(Spill::NoDevice),
                (Dispatch::Unsupported, _) => Some(Spill::UnsupportedSuite),
                (Dispatch::Device(_) | Dispatch::Cpu | Dispatch::Unknown, _) => None,
            };
            if let Some(cause) = spill {
                self.counters.spill(cause, 1);
            }
            self.cpu_jobs.push(index);
        }
    }

    fn collect_completions(&mut self) {
        if self.epoch != self.shared.device_state.epoch() {
            self.reopen_ring();
        } else if let Err(failure) = self.take_completions() {
            self.shared.device_state.fail(self.epoch, self.shared.device.name(), failure);
            self.reopen_ring();
        }
    }

    fn take_completions(&mut self) -> Result<(), Failure> {
        let Some(link) = &mut self.link else { return Ok(()) };
        // An empty ring is polled too, because a failed ring rejects jobs as if it were full.
        let mut next = link.ring.poll()?;
        if next.is_none() && self.in_flight.iter().all(|entry| entry.outstanding_jobs == 0) {
            return Ok(());
        }
        let now = self.shared.clock.now();
        match next {
            Some(_) => link.watchdog.record_completion(),
            None => link.watchdog.check_progress(now, &*link.attachment)?,
        }
        while let Some(ticket) = next {
            let (serial, index) = ((ticket >> 16) as u16, usize::from(ticket as u16));
            let entry =
                self.in_flight.iter_mut().find(|entry| entry.serial == serial).ok_or_else(make_unknown_ticket_error)?;
            let direction = entry.batch.direction;
            let (buffer, jobs, keys) = entry.batch.parts();
            let job = jobs
                .get_mut(index)
                .filter(|job| job.outcome == JobStatus::Pending)
                .ok_or_else(make_unknown_ticket_error)?;
            let key: &HybridKey = keys[job.key_index()].state().expect("only hybrid keys reach the device");
            let packet = &mut buffer[job.packet.clone()];
            let outcome = if link.checker.is_due(key, direction, now) {
                let work = (direction, key, job.framing);
                self.counters.spot_checks += 1;
                link.checker.take_checked(&mut *link.ring, &mut self.cpu, work, packet).ok_or_else(|| {
                    // A device that was just detached returns no result to compare.
                    self.counters.failed_spot_checks += u64::from(self.epoch == self.shared.device_state.epoch());
                    Failure::wrong_result(key.suite, direction)
                })?
            } else {
                link.ring.take(packet)
            };
            if let (JobStatus::Done, _) | (JobStatus::AuthenticationFailed, Direction::Open) = (outcome, direction) {
                job.outcome = outcome;
                entry.done_by_device.add(packet.len());
            } else {
                self.counters.spill(Spill::Redone, 1);
                self.cpu.run(&mut entry.batch, &[index], &mut self.counters);
            }
            entry.outstanding_jobs -= 1;
            next = link.ring.poll()?;
        }
        Ok(())
    }

    /// Drops the old ring, reruns its jobs on the CPU from their unchanged input, and opens a new ring if a device is
    /// attached.
    #[cold]
    fn reopen_ring(&mut self) {
        self.link = None;
        for entry in &mut self.in_flight {
            let pending = entry.batch.jobs().iter().enumerate().filter(|(_, job)| job.outcome == JobStatus::Pending);
            self.cpu_jobs.clear();
            self.cpu_jobs.extend(pending.map(|(index, _)| index));
            self.counters.spill(Spill::Redone, self.cpu_jobs.len());
            self.cpu.run(&mut entry.batch, &self.cpu_jobs, &mut self.counters);
            entry.outstanding_jobs = 0;
        }
        let (epoch, attachment) = self.shared.device_state.current();
        self.epoch = epoch;
        self.link = attachment.map(|attachment| DeviceLink {
            ring: attachment.clone().open_ring(),
            attachment,
            watchdog: Watchdog::default(),
            checker: SpotChecker::new(self.shared.dispatch_table.entries().len()),
        });
    }

    fn find_finished_batch(&self) -> Option<usize> {
        self.in_flight.iter().position(|entry| entry.outstanding_jobs == 0)
    }

    fn allocate_serial(&mut self) -> u16 {
        loop {
            self.last_serial = self.last_serial.wrapping_add(1);
            if self.in_flight.iter().all(|entry| entry.serial != self.last_serial) {
                return self.last_serial;
            }
        }
    }
}

#[cold]
pub fn make_unknown_ticket_error() -> Fault {
    Fault("it completed a job that it did not have".into())
}
