//! Test benches: one way to run jobs on any configuration, with every result checked against RustCrypto.

mod bare_core;
mod cipher_unit;
pub mod engine;
mod esp;
mod expected;
mod hmac_unit;
mod job;
mod key_port;
mod key_slots;
mod reference;
mod watchdog;

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;
use std::rc::Rc;

use anyhow::{Context, Result};
pub use esp::{make_esp_job, make_esp_key};
pub use job::{Job, Key, Output};
pub use key_slots::KeySlotTable;
use rand::{Rng as _, RngExt};
pub use reference::get_software_hash;

use crate::description::{Configuration, Kind};
use crate::{Model, Stalls};

pub type Rng = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StimulusTiming {
    /// As fast as the contracts allow. Only images have a memory, and so a latency.
    Full { latency: u64 },
    /// With gaps and back-pressure, randomized for each call of [`Bench::process`].
    Randomized,
}

pub trait Bench {
    fn model(&self) -> &Model;

    fn key_slots(&mut self) -> &mut KeySlotTable;

    /// Erases these slots, and loads each with its key if it has one.
    fn rekey(&mut self, changes: &[(u8, Option<Rc<Key>>)]) -> Result<()>;

    /// Overwrites what the pipelines kept of erased keys, where erasing does not.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Interleaves jobs whose keys are in these slots. Returns in the cycle of the last result.
    fn process(&mut self, jobs: &[(u8, &Job)]) -> Result<Vec<Output>>;

    /// Installs the keys of as many of these jobs as there are slots for, and returns those jobs' slots.
    fn install(&mut self, jobs: &[Job]) -> Result<Vec<u8>> {
        let (slots, changes) = self.key_slots().assign_slots(jobs.iter().map(|job| &job.key));
        self.rekey(&changes).context("loading keys")?;
        Ok(slots)
    }

    fn release_all(&mut self) -> Result<()> {
        let changes = self.key_slots().clear();
        self.rekey(&changes).and_then(|()| self.flush()).context("releasing keys")
    }

    /// Returns the cycles to install the key of `job` in an empty slot, with nothing else running.
    fn measure_install_cycles(&mut self, job: &Job) -> Result<u64> {
        let (slots, changes) = self.key_slots().assign_slots([&job.key].into_iter());
        let mut measure_cycles = |changes: &[_]| -> Result<u64> {
            let first = self.model().cycles();
            self.rekey(changes).map(|()| self.model().cycles() - first)
        };
        // A unit's bench erases before every load.
        let erasing = measure_cycles(&[(slots[0], None)])?;
        Ok(measure_cycles(&changes)? - erasing)
    }

    /// Returns the cycles from the first input to the last result. The keys must be installed.
    fn measure_run_cycles(&mut self, jobs: &[Job]) -> Result<u64> {
        let first = self.model().cycles();
        self.run(jobs).map(|_| self.model().cycles() - first)
    }

    /// Installs keys as they are needed, and fails unless every output is the reference's.
    fn run(&mut self, jobs: &[Job]) -> Result<Vec<Output>> {
        let mut outputs = BTreeMap::new();
        while outputs.len() < jobs.len() {
            let (first, rest) = (outputs.len(), &jobs[outputs.len()..]);
            let mut pending: Vec<_> = (first..).zip(self.install(rest)?).collect();
            while !pending.is_empty() {
                // A keystream serves one job at a time.
                let mut streams = BTreeSet::new();
                let is_free =
                    |(number, slot): &mut (usize, u8)| !jobs[*number].consumes_keystream() || streams.insert(*slot);
                let (numbers, slots): (Vec<_>, Vec<_>) = pending.extract_if(.., is_free).unzip();
                let prepared: Vec<_> =
                    zip(&numbers, &slots).map(|(&n, &slot)| self.key_slots().prepare_job(slot, &jobs[n])).collect();
                let batch: Vec<_> = zip(slots, &prepared).collect();
                for ((number, output), (slot, job)) in zip(numbers, self.process(&batch)?).zip(batch) {
                    job.check(&output).with_context(|| format!("job {number}, in slot {slot}: {job}"))?;
                    outputs.insert(number, output);
                }
            }
        }
        Ok(outputs.into_values().collect())
    }
}

pub fn open(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Box<dyn Bench>> {
    Ok(match configuration.kind {
        Kind::Image => Box::new(engine::Host::new(configuration, stimulus_timing, seed)?),
        Kind::CipherUnit => Box::new(cipher_unit::CipherUnit::new(configuration, stimulus_timing, seed)?),
        Kind::HmacUnit => Box::new(hmac_unit::HmacUnit::new(configuration, stimulus_timing, seed)?),
        Kind::BareCore => Box::new(bare_core::BareCore::new(configuration, stimulus_timing, seed)?),
    })
}

/// Returns the extra cycles that `jobs` take under their own keys, compared with all under the first job's key.
pub fn measure_key_change_cycles(
    configuration: &Configuration,
    stimulus_timing: StimulusTiming,
    jobs: &[Job],
) -> Result<i64> {
    let single_key_jobs: Vec<Job> = jobs.iter().map(|job| Job { key: jobs[0].key.clone(), ..job.clone() }).collect();
    let measure_cycles = |timed: &[Job]| -> Result<i64> {
        let mut bench = open(configuration, stimulus_timing, 0)?;
        bench.install(jobs)?;
        Ok(bench.measure_run_cycles(timed)? as i64)
    };
    Ok(measure_cycles(jobs)? - measure_cycles(&single_key_jobs)?)
}

impl StimulusTiming {
    fn stalls(self, rng: &mut Rng) -> Stalls {
        if self == Self::Randomized && rng.random_ratio(2, 3) { Stalls::random(rng) } else { Stalls::default() }
    }
}

/// `bytes`, followed by random bytes that the RTL must ignore.
fn pad_with_random_bytes<const LEN: usize>(bytes: &[u8], rng: &mut Rng) -> [u8; LEN] {
    let mut padded = [0; LEN];
    padded[..bytes.len()].copy_from_slice(bytes);
    rng.fill_bytes(&mut padded[bytes.len()..]);
    padded
}
