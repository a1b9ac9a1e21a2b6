//! Keeps the submission rings as full as the rules allow.

use anyhow::Result;
use sprat_fpga::layout::{Descriptor, RINGS, ring_register};

use super::registers::{WHOLE_WORD, get_ring_offset};
use super::{FinishedJob, Host};

impl Host {
    /// Queues `descriptor`, which is written to its ring as soon as an entry is free.
    pub fn enqueue(&mut self, ring: usize, descriptor: Descriptor) {
        self.rings[ring].pending.push_back((self.queued, descriptor));
        self.queued += 1;
    }

    /// Runs until every queued job has completed, and returns them in the order that they did.
    pub fn drain(&mut self) -> Result<Vec<FinishedJob>> {
        self.wait_for("a completion", |host| (host.memory.finished.len() == host.queued).then_some(()))?;
        self.queued = 0;
        Ok(std::mem::take(&mut self.memory.finished))
    }

    pub(super) fn refill_rings(&mut self) {
        let entries = self.memory.memory_layout().entries();
        for (n, ring) in self.rings.iter_mut().enumerate() {
            while ring.submitted - self.memory.completed(n) < entries
                && let Some((number, descriptor)) = ring.pending.pop_front()
            {
                self.memory.submit(n, ring.submitted, number, &descriptor);
                ring.submitted += 1;
            }
        }
        let unannounced_count = |n: &usize| self.rings[*n].submitted - self.rings[*n].doorbell_value;
        if !self.accelerator.registers.is_writing()
            && let Some(n) = (0..RINGS).max_by_key(unannounced_count).filter(|n| unannounced_count(n) > 0)
        {
            self.rings[n].doorbell_value = self.rings[n].submitted;
            let count = self.rings[n].submitted as u16;
            self.accelerator.registers.start_write(
                get_ring_offset(n, ring_register::SUBMITTED),
                count.into(),
                WHOLE_WORD,
            );
        }
    }
}
