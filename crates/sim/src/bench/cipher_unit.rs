//! `sprat_cipher_unit`, with a packet in each lane.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng};
use sprat_fpga::layout::{Cipher, Mode};

use super::key_port::KeyPort;
use super::watchdog::Watchdog;
use super::{Bench, Job, Key, KeySlotTable, Output, Rng, StimulusTiming, pad_with_random_bytes};
use crate::Model;
use crate::description::Configuration;
use crate::model::ports;

const RESULTS_AFTER_HOLD: usize = 6;
const PORT_BYTES: usize = 16;

/// `block_op_e` in sprat_pkg.sv.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BlockOp {
    Pass,
    Start,
    Ecb,
    Cbc,
    Ctr,
    Gcm,
    GcmAbsorb,
    GcmTag,
}

/// `key_op_e` in sprat_pkg.sv.
enum KeyOp {
    Load,
    Erase,
    Flush,
}

ports!(In, "in_", [valid_i, lane_i, cipher_i, slot_i, op_i, decrypt_i, bytes_i, block_i, user_i]);
ports!(Out, "out_", [valid_o, lane_o, block_o, ciphertext_o, user_o]);
ports!(Control, "", [key_op_i, key_cipher_i, hold_i]);

pub(super) struct CipherUnit {
    configuration: Configuration,
    model: Model,
    input: In,
    output: Out,
    control: Control,
    key_port: KeyPort,
    key_slots: KeySlotTable,
    stimulus_timing: StimulusTiming,
    rng: Rng,
}

struct Block {
    op: BlockOp,
    /// The number of valid bytes in `data`; the rest are random.
    bytes: usize,
    data: [u8; PORT_BYTES],
    user: bool,
}

struct Packet<'a> {
    number: usize,
    slot: u8,
    job: &'a Job,
    blocks: VecDeque<Block>,
    is_in_flight: bool,
}

impl CipherUnit {
    pub fn new(configuration: &Configuration, stimulus_timing: StimulusTiming, seed: u64) -> Result<Self> {
        let mut model = Model::new(&configuration.design, seed)?;
        let (input, output, control) = (In::of(&model)?, Out::of(&model)?, Control::of(&model)?);
        let key_port = KeyPort::of(&model)?;
        model.reset(&[input.valid_i, control.hold_i, key_port.start()])?;
        let (configuration, rng) = (configuration.clone(), Rng::seed_from_u64(seed));
        Ok(Self {
            configuration,
            model,
            input,
            output,
            control,
            key_port,
            key_slots: KeySlotTable::default(),
            stimulus_timing,
            rng,
        })
    }

    fn run_key_operation(&mut self, op: KeyOp, slot: u8, key: &Key) -> Result<()> {
        self.model.set(self.control.key_op_i, op as u8);
        self.model.set(self.control.key_cipher_i, key.cipher as u8);
        self.key_port.run_operation(&mut self.model, slot, &key.cipher_key, &mut self.rng)
    }

    fn split_into_blocks(&mut self, job: &Job) -> VecDeque<Block> {
        let core = self.configuration.cipher(get_cipher(job));
        let mut blocks = VecDeque::new();
        let mut add = |op, bytes: &[u8]| {
            blocks.extend(bytes.chunks(core.map_or(8, Cipher::block_bytes)).map(|chunk| Block {
                op,
                bytes: chunk.len(),
                data: pad_with_random_bytes(chunk, &mut self.rng),
                user: self.rng.random(),
            }));
        };
        match job.mode {
            Mode::None => add(BlockOp::Pass, &job.body),
            Mode::Ecb => add(BlockOp::Ecb, &job.body),
            Mode::Cbc | Mode::Ctr => {
                add(BlockOp::Start, &job.iv);
                add(if job.mode == Mode::Cbc { BlockOp::Cbc } else { BlockOp::Ctr }, &job.body);
            }
            Mode::Gcm => {
                let bit_lengths = [&job.associated, &job.body].map(|part| (8 * part.len() as u64).to_be_bytes());
                add(BlockOp::Start, &[&job.iv[..], &2u32.to_be_bytes()].concat());
                add(BlockOp::GcmAbsorb, &job.associated);
                add(BlockOp::Gcm, &job.body);
                add(BlockOp::GcmAbsorb, bit_lengths.as_flattened());
                add(BlockOp::GcmTag, &if job.decrypts() { job.tag.clone() } else { vec![0; job.tag.len()] });
            }
        }
        blocks
    }

    fn send(&mut self, lane: usize, packet: &mut Packet<'_>) {
        let (model, input, block) = (&mut self.model, self.input, &packet.blocks[0]);
        model.set(input.lane_i, lane as u8);
        model.set(input.cipher_i, get_cipher(packet.job) as u8);
        model.set(input.slot_i, packet.slot);
        model.set(input.op_i, block.op as u8);
        model.set(input.decrypt_i, packet.job.decrypts());
        model.set(input.bytes_i, block.bytes as u8);
        model.set(input.user_i, block.user);
        model.set_bytes(input.block_i, &block.data);
        packet.is_in_flight = true;
    }

    fn receive(&self, packet: &mut Packet<'_>, output: &mut Output) -> Result<()> {
        let block = packet.blocks.pop_front().expect("an in-flight packet has a block");
        packet.is_in_flight = false;
        let [mut result, mut ciphertext] = [[0; PORT_BYTES]; 2];
        self.model.get_bytes(self.output.block_o, &mut result);
        self.model.get_bytes(self.output.ciphertext_o, &mut ciphertext);
        ensure!(self.model.is_high(self.output.user_o) == block.user, "the user bit changed");
        let mut surplus = result[block.bytes..].iter().chain(&ciphertext[block.bytes..]);
        ensure!(surplus.all(|&byte| byte == 0), "a result is not zero past its {} bytes", block.bytes);

        let [sent, result, ciphertext] = [&block.data, &result, &ciphertext].map(|bytes| &bytes[..block.bytes]);
        match block.op {
            BlockOp::Start | BlockOp::GcmAbsorb => {}
            BlockOp::Pass => ensure!(result == sent && ciphertext == sent, "BlockOp::Pass changed its block"),
            BlockOp::GcmTag if packet.job.decrypts() => output.has_tag_mismatch = result.iter().any(|&byte| byte != 0),
            BlockOp::GcmTag => output.tag = result.into(),
            BlockOp::Ecb | BlockOp::Cbc | BlockOp::Ctr | BlockOp::Gcm => {
                ensure!(ciphertext == if packet.job.decrypts() { sent } else { result }, "out_ciphertext_o is wrong");
                output.body.extend(result);
            }
        }
        Ok(())
    }
}

impl Bench for CipherUnit {
    fn model(&self) -> &Model {
        &self.model
    }

    fn key_slots(&mut self) -> &mut KeySlotTable {
        &mut self.key_slots
    }

    fn rekey(&mut self, changes: &[(u8, Option<Rc<Key>>)]) -> Result<()> {
        changes.iter().try_for_each(|(slot, key)| {
            self.run_key_operation(KeyOp::Erase, *slot, &Key::NONE)?;
            key.iter().try_for_each(|key| self.run_key_operation(KeyOp::Load, *slot, key))
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.run_key_operation(KeyOp::Erase, 0, &Key::NONE)?;
        self.run_key_operation(KeyOp::Flush, 0, &Key::NONE)
    }

    fn process(&mut self, jobs: &[(u8, &Job)]) -> Result<Vec<Output>> {
        let mut outputs = vec![Output::default(); jobs.len()];
        let packet = |(number, &(slot, job))| Packet {
            number,
            slot,
            job,
            blocks: self.split_into_blocks(job),
            is_in_flight: false,
        };
        let mut pending: VecDeque<_> = jobs.iter().enumerate().map(packet).filter(|p| !p.blocks.is_empty()).collect();
        let mut unfinished = pending.len();
        let mut lanes: Vec<_> = (0..self.configuration.lanes).map(|_| pending.pop_front()).collect();
        let mut ready: VecDeque<_> = (0..lanes.len().min(unfinished)).collect();
        let (mut gaps, mut holds) =
            (self.stimulus_timing.stalls(&mut self.rng), self.stimulus_timing.stalls(&mut self.rng));
        let mut results_in_hold = 0;
        let mut watchdog = Watchdog::new(&self.model, "a block");

        while unfinished > 0 {
            watchdog.check(&self.model)?;
            let (sends, holds_now) = (!gaps.should_stall() && !ready.is_empty(), holds.should_stall());
            if sends {
                let choice = if self.stimulus_timing == StimulusTiming::Randomized {
                    self.rng.random_range(0..ready.len())
                } else {
                    0
                };
                let lane = ready.swap_remove_front(choice).expect("the choice is in range");
                self.send(lane, lanes[lane].as_mut().expect("a ready lane has a packet"));
            }
            self.model.set(self.input.valid_i, sends);
            self.model.set(self.control.hold_i, holds_now);
            self.model.settle()?;

            let has_result = self.model.is_high(self.output.valid_o);
            results_in_hold = if holds_now { results_in_hold + usize::from(has_result) } else { 0 };
            ensure!(results_in_hold <= RESULTS_AFTER_HOLD, "{results_in_hold} results followed hold_i");
            if has_result {
                let lane = self.model.get(self.output.lane_o) as usize;
                let packet = lanes.get_mut(lane).and_then(Option::as_mut).filter(|packet| packet.is_in_flight);
                let packet =
                    packet.with_context(|| format!("a result for lane {lane}, which has no block in flight"))?;
                let output = &mut outputs[packet.number];
                self.receive(packet, output).with_context(|| format!("in lane {lane}: {}", packet.job))?;
                if packet.blocks.is_empty() {
                    (lanes[lane], unfinished) = (pending.pop_front(), unfinished - 1);
                }
                ready.extend(lanes[lane].as_ref().map(|_| lane));
                watchdog.record_progress(&self.model);
            }
            self.model.rise()?;
        }
        self.model.set(self.control.hold_i, false);
        Ok(outputs)
    }
}

fn get_cipher(job: &Job) -> Cipher {
    if job.mode == Mode::None { Cipher::None } else { job.key.cipher }
}
