//! A model of the device's side of the rings, as `docs/fpga/registers.md` specifies them. Its cipher inverts the packet body.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::{Ordering, fence};

use sprat_crypto::JobStatus;
use sprat_fpga::layout::{Completion, Descriptor, Opcode, RING_REGISTER_STRIDE, RING_REGISTERS, RINGS, State, Status};
use sprat_fpga::layout::{register, ring_register};
use sprat_fpga::testing::Board;

/// The value of every byte of a valid tag, both in the host's `open` jobs and in the device's output.
pub const TAG: u8 = 0x7a;

pub struct Device<'a> {
    /// Only its registers and memory are used.
    board: MutexGuard<'a, Board>,
    entry_count: usize,
    fetched: [u16; RINGS],
    completed: [u16; RINGS],
    jobs: Vec<Job>,
    /// The status of each completed packet, by ticket.
    pub outcomes: HashMap<u32, JobStatus>,
}

struct Job {
    ring: usize,
    index: u16,
    descriptor: Descriptor,
}

#[derive(PartialEq)]
pub enum CompletionValidity {
    Valid,
    /// `slot_in_use` for a key installation, which is valid only if two rings race.
    ValidIfRacing,
    Invalid,
}

impl<'a> Device<'a> {
    pub fn new(mut board: MutexGuard<'a, Board>) -> Self {
        board.stalled = true;
        let entry_count = 1 << board.register(register::RING_ORDER);
        Self {
            board,
            entry_count,
            fetched: [0; RINGS],
            completed: [0; RINGS],
            jobs: Vec::new(),
            outcomes: HashMap::new(),
        }
    }

    pub fn stop(&self) {
        self.board.set_register(register::STATE, State::Stopped as u32);
    }

    /// Completes up to `count` jobs, advancing the index by `stride` for each.
    pub fn complete_jobs(&mut self, count: usize, stride: usize, fails_authentication: bool) {
        self.fetch_descriptors();
        for iteration in 0..count.min(self.jobs.len()) {
            let job = self.jobs.remove(iteration * stride % self.jobs.len());
            let has_invalid_tag = fails_authentication && job.has_opcode(Opcode::Open);
            self.complete_job(&job, has_invalid_tag);
        }
    }

    /// Returns a job's ring, and its completion XORed with `mask`. If no job is pending, uses the next index of ring 0.
    pub fn corrupt_completion(&mut self, job: usize, mask: [u8; Completion::LEN]) -> (usize, Completion) {
        self.fetch_descriptors();
        let job = self.jobs.get(job % self.jobs.len().max(1));
        let (ring, index) = job.map_or((0, self.fetched[0]), |job| (job.ring, job.index));
        let bytes = self.build_completion(ring, index, Status::Success).to_bytes();
        (ring, Completion::from_bytes(&std::array::from_fn(|offset| bytes[offset] ^ mask[offset])))
    }

    pub fn write_completion(&mut self, ring: usize, completion: &Completion) -> CompletionValidity {
        self.fetch_descriptors();
        let job_index = self.find_job_index(ring, completion.index);
        let job = job_index.filter(|_| completion.reserved == 0 && completion.phase == self.get_phase(ring));
        let validity = match (job.map(|position| &self.jobs[position]), Status::ALL.get(usize::from(completion.status)))
        {
            (Some(_), Some(Status::Success)) => CompletionValidity::Valid,
            (Some(job), Some(Status::SlotInUse)) if job.has_opcode(Opcode::InstallKey) => {
                CompletionValidity::ValidIfRacing
            }
            _ => CompletionValidity::Invalid,
        };
        match job_index.map(|position| self.jobs.remove(position)) {
            Some(job) if validity == CompletionValidity::Valid => self.complete_job(&job, false),
            _ => self.post_completion(ring, completion),
        }
        validity
    }

    pub fn has_job(&mut self, ring: usize, index: u16) -> bool {
        self.fetch_descriptors();
        self.find_job_index(ring, index).is_some()
    }

    fn find_job_index(&self, ring: usize, index: u16) -> Option<usize> {
        self.jobs.iter().position(|job| (job.ring, job.index) == (ring, index))
    }

    /// Overwrites each descriptor after reading it, to detect a driver that reads one back.
    fn fetch_descriptors(&mut self) {
        let buffers_start = RINGS * self.entry_count * (Descriptor::LEN + Completion::LEN);
        for ring in 0..RINGS {
            let submitted = self.board.register(get_ring_register_offset(ring, ring_register::SUBMITTED)) as u16;
            fence(Ordering::Acquire);
            while self.fetched[ring] != submitted {
                let (index, mut bytes) = (self.fetched[ring], [0; Descriptor::LEN]);
                let offset = self.get_entry_index(ring, index) * Descriptor::LEN;
                self.board.memory().read(offset, &mut bytes);
                self.board.memory().write(offset, &[0xff; Descriptor::LEN]);
                let job = Job { ring, index, descriptor: Descriptor::from_bytes(&bytes) };
                assert_eq!(job.descriptor.to_ring_entry(index), bytes, "the checksum of job {index} is wrong");
                for buffer in job.list_buffers() {
                    let mut others = self.jobs.iter().flat_map(Job::list_buffers);
                    assert!(
                        buffer.start >= buffers_start
                            && others.all(|other| other.end <= buffer.start || buffer.end <= other.start)
                    );
                }
                self.jobs.push(job);
                self.fetched[ring] = index.wrapping_add(1);
            }
        }
    }

    fn complete_job(&mut self, job: &Job, has_invalid_tag: bool) {
        if job.is_packet() {
            let Descriptor { source, destination, length, tag_length, .. } = job.descriptor;
            let mut body = vec![0; length.into()];
            self.board.memory().read(source as usize, &mut body);
            let ticket = u32::from_le_bytes(*body.first_chunk().unwrap());
            for byte in &mut body {
                *byte = !*byte;
            }
            body.resize(body.len() + usize::from(tag_length), TAG ^ u8::from(has_invalid_tag));
            self.board.memory().write(destination as usize, &body);
            let outcome = if has_invalid_tag { JobStatus::AuthenticationFailed } else { JobStatus::Done };
            assert_eq!(self.outcomes.insert(ticket, outcome), None, "packet {ticket} was submitted twice");
        }
        self.post_completion(job.ring, &self.build_completion(job.ring, job.index, Status::Success));
    }

    fn build_completion(&self, ring: usize, index: u16, status: Status) -> Completion {
        Completion { index, status: status as u8, phase: self.get_phase(ring), reserved: 0 }
    }

    fn get_phase(&self, ring: usize) -> u8 {
        (usize::from(self.completed[ring]) / self.entry_count + 1) as u8 % 2
    }

    fn post_completion(&mut self, ring: usize, completion: &Completion) {
        let offset = RINGS * self.entry_count * Descriptor::LEN
            + self.get_entry_index(ring, self.completed[ring]) * Completion::LEN;
        fence(Ordering::Release);
        self.board.memory().write(offset, &completion.to_bytes());
        fence(Ordering::Release);
        self.completed[ring] = self.completed[ring].wrapping_add(1);
        self.board.set_register(get_ring_register_offset(ring, ring_register::COMPLETED), self.completed[ring].into());
    }

    fn get_entry_index(&self, ring: usize, count: u16) -> usize {
        ring * self.entry_count + usize::from(count) % self.entry_count
    }
}

impl Job {
    fn has_opcode(&self, opcode: Opcode) -> bool {
        self.descriptor.opcode == opcode as u8
    }

    fn is_packet(&self) -> bool {
        self.has_opcode(Opcode::Seal) || self.has_opcode(Opcode::Open)
    }

    /// A packet's input and output. A key job has neither.
    fn list_buffers(&self) -> Vec<Range<usize>> {
        if !self.is_packet() {
            return Vec::new();
        }
        let Descriptor { source, destination, length, tag_length, .. } = self.descriptor;
        let (source, destination, length) = (source as usize, destination as usize, usize::from(length));
        vec![source..source + length, destination..destination + length + usize::from(tag_length)]
    }
}

fn get_ring_register_offset(ring: usize, register: usize) -> usize {
    RING_REGISTERS + ring * RING_REGISTER_STRIDE + register
}
