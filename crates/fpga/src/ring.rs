//! One thread's handle for submitting jobs to the device.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Waker;

use sprat_crypto::JobStatus;
use sprat_crypto::device::{Attachment, Fault, Request, Ring, SubmitError};

use crate::engine::Engine;
use crate::job::{Job, PacketLayout};
use crate::key::{HostKey, SlotKey};
use crate::queue_pair::QueuePair;
use crate::slot_allocation;

pub struct FpgaRing {
    engine: Arc<Engine>,
    pair: usize,
    client: usize,
    /// Keeps the device attached, because an attachment detaches when it is dropped.
    _attached: Arc<dyn Attachment>,
}

impl FpgaRing {
    pub fn new(engine: Arc<Engine>, attached: Arc<dyn Attachment>) -> Self {
        let mut pairs = engine.lock_all();
        let pair = pairs.find_max_by(|pair| Reverse(pair.client_count())).unwrap_or(0);
        let client = pairs.get(pair).map_or(0, QueuePair::add_client);
        drop(pairs);
        Self { engine, pair, client, _attached: attached }
    }

    #[inline]
    pub fn push_job(&self, key: &SlotKey, job: &Job<'_>) -> Result<(), SubmitError> {
        {
            let mut pair = self.engine.lock(self.pair);
            let pair = pair.as_mut().filter(|_| !self.engine.has_failed()).ok_or(SubmitError::Full)?;
            pair.packets_since_eviction += 1;
            if let Some(slot) = slot_allocation::find_leased_slot(pair, key) {
                return pair.push_job(self.client, slot, job);
            } else if !self.engine.capabilities.has(key.cores) {
                return Err(SubmitError::Unsupported);
            } else if pair.get_free_entry_count() == 0 {
                return Err(SubmitError::Full);
            } else if !slot_allocation::may_acquire_slot(&self.engine.slot_table, pair, key) {
                return Err(SubmitError::NoKeySlot);
            }
        }
        self.push_with_new_lease(key, job)
    }

    /// Verifies that the device was still present when the output so far was read.
    pub fn check_present(&self) -> Result<(), Fault> {
        self.with_pair(|pair| pair.check_present()).unwrap_or_else(|| self.engine.check_health())
    }

    /// Returns `None` after the device has been detached.
    #[inline]
    fn with_pair<T>(&self, callback: impl FnOnce(&mut QueuePair) -> T) -> Option<T> {
        self.engine.lock(self.pair).as_mut().map(callback)
    }

    #[cold]
    fn push_with_new_lease(&self, key: &SlotKey, job: &Job<'_>) -> Result<(), SubmitError> {
        let mut pairs = self.engine.lock_all();
        if let Err(fault) = pairs.collect_completions() {
            self.engine.fail(fault);
            return Err(SubmitError::Full);
        }
        let pushed = slot_allocation::acquire_slot(&mut pairs, self.pair, &self.engine.slot_table, key)
            .and_then(|slot| pairs.get(self.pair)?.push_job(self.client, slot, job));
        // Key jobs may have been queued without the packet, and the caller then need not ring the doorbell or poll.
        if pushed == Err(SubmitError::Full) {
            self.engine.waker.wake();
        }
        pushed
    }
}

impl Ring for FpgaRing {
    fn push(&mut self, request: Request<'_>) -> Result<(), SubmitError> {
        let key = request.key.state::<HostKey>().ok_or(SubmitError::Unsupported)?;
        let layout = PacketLayout::of(key, &request).ok_or(SubmitError::Unsupported)?;
        let descriptor = layout.build_descriptor(key, &request);
        self.push_job(&key.slot_key, &Job { ticket: request.ticket, layout, packet: request.packet, descriptor })
    }

    fn ring_doorbell(&mut self) {
        self.with_pair(QueuePair::ring_doorbell);
    }

    fn poll(&mut self) -> Result<Option<u32>, Fault> {
        self.engine.check_health()?;
        match self.with_pair(|pair| pair.poll(self.client)) {
            Some(polled) => polled.map_err(|fault| self.engine.fail(fault)),
            None => self.engine.check_health().map(|()| None),
        }
    }

    fn take(&mut self, packet: &mut [u8]) -> JobStatus {
        match self.with_pair(|pair| pair.take(self.client, packet)) {
            Some(Ok(outcome)) => outcome,
            // The next `poll` returns the fault.
            Some(Err(fault)) => {
                self.engine.fail(fault);
                JobStatus::Failed
            }
            None => JobStatus::Failed,
        }
    }

    fn wake_on_finish(&mut self, waker: &Waker) -> bool {
        // The failure is checked under the lock, so the waker is either rejected or registered before the interrupt
        // thread wakes all clients.
        let arm = |pair: &mut QueuePair| {
            !self.engine.has_failed()
                && pair.wake_on_finish(self.client, waker).map_err(|fault| self.engine.fail(fault)) == Ok(true)
        };
        self.engine.interrupts && self.with_pair(arm) == Some(true)
    }
}

impl Drop for FpgaRing {
    fn drop(&mut self) {
        self.with_pair(|pair| {
            pair.remove_client(self.client);
            if pair.has_unattended_jobs() {
                self.engine.waker.wake();
            }
        });
    }
}
