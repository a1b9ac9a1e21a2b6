//! A cipher core alone, in ECB. Each block takes a lane of its own.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result};
use rand::SeedableRng;

use super::key_port::KeyPort;
use super::watchdog::Watchdog;
use super::{Bench, Job, Key, KeySlotTable, Output, Rng, StimulusTiming};
use crate::Model;
use crate::description::Configuration;
use crate::model::ports;

ports!(In, "in_", [valid_i, ready_o, lane_i, slot_i, decrypt_i, block_i]);
ports!(Out, "out_", [valid_o, lane_o, block_o]);

pub(super) struct BareCore {
    model: Model,
    input: In,
    output: Out,
    key_port: KeyPort,
    block_bytes: usize,
    key_slots: KeySlotTable,
    stimulus_timing: StimulusTiming,
    rng: Rng,
}

impl BareCore {
    pub fn new(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Self> {
        let mut model = Model::new(&configuration.design, seed)?;
        let (input, output, key_port) = (In::of(&model)?, Out::of(&model)?, KeyPort::of(&model)?);
        model.reset(&[input.valid_i, key_port.start()])?;
        let (block_bytes, rng) = (configuration.ciphers[0].block_bytes(), Rng::seed_from_u64(seed));
        Ok(Self {
            model,
            input,
            output,
            key_port,
            block_bytes,
            key_slots: KeySlotTable::default(),
            stimulus_timing,
            rng,
        })
    }
}

impl Bench for BareCore {
    fn model(&self) -> &Model {
        &self.model
    }

    fn key_slots(&mut self) -> &mut KeySlotTable {
        &mut self.key_slots
    }

    fn rekey(&mut self, changes: &[(u8, Option<Rc<Key>>)]) -> Result<()> {
        let erase = self.model.port("key_erase_i")?;
        for (slot, key) in changes {
            self.model.set(erase, true);
            self.key_port.run_operation(&mut self.model, *slot, &[], &mut self.rng)?;
            if let Some(key) = key {
                self.model.set(erase, false);
                self.key_port.run_operation(&mut self.model, *slot, &key.cipher_key, &mut self.rng)?;
            }
        }
        Ok(())
    }

    fn process(&mut self, jobs: &[(u8, &Job)]) -> Result<Vec<Output>> {
        let Self { ref mut model, input, output, block_bytes, .. } = *self;
        let mut bodies: Vec<_> = jobs.iter().map(|(_, job)| job.body.clone()).collect();
        // Each entry is a job index and an offset in its body. Jobs are interleaved, so the key changes with every
        // block.
        let mut pending: VecDeque<_> = (0..jobs.len()).filter(|&n| !bodies[n].is_empty()).map(|n| (n, 0)).collect();
        let mut in_flight = [None; 1 << u8::BITS];
        let mut free_lanes: VecDeque<u8> = (0..=u8::MAX).collect();
        let (mut gaps, mut watchdog) = (self.stimulus_timing.stalls(&mut self.rng), Watchdog::new(model, "a block"));

        while !pending.is_empty() || free_lanes.len() < in_flight.len() {
            watchdog.check(model)?;
            let candidate = pending.front().copied().zip(free_lanes.front().copied());
            if let Some(((number, offset), lane)) = candidate {
                let (slot, job) = jobs[number];
                model.set(input.lane_i, lane);
                model.set(input.slot_i, slot);
                model.set(input.decrypt_i, job.decrypts());
                model.set_bytes(input.block_i, &job.body[offset..][..block_bytes]);
            }
            let candidate = candidate.filter(|_| !gaps.should_stall());
            model.set(input.valid_i, candidate.is_some());
            model.settle()?;
            if let Some(((number, offset), lane)) = candidate.filter(|_| model.is_high(input.ready_o)) {
                in_flight[usize::from(lane)] = pending.pop_front();
                free_lanes.pop_front();
                pending.extend(Some((number, offset + block_bytes)).filter(|next| next.1 < bodies[number].len()));
            }
            if model.is_high(output.valid_o) {
                let lane = model.get(output.lane_o);
                let (number, offset) = in_flight[lane as usize].take().context("a result for a lane with no block")?;
                model.get_bytes(output.block_o, &mut bodies[number][offset..][..block_bytes]);
                free_lanes.push_back(lane as u8);
                watchdog.record_progress(model);
            }
            model.rise()?;
        }
        Ok(bodies.into_iter().map(|body| Output { body, ..Output::default() }).collect())
    }
}
