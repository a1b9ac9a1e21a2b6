//! A host for an image. It has only what a driver has: the registers, packet memory and the interrupt.

mod audit;
mod memory_layout;
mod registers;
mod ring_state;
mod rings;
mod staging;

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
pub use audit::{AuditedMemory, FinishedJob};
pub use memory_layout::MemoryLayout;
use rand::{RngExt, SeedableRng};
pub use registers::get_ring_offset;
use sprat_fpga::layout::{Descriptor, RINGS, SLOTS, Status};
pub use staging::{get_tag_offset, release};

use self::ring_state::Ring;
use super::watchdog::Watchdog;
use super::{Bench, Job, Key, KeySlotTable, Output, Rng, StimulusTiming};
use crate::axi::{Timing, WriteOrder};
use crate::description::Configuration;
use crate::{Accelerator, Model};

pub struct Host {
    pub accelerator: Accelerator,
    pub memory: AuditedMemory,
    rings: [Ring; RINGS],
    /// Jobs queued since the last drain.
    queued: usize,
    next_buffer: usize,
    key_slots: KeySlotTable,
    is_installed: [bool; SLOTS],
    stimulus_timing: StimulusTiming,
    rng: Rng,
}

impl Host {
    /// Returns a host whose engine is running.
    pub fn new(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Self> {
        let mut host = Self::stopped(configuration, stimulus_timing, seed)?;
        let ring_order = if stimulus_timing == StimulusTiming::Randomized { host.rng.random_range(5..=8) } else { 8 };
        host.start(MemoryLayout { ring_order, ..host.memory.memory_layout() })?;
        Ok(host)
    }

    pub fn stopped(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Self> {
        let mut rng = Rng::seed_from_u64(seed);
        let mut host = Self {
            accelerator: Accelerator::new(&configuration.design, seed)?,
            memory: AuditedMemory::new(MemoryLayout::random(&mut rng), &mut rng),
            rings: Default::default(),
            queued: 0,
            next_buffer: 0,
            key_slots: KeySlotTable::default(),
            is_installed: [false; SLOTS],
            stimulus_timing,
            rng,
        };
        host.stop()?;
        Ok(host)
    }

    /// One clock cycle, in which the host refills its rings and rings a doorbell if it can.
    pub fn step(&mut self) -> Result<()> {
        self.refill_rings();
        self.accelerator.step(&mut self.memory)?;
        self.memory.check_violation().with_context(|| format!("in cycle {}", self.model().cycles()))
    }

    pub fn wait(&mut self, cycles: usize) -> Result<()> {
        (0..cycles).try_for_each(|_| self.step())
    }

    pub fn wait_for<T>(&mut self, awaited: &'static str, mut poll: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        let (mut watchdog, mut writes) = (Watchdog::new(self.model(), awaited), self.memory.writes());
        loop {
            if let Some(value) = poll(self) {
                return Ok(value);
            }
            // The audit bounds the number of writes, so they count as progress.
            if std::mem::replace(&mut writes, self.memory.writes()) != writes {
                watchdog.record_progress(self.model());
            }
            watchdog.check(self.model())?;
            self.step()?;
        }
    }

    /// Runs descriptors on these rings, and returns their statuses in the same order.
    pub fn execute(&mut self, requests: impl IntoIterator<Item = (usize, Descriptor)>) -> Result<Vec<Status>> {
        self.randomize_timing();
        requests.into_iter().for_each(|(ring, descriptor)| self.enqueue(ring, descriptor));
        let mut finished = self.drain()?;
        finished.sort_by_key(|job| job.number);
        Ok(finished.iter().map(|job| job.status).collect())
    }

    pub fn execute_one(&mut self, descriptor: Descriptor) -> Result<Status> {
        let ring = self.rng.random_range(0..RINGS);
        Ok(self.execute([(ring, descriptor)])?[0])
    }

    pub fn randomize_timing(&mut self) {
        let (stimulus_timing, rng) = (self.stimulus_timing, &mut self.rng);
        self.accelerator.bus.timing = match stimulus_timing {
            StimulusTiming::Full { latency } => Timing::fixed(latency),
            StimulusTiming::Randomized => {
                self.accelerator.registers.stall_at_random(rng);
                Timing {
                    latency: 1..=1 << rng.random_range(0..=7),
                    write_order: WriteOrder::ALL[rng.random_range(0..WriteOrder::ALL.len())],
                    stalls: std::array::from_fn(|_| stimulus_timing.stalls(rng)),
                }
            }
        };
    }
}

impl Bench for Host {
    fn model(&self) -> &Model {
        self.accelerator.model()
    }

    fn key_slots(&mut self) -> &mut KeySlotTable {
        &mut self.key_slots
    }

    fn rekey(&mut self, changes: &[(u8, Option<Rc<Key>>)]) -> Result<()> {
        let (ring, mut descriptors) = (self.rng.random_range(0..RINGS), Vec::new());
        for (slot, key) in changes {
            if std::mem::replace(&mut self.is_installed[usize::from(*slot)], key.is_some()) {
                descriptors.push(release(*slot));
            }
            descriptors.extend(key.iter().map(|key| self.stage_key(*slot, key)));
        }
        let statuses = self.execute(descriptors.into_iter().map(|descriptor| (ring, descriptor)))?;
        ensure!(statuses.iter().all(|&status| status == Status::Success), "key jobs gave {statuses:?}");
        Ok(())
    }

    fn process(&mut self, jobs: &[(u8, &Job)]) -> Result<Vec<Output>> {
        let descriptors: Vec<_> = jobs.iter().map(|&(slot, job)| self.stage(slot, job)).collect();
        let ring = |n| {
            if self.stimulus_timing == StimulusTiming::Randomized { self.rng.random_range(0..RINGS) } else { n % RINGS }
        };
        let rings: Vec<_> = (0..jobs.len()).map(ring).collect();
        let statuses = self.execute(rings.into_iter().zip(descriptors.iter().cloned()))?;
        let results = descriptors.iter().zip(statuses).zip(jobs);
        results
            .map(|((descriptor, status), (_, job))| self.output(job, descriptor, status).context(job.to_string()))
            .collect()
    }
}
