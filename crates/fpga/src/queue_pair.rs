//! A queue pair: one submission ring with its completion ring and its buffers.
//!
//! The kind of each job and the location of its output are stored here, and never read back from the device. Jobs
//! complete in any order, but their entries and buffers are reused in submission order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use sprat_crypto::device::{Fault, SubmitError};
use sprat_crypto::{Direction, JobStatus};

use crate::arena::{Arena, Buffer};
use crate::hardware::Hardware;
use crate::job::{Job, PacketLayout};
use crate::key::SlotKey;
use crate::layout::{Completion, Descriptor, KeyRecord, Opcode, SLOTS, Status, register, ring_register};
use crate::mapping::barrier;
use crate::output::OutputReader;
use crate::registers::{Registers, format_enum_name};
use crate::slot_table::Lease;

pub struct QueuePair {
    hardware: Arc<Hardware>,
    index: usize,
    entries: Box<[JobEntry]>,
    /// Allocates plaintext buffers. Each has a ciphertext buffer of its own, `ciphertext_offset` bytes further on.
    arena: Arena,
    ciphertext_offset: usize,
    output_reader: OutputReader,
    /// Job counts modulo 2^16, as the device keeps them. `doorbell_value` is the value last written to the doorbell register.
    retired: u16,
    doorbell_value: u16,
    submitted: u16,
    completed: u16,
    interrupting: bool,
    clients: Vec<Option<Client>>,
    pub leases: [Lease; SLOTS],
    /// The packets submitted since this queue pair last tried to evict a key that is in use.
    pub packets_since_eviction: u64,
}

/// The state of one [`Ring`](sprat_crypto::device::Ring) that uses the queue pair.
struct Client {
    running: usize,
    finished: VecDeque<Finished>,
    waker: Option<Waker>,
}

struct Finished {
    index: u16,
    ticket: u32,
    layout: PacketLayout,
}

#[derive(Clone, Copy, Default)]
struct JobEntry {
    stage: JobStage,
    slot: usize,
    buffer: Buffer,
    /// How many bytes of the plaintext buffer, and of the ciphertext buffer, have yet to be wiped.
    secret_lens: [usize; 2],
}

#[derive(Clone, Copy, Default)]
enum JobStage {
    #[default]
    Free,
    Installing,
    Releasing,
    /// `client` is `None` after the job's ring has been dropped.
    Running {
        client: Option<usize>,
        ticket: u32,
        layout: PacketLayout,
    },
    Finished,
}

/// Submission.
impl QueuePair {
    pub fn new(hardware: Arc<Hardware>, index: usize) -> Self {
        Self {
            index,
            entries: vec![JobEntry::default(); hardware.geometry.entries].into(),
            arena: Arena::new(hardware.geometry.plaintext_buffers(index)),
            ciphertext_offset: hardware.geometry.ciphertext_offset(),
            output_reader: OutputReader::new(),
            hardware,
            retired: 0,
            doorbell_value: 0,
            submitted: 0,
            completed: 0,
            interrupting: false,
            clients: Vec::new(),
            leases: [Lease::default(); SLOTS],
            packets_since_eviction: 0,
        }
    }

    #[inline]
    pub fn push_job(&mut self, client: usize, slot: usize, job: &Job<'_>) -> Result<(), SubmitError> {
        let Job { ticket, layout, packet, .. } = *job;
        let len = layout.output_len();
        let buffer = self.reserve(len)?;
        let (source, destination) = self.get_source_and_destination(buffer, layout.direction);
        self.hardware.memory.write(source, layout.get_body(packet));
        self.output_reader.poison_buffer(&self.hardware.memory, destination, layout);
        let stage = JobStage::Running { client: Some(client), ticket, layout };
        let entry = JobEntry { stage, slot, buffer, secret_lens: [len, if layout.is_raw() { len } else { 0 }] };
        self.push(entry, Descriptor { source: source as u32, destination: destination as u32, ..job.descriptor });
        self.get_client(client).running += 1;
        Ok(())
    }

    #[inline]
    fn get_source_and_destination(&self, buffer: Buffer, direction: Direction) -> (usize, usize) {
        let (plaintext, ciphertext) = (buffer.start, buffer.start + self.ciphertext_offset);
        match direction {
            Direction::Seal => (plaintext, ciphertext),
            Direction::Open => (ciphertext, plaintext),
        }
    }

    pub fn push_install(&mut self, key: &SlotKey, slot: usize) -> Result<(), SubmitError> {
        let buffer = self.reserve(KeyRecord::LEN)?;
        self.hardware.memory.write(buffer.start, &*key.record);
        let entry = JobEntry { stage: JobStage::Installing, slot, buffer, secret_lens: [KeyRecord::LEN, 0] };
        self.push(entry, key.install_descriptor(buffer.start));
        Ok(())
    }

    pub fn push_release(&mut self, slot: usize) -> Result<(), SubmitError> {
        let buffer = self.reserve(0)?;
        let descriptor = Descriptor { opcode: Opcode::ReleaseKey as u8, ..Descriptor::default() };
        self.push(JobEntry { stage: JobStage::Releasing, slot, buffer, secret_lens: [0; 2] }, descriptor);
        self.leases[slot].releases += 1;
        Ok(())
    }

    #[inline]
    pub fn get_free_entry_count(&self) -> usize {
        self.entries.len() - usize::from(self.submitted.wrapping_sub(self.retired))
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Result<Buffer, SubmitError> {
        if self.get_free_entry_count() == 0 { None } else { self.arena.allocate(len) }.ok_or(SubmitError::Full)
    }

    #[inline]
    fn push(&mut self, entry: JobEntry, descriptor: Descriptor) {
        let position = self.get_position(self.submitted);
        let offset = self.hardware.geometry.descriptors(self.index) + position * Descriptor::LEN;
        let ring_entry = Descriptor { slot: entry.slot as u8, ..descriptor }.to_ring_entry(self.submitted);
        // A device that finds the checksum valid must also find the job's buffers written.
        barrier::after_writes();
        self.hardware.memory.write(offset, &ring_entry);
        self.entries[position] = entry;
        self.leases[entry.slot].jobs += 1;
        self.submitted = self.submitted.wrapping_add(1);
    }

    pub fn ring_doorbell(&mut self) {
        if self.doorbell_value != self.submitted {
            // The new jobs may overwrite output that was only just read.
            barrier::after_reads();
            barrier::before_doorbell();
            self.doorbell_value = self.submitted;
            self.write_register(ring_register::SUBMITTED, self.doorbell_value);
        }
    }

    #[inline]
    fn get_position(&self, count: u16) -> usize {
        usize::from(count) & (self.entries.len() - 1)
    }

    fn write_register(&self, register: usize, value: impl Into<u32>) {
        self.hardware.registers.write(Registers::get_ring_offset(self.index, register), value);
    }
}

/// Completion.
impl QueuePair {
    /// Delivers each new completion to its client, on whichever thread polls first.
    pub fn collect_completions(&mut self) -> Result<(), Fault> {
        let mut now = None;
        while let Some(completion) = self.next_completion() {
            self.complete(&completion, *now.get_or_insert_with(Instant::now))?;
            self.completed = self.completed.wrapping_add(1);
        }
        if now.is_some() {
            self.retire();
            self.update_interrupt();
        }
        Ok(())
    }

    /// Compares the device's completion counter with the ring, to detect a completion with the wrong phase, which
    /// otherwise looks like an empty entry. Reads a register.
    pub fn verify_completion_count(&mut self) -> Result<(), Fault> {
        let written = self.hardware.registers.read(Registers::get_ring_offset(self.index, ring_register::COMPLETED))?;
        barrier::after_reads();
        self.collect_completions()?;
        if (written as u16).wrapping_sub(self.completed).cast_signed() > 0 {
            return Err(Fault(
                "the device counts a completion that is not in packet memory; \
                 check that it reaches that memory, and that no cache hides its writes"
                    .into(),
            ));
        }
        Ok(())
    }

    #[inline]
    fn next_completion(&self) -> Option<Completion> {
        let offset =
            self.hardware.geometry.completions(self.index) + self.get_position(self.completed) * Completion::LEN;
        let mut bytes = [0; Completion::LEN];
        self.hardware.memory.read(offset, &mut bytes);
        let completion = Completion::from_bytes(&bytes);
        let is_even_pass = usize::from(self.completed) & self.entries.len() == 0;
        (completion.phase == u8::from(is_even_pass)).then(|| {
            barrier::after_reads();
            completion
        })
    }

    #[inline]
    fn complete(&mut self, completion: &Completion, now: Instant) -> Result<(), Fault> {
        let index = completion.index;
        let status = Status::ALL.get(usize::from(completion.status)).filter(|_| completion.reserved == 0);
        let status = *status.ok_or_else(|| Fault("the device wrote a malformed completion".into()))?;
        if index.wrapping_sub(self.retired) >= self.doorbell_value.wrapping_sub(self.retired) {
            return Err(Fault("the device completed a job that it does not have".into()));
        }
        let position = self.get_position(index);
        let JobEntry { stage, slot, .. } = self.entries[position];
        let make_status_error =
            |job| Fault(format!("the device answered a good {job} with the status {}", format_enum_name(status)));
        let lease = &mut self.leases[slot];
        let mut next = JobStage::Free;
        match stage {
            JobStage::Free | JobStage::Finished => return Err(Fault("the device completed a job twice".into())),
            JobStage::Installing if status == Status::Success || (status == Status::SlotInUse && lease.raced) => {
                lease.installed = true;
            }
            JobStage::Releasing if status == Status::Success => lease.releases -= 1,
            JobStage::Installing | JobStage::Releasing => return Err(make_status_error("key job")),
            JobStage::Running { .. } if status != Status::Success => return Err(make_status_error("packet")),
            JobStage::Running { client, ticket, layout } => {
                if let Some(client) = client.and_then(|client| self.clients[client].as_mut()) {
                    client.running -= 1;
                    client.finished.push_back(Finished { index, ticket, layout });
                    client.wake();
                    next = JobStage::Finished;
                }
            }
        }
        lease.jobs -= 1;
        lease.last_used = Some(now);
        match next {
            JobStage::Free => self.free(position),
            _ => self.entries[position].stage = next,
        }
        Ok(())
    }

    #[inline]
    fn free(&mut self, position: usize) {
        self.wipe_buffers(&self.entries[position]);
        let entry = &mut self.entries[position];
        (entry.stage, entry.secret_lens) = (JobStage::Free, [0; 2]);
    }

    /// Zeroes the job's secrets, so that no later job can read this job's plaintext instead of its own.
    #[inline]
    fn wipe_buffers(&self, entry: &JobEntry) {
        let [plaintext_len, ciphertext_len] = entry.secret_lens;
        self.hardware.memory.zero(entry.buffer.start, plaintext_len);
        self.hardware.memory.zero(entry.buffer.start + self.ciphertext_offset, ciphertext_len);
    }

    #[inline]
    fn retire(&mut self) {
        while self.retired != self.submitted {
            let JobEntry { stage: JobStage::Free, buffer, .. } = self.entries[self.get_position(self.retired)] else {
                break;
            };
            self.arena.free(buffer);
            self.retired = self.retired.wrapping_add(1);
        }
    }

    /// Whether a job is outstanding that no client will poll for.
    pub fn has_unattended_jobs(&self) -> bool {
        let is_unattended = |stage| {
            matches!(stage, JobStage::Installing | JobStage::Releasing | JobStage::Running { client: None, .. })
        };
        self.entries.iter().any(|entry| is_unattended(entry.stage))
    }

    /// Zeroes the descriptors and buffers, after the device has been told to stop.
    pub fn wipe_secrets(&self) {
        let Hardware { memory, geometry, .. } = &*self.hardware;
        // A descriptor's IV holds the salt of a GCM or CTR key.
        memory.zero(geometry.descriptors(self.index), self.entries.len() * Descriptor::LEN);
        self.entries.iter().for_each(|entry| self.wipe_buffers(entry));
    }

    /// Detects a removed card, which reads as all ones, including its packet memory. Reads a register.
    pub fn check_present(&self) -> Result<(), Fault> {
        barrier::after_reads();
        self.hardware.registers.read(register::IDENTITY).map(drop)
    }
}

/// Clients.
impl QueuePair {
    pub fn client_count(&self) -> usize {
        self.clients.iter().flatten().count()
    }

    pub fn add_client(&mut self) -> usize {
        let index = self.clients.iter().position(Option::is_none).unwrap_or(self.clients.len());
        self.clients.resize_with(self.clients.len().max(index + 1), || None);
        self.clients[index] =
            Some(Client { running: 0, finished: VecDeque::with_capacity(self.entries.len()), waker: None });
        index
    }

    /// The client's running jobs keep their buffers until the device has completed them.
    pub fn remove_client(&mut self, index: usize) {
        for finished in self.clients[index].take().into_iter().flat_map(|client| client.finished) {
            self.free(self.get_position(finished.index));
        }
        for entry in &mut self.entries {
            if let JobStage::Running { client, .. } = &mut entry.stage {
                client.take_if(|client| *client == index);
            }
        }
        self.retire();
        self.update_interrupt();
        self.ring_doorbell();
    }

    #[inline]
    pub fn poll(&mut self, client: usize) -> Result<Option<u32>, Fault> {
        if self.get_client(client).is_waiting() {
            self.collect_completions()?;
        }
        Ok(self.get_client(client).finished.front().map(|finished| finished.ticket))
    }

    #[inline]
    pub fn take(&mut self, client: usize, packet: &mut [u8]) -> Result<JobStatus, Fault> {
        let Some(Finished { index, layout, .. }) = self.get_client(client).finished.pop_front() else {
            return Ok(JobStatus::Failed);
        };
        let position = self.get_position(index);
        let (_, destination) = self.get_source_and_destination(self.entries[position].buffer, layout.direction);
        let result = if packet.len() == layout.packet_len() {
            self.output_reader.read(&self.hardware.memory, destination, layout, packet)
        } else {
            Ok(JobStatus::Failed)
        };
        self.free(position);
        self.retire();
        result
    }

    /// The line is high while the device's count differs from the acknowledged one, so a concurrent completion is not
    /// lost.
    pub fn wake_on_finish(&mut self, client: usize, waker: &Waker) -> Result<bool, Fault> {
        self.poll(client)?;
        let client = self.get_client(client);
        if !client.is_waiting() {
            return Ok(false);
        }
        if client.waker.replace(waker.clone()).is_none() {
            self.update_interrupt();
        }
        Ok(true)
    }

    pub fn is_interrupting(&self) -> bool {
        self.interrupting
    }

    pub fn wake_all(&mut self) {
        self.clients.iter_mut().flatten().for_each(Client::wake);
        self.update_interrupt();
    }

    /// Writes no register while no client is waiting for a wake-up.
    fn update_interrupt(&mut self) {
        let is_needed = self.clients.iter().flatten().any(|client| client.waker.is_some());
        if is_needed {
            self.write_register(ring_register::ACKNOWLEDGED, self.completed);
        }
        if is_needed != self.interrupting {
            self.write_register(ring_register::INTERRUPT_ENABLE, is_needed);
            self.interrupting = is_needed;
        }
    }

    #[inline]
    fn get_client(&mut self, index: usize) -> &mut Client {
        self.clients[index].as_mut().expect("a ring is a client until it is dropped")
    }
}

impl Client {
    #[inline]
    fn is_waiting(&self) -> bool {
        self.running > 0 && self.finished.is_empty()
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
