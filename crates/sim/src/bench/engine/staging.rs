//! Converts jobs to descriptors and buffers. Fields that the engine must ignore are random.

use anyhow::{Result, ensure};
use rand::RngExt;
use sprat_fpga::layout::{Descriptor, KeyRecord, Mode, Opcode, Status};

use super::Host;
use crate::axi::WORD_BYTES;
use crate::bench::{Job, Key, Output, StimulusTiming, pad_with_random_bytes};

const PAGE_BYTES: usize = 4096;

pub fn release(slot: u8) -> Descriptor {
    Descriptor { opcode: Opcode::ReleaseKey as u8, slot, ..Descriptor::default() }
}

/// The offset of the tag from the start of a body of `body_bytes` bytes.
pub fn get_tag_offset(body_bytes: usize) -> usize {
    body_bytes.next_multiple_of(WORD_BYTES)
}

impl Host {
    /// Writes a job's input to packet memory, and allocates its output buffer.
    pub fn stage(&mut self, slot: u8, job: &Job) -> Descriptor {
        let tag_start = get_tag_offset(job.body.len());
        let source = self.allocate(tag_start + job.tag.len());
        self.memory.bytes()[source..][..job.body.len()].copy_from_slice(&job.body);
        let is_in_place = self.stimulus_timing == StimulusTiming::Randomized && self.rng.random_ratio(1, 8);
        Descriptor {
            opcode: if job.decrypts() { Opcode::Open } else { Opcode::Seal } as u8,
            mode: job.mode as u8,
            extended: job.sequence_high.is_some().into(),
            slot,
            length: job.body.len() as u16,
            associated_length: job.associated.len() as u8,
            tag_length: job.tag.len() as u8,
            source: source as u32,
            destination: if is_in_place { source } else { self.allocate(tag_start + job.tag.len()) } as u32,
            iv: pad_with_random_bytes(&job.iv, &mut self.rng),
            associated: pad_with_random_bytes(&job.associated, &mut self.rng),
            sequence_high: job.sequence_high.unwrap_or(self.rng.random()),
            ..self.make_random_descriptor()
        }
    }

    pub fn stage_key(&mut self, slot: u8, key: &Key) -> Descriptor {
        let record = KeyRecord { cipher_key: pad_with_random_bytes(&key.cipher_key, &mut self.rng), ..key.record() };
        let source = self.allocate(KeyRecord::LEN);
        self.memory.bytes()[source..][..KeyRecord::LEN].copy_from_slice(&record.to_bytes());
        Descriptor {
            opcode: Opcode::InstallKey as u8,
            slot,
            cipher: key.cipher as u8,
            hash: key.hash as u8,
            key_length: key.cipher_key.len() as u8,
            source: source as u32,
            ..self.make_random_descriptor()
        }
    }

    /// Fails if the job was rejected. For `open` it compares the computed tag with the job's, as the driver does.
    pub fn output(&mut self, job: &Job, descriptor: &Descriptor, status: Status) -> Result<Output> {
        ensure!(status == Status::Success, "the status is {status:?}");
        let (buffer, length) = (&self.memory.bytes()[descriptor.destination as usize..], descriptor.length.into());
        let body = if descriptor.mode == Mode::None as u8 { Vec::new() } else { buffer[..length].into() };
        Ok(job.output(body, &buffer[get_tag_offset(length)..]))
    }

    /// Allocates circularly from packet memory, which is far larger than any batch. With randomized timing, buffers
    /// often straddle a page boundary.
    fn allocate(&mut self, bytes: usize) -> usize {
        let memory_layout = self.memory.memory_layout();
        if self.next_buffer + bytes + 2 * PAGE_BYTES > memory_layout.size {
            self.next_buffer = memory_layout.buffers();
        }
        let start = match self.stimulus_timing {
            StimulusTiming::Full { .. } => self.next_buffer.next_multiple_of(64),
            StimulusTiming::Randomized if self.rng.random_ratio(1, 4) => {
                let bytes_before_boundary = WORD_BYTES * self.rng.random_range(0..=bytes.min(256).div_ceil(WORD_BYTES));
                (self.next_buffer + bytes_before_boundary).next_multiple_of(PAGE_BYTES) - bytes_before_boundary
            }
            StimulusTiming::Randomized => self.next_buffer + WORD_BYTES * self.rng.random_range(0..3),
        };
        self.next_buffer = (start + bytes).next_multiple_of(WORD_BYTES);
        start
    }

    fn make_random_descriptor(&mut self) -> Descriptor {
        Descriptor::from_bytes(&self.rng.random())
    }
}
