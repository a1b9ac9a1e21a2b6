//! `sprat_hmac_unit`, with a message in each lane.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng};
use sprat_fpga::layout::Hash;

use super::watchdog::Watchdog;
use super::{Bench, Job, Key, KeySlotTable, Output, Rng, StimulusTiming, pad_with_random_bytes};
use crate::Model;
use crate::description::Configuration;
use crate::model::ports;

const RING_BYTES: usize = 128;
const BLOCK_BYTES: usize = 64;
const WORD_BYTES: usize = 8;
const HALF_BYTES: usize = 4;
/// How far past a block a lane may write before that block is done.
const BYTES_AHEAD: usize = 8;

/// `mac_op_e` in sprat_pkg.sv.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MacOp {
    Block,
    Finish,
    LoadKey,
    Erase,
    Flush,
}

ports!(Write, "write_", [halves_i, lane_i, word_i, data_i]);
ports!(Command, "command_", [valid_i, op_i, lane_i, hash_i, slot_i, length_i]);
ports!(Digest, "digest_", [valid_o, lane_o, index_o, word_o]);
ports!(Done, "done_", [valid_o, lane_o]);

pub(super) struct HmacUnit {
    configuration: Configuration,
    model: Model,
    write: Write,
    command: Command,
    digest: Digest,
    done: Done,
    key_slots: KeySlotTable,
    stimulus_timing: StimulusTiming,
    rng: Rng,
}

struct Message<'a> {
    number: usize,
    slot: u8,
    job: &'a Job,
    bytes: Vec<u8>,
    written: usize,
    /// Bytes in blocks that are done.
    hashed: usize,
    in_flight: Option<MacOp>,
    digest: [Option<u32>; 8],
}

impl Message<'_> {
    fn may_write(&self) -> bool {
        self.written < self.bytes.len().min(self.hashed + BLOCK_BYTES + BYTES_AHEAD)
    }

    fn get_due_command(&self) -> Option<MacOp> {
        match self.in_flight {
            None if self.written >= self.hashed + BLOCK_BYTES => Some(MacOp::Block),
            None if self.written == self.bytes.len() => Some(MacOp::Finish),
            _ => None,
        }
    }
}

impl HmacUnit {
    pub fn new(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Self> {
        let mut model = Model::new(&configuration.design, seed)?;
        let (write, command) = (Write::of(&model)?, Command::of(&model)?);
        let (digest, done) = (Digest::of(&model)?, Done::of(&model)?);
        model.reset(&[write.halves_i, command.valid_i])?;
        let (configuration, rng) = (configuration.clone(), Rng::seed_from_u64(seed));
        Ok(Self {
            configuration,
            model,
            write,
            command,
            digest,
            done,
            key_slots: KeySlotTable::default(),
            stimulus_timing,
            rng,
        })
    }

    /// Writes the word that holds byte `from`, or only a half of it. Returns how many bytes are then written.
    fn write(&mut self, lane: usize, bytes: &[u8], from: usize) -> usize {
        let (start, byte_offset) = (from - from % WORD_BYTES, from % WORD_BYTES);
        let stops_halfway =
            byte_offset == 0 && self.stimulus_timing == StimulusTiming::Randomized && self.rng.random_ratio(1, 8);
        let end = bytes.len().min(start + if stops_halfway { HALF_BYTES } else { WORD_BYTES });
        let mut word = pad_with_random_bytes::<WORD_BYTES>(&bytes[start..end], &mut self.rng);
        self.rng.fill(&mut word[..byte_offset]);
        self.model.set(self.write.halves_i, u8::from(byte_offset == 0) << 1 | u8::from(end > start + HALF_BYTES));
        self.model.set(self.write.lane_i, lane as u8);
        self.model.set(self.write.word_i, (from % RING_BYTES / WORD_BYTES) as u8);
        self.model.set_bytes(self.write.data_i, &word);
        end
    }

    fn command(&mut self, op: MacOp, lane: usize, hash: Hash, slot: u8, length: usize) {
        self.model.set(self.command.valid_i, true);
        self.model.set(self.command.op_i, op as u8);
        self.model.set(self.command.lane_i, lane as u8);
        self.model.set(self.command.hash_i, hash as u8);
        self.model.set(self.command.slot_i, slot);
        self.model.set(self.command.length_i, length as u16);
    }

    fn end_cycle(&mut self) -> Result<()> {
        self.model.rise()?;
        self.model.set(self.write.halves_i, 0u8);
        self.model.set(self.command.valid_i, false);
        Ok(())
    }

    fn run_key_operation(&mut self, op: MacOp, slot: u8, key: &Key) -> Result<()> {
        let lane = self.rng.random_range(0..self.configuration.lanes);
        let bytes = if op == MacOp::LoadKey { &key.record().mac_key[..] } else { &[] };
        let mut written = 0;
        while written < bytes.len() {
            written = self.write(lane, bytes, written);
            self.model.settle()?;
            self.end_cycle()?;
        }
        self.model.set(self.write.data_i, 0u8);
        self.command(op, lane, key.hash, slot, written);
        let (watchdog, mut done_lane) = (Watchdog::new(&self.model, "a key operation"), None);
        while done_lane.is_none() {
            watchdog.check(&self.model)?;
            self.model.settle()?;
            ensure!(!self.model.is_high(self.digest.valid_o), "{op:?} gave a digest");
            done_lane = self.model.is_high(self.done.valid_o).then(|| self.model.get(self.done.lane_o) as usize);
            self.end_cycle()?;
        }
        ensure!(done_lane == Some(lane), "{op:?} in lane {lane} was done in {done_lane:?}");
        Ok(())
    }

    fn take_digest_word(&self, lanes: &mut [Option<Message<'_>>]) -> Result<()> {
        let (lane, index) = (self.model.get(self.digest.lane_o) as usize, self.model.get(self.digest.index_o));
        let message = lanes.get_mut(lane).and_then(Option::as_mut).filter(|m| m.in_flight == Some(MacOp::Finish));
        let message = message.with_context(|| format!("a digest for lane {lane}, which is not finishing"))?;
        let earlier = message.digest[index as usize].replace(self.model.get(self.digest.word_o) as u32);
        ensure!(earlier.is_none(), "digest word {index} of lane {lane} came twice");
        Ok(())
    }

    fn output(&self, message: &Message<'_>) -> Result<Output> {
        let words =
            self.configuration.hash(message.job.key.hash).context("the configuration lacks the hash")?.digest_bytes / 4;
        let digest: Option<Vec<_>> = message.digest[..words].iter().map(|word| word.map(u32::to_be_bytes)).collect();
        Ok(message.job.output(Vec::new(), digest.context("done came before the whole digest")?.as_flattened()))
    }
}

impl Bench for HmacUnit {
    fn model(&self) -> &Model {
        &self.model
    }

    fn key_slots(&mut self) -> &mut KeySlotTable {
        &mut self.key_slots
    }

    fn rekey(&mut self, changes: &[(u8, Option<Rc<Key>>)]) -> Result<()> {
        changes.iter().try_for_each(|(slot, key)| {
            self.run_key_operation(MacOp::Erase, *slot, &Key::NONE)?;
            key.iter().try_for_each(|key| self.run_key_operation(MacOp::LoadKey, *slot, key))
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.run_key_operation(MacOp::Erase, 0, &Key::NONE)?;
        self.run_key_operation(MacOp::Flush, 0, &Key::NONE)
    }

    fn process(&mut self, jobs: &[(u8, &Job)]) -> Result<Vec<Output>> {
        let mut outputs = vec![Output::default(); jobs.len()];
        let mut pending = jobs.iter().enumerate().map(|(number, &(slot, job))| {
            let bytes = job.mac_input(&job.body);
            Message { number, slot, job, bytes, written: 0, hashed: 0, in_flight: None, digest: [None; 8] }
        });
        let mut lanes: Vec<_> = (0..self.configuration.lanes).map(|_| pending.next()).collect();
        let mut queues = PortQueues::default();
        (0..lanes.len()).for_each(|lane| queues.enqueue_if_ready(lane, &lanes[lane]));
        let (mut write_gaps, mut command_gaps) =
            (self.stimulus_timing.stalls(&mut self.rng), self.stimulus_timing.stalls(&mut self.rng));
        let (mut unfinished, mut watchdog) = (jobs.len(), Watchdog::new(&self.model, "done_valid_o"));

        while unfinished > 0 {
            watchdog.check(&self.model)?;
            if !write_gaps.should_stall() && !queues.to_write.is_empty() {
                let choice = if self.stimulus_timing == StimulusTiming::Randomized {
                    self.rng.random_range(0..queues.to_write.len())
                } else {
                    0
                };
                let lane = queues.to_write[choice];
                let message = lanes[lane].as_mut().expect("a lane in the queue has a message");
                message.written = self.write(lane, &message.bytes, message.written);
                if !message.may_write() {
                    queues.to_write.swap_remove_front(choice);
                }
                queues.enqueue_if_ready(lane, &lanes[lane]);
            }
            if let Some(lane) = (!command_gaps.should_stall()).then(|| queues.to_command.pop_front()).flatten() {
                let message = lanes[lane].as_mut().expect("a lane in the queue has a message");
                let op = *message.in_flight.insert(message.get_due_command().expect("a command stays due"));
                self.command(op, lane, message.job.key.hash, message.slot, message.written);
            }
            self.model.settle()?;

            if self.model.is_high(self.digest.valid_o) {
                self.take_digest_word(&mut lanes)?;
            }
            if self.model.is_high(self.done.valid_o) {
                let lane = self.model.get(self.done.lane_o) as usize;
                let message =
                    lanes.get_mut(lane).and_then(Option::as_mut).filter(|message| message.in_flight.is_some());
                let message = message.with_context(|| format!("done for lane {lane}, which has no command"))?;
                if message.in_flight.take() == Some(MacOp::Block) {
                    message.hashed += BLOCK_BYTES;
                } else {
                    outputs[message.number] = self.output(message)?;
                    (lanes[lane], unfinished) = (pending.next(), unfinished - 1);
                }
                queues.enqueue_if_ready(lane, &lanes[lane]);
                watchdog.record_progress(&self.model);
            }
            self.end_cycle()?;
        }
        Ok(outputs)
    }
}

/// Lanes that wait for the write port, and for the command port.
#[derive(Default)]
struct PortQueues {
    to_write: VecDeque<usize>,
    to_command: VecDeque<usize>,
}

impl PortQueues {
    fn enqueue_if_ready(&mut self, lane: usize, message: &Option<Message<'_>>) {
        let Some(message) = message else { return };
        if message.may_write() && !self.to_write.contains(&lane) {
            self.to_write.push_back(lane);
        }
        if message.get_due_command().is_some() && !self.to_command.contains(&lane) {
            self.to_command.push_back(lane);
        }
    }
}
