//! Packet memory that tracks the running jobs, and checks each write against their descriptors.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rand::Rng as _;
use sprat_fpga::layout::{Completion, Descriptor, Mode, Opcode, RINGS, Status, register};

use super::memory_layout::MemoryLayout;
use super::staging::get_tag_offset;
use crate::axi::{Beat, BusError, Memory, WORD_BYTES, Window};
use crate::bench::Rng;

pub struct AuditedMemory {
    /// An access to a word that contains any of these offsets returns a bus error.
    pub failing_reads: Vec<Range<usize>>,
    pub failing_writes: Vec<Range<usize>>,
    window: Window<Vec<u8>>,
    memory_layout: MemoryLayout,
    running: BTreeMap<JobId, RunningJob>,
    /// For each write without a response yet, the one job that it can belong to.
    outstanding_writes: VecDeque<Option<JobId>>,
    completed: [usize; RINGS],
    pub(super) finished: Vec<FinishedJob>,
    /// The expected counter values, by register offset.
    pub(super) expected_counters: BTreeMap<usize, usize>,
    writes: usize,
    violation: Option<anyhow::Error>,
}

#[derive(Clone, Copy, Debug)]
pub struct FinishedJob {
    /// Jobs count from 0, in the order they were queued.
    pub number: usize,
    pub ring: usize,
    pub status: Status,
}

/// A ring, and an index in it.
type JobId = (usize, u16);

struct RunningJob {
    number: usize,
    body_bytes: usize,
    outputs: [Range<usize>; 2],
    /// Lower and upper bounds on the bytes that this job has written.
    min_written_bytes: usize,
    max_written_bytes: usize,
}

impl AuditedMemory {
    pub(super) fn new(memory_layout: MemoryLayout, rng: &mut Rng) -> Self {
        let mut bytes = vec![0; memory_layout.size];
        rng.fill_bytes(&mut bytes);
        Self::from_bytes(memory_layout, bytes)
    }

    pub fn memory_layout(&self) -> MemoryLayout {
        self.memory_layout
    }

    /// The contents, for the host's reads and writes.
    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.window.bytes
    }

    /// Clears the running jobs, so that any write is a violation.
    pub(super) fn restart(&mut self, memory_layout: MemoryLayout) {
        *self = Self::from_bytes(memory_layout, std::mem::take(&mut self.window.bytes));
    }

    pub(super) fn submit(&mut self, ring: usize, count: usize, number: usize, descriptor: &Descriptor) {
        let entry_offset = self.memory_layout.descriptor(ring, count);
        self.bytes()[entry_offset..][..Descriptor::LEN].copy_from_slice(&descriptor.to_ring_entry(count as u16));
        let is_packet = [Opcode::Seal as u8, Opcode::Open as u8].contains(&descriptor.opcode);
        let body_bytes = if is_packet { descriptor.length.into() } else { 0 };
        let body = descriptor.destination as usize;
        let tag = body + get_tag_offset(body_bytes);
        let outputs = [
            body..body + if descriptor.mode == Mode::None as u8 { 0 } else { body_bytes },
            tag..tag + if is_packet { descriptor.tag_length.into() } else { 0 },
        ];
        let job = RunningJob { number, body_bytes, outputs, min_written_bytes: 0, max_written_bytes: 0 };
        self.running.insert((ring, count as u16), job);
    }

    /// Completions written to this ring so far.
    pub fn completed(&self, ring: usize) -> usize {
        self.completed[ring]
    }

    /// Bursts written so far.
    pub fn writes(&self) -> usize {
        self.writes
    }

    /// Returns the first recorded violation, once.
    pub(super) fn check_violation(&mut self) -> Result<()> {
        self.violation.take().map_or(Ok(()), Err)
    }

    fn from_bytes(memory_layout: MemoryLayout, bytes: Vec<u8>) -> Self {
        Self {
            failing_reads: Vec::new(),
            failing_writes: Vec::new(),
            window: Window { base: memory_layout.base, bytes },
            memory_layout,
            running: BTreeMap::new(),
            outstanding_writes: VecDeque::new(),
            completed: [0; RINGS],
            finished: Vec::new(),
            expected_counters: BTreeMap::new(),
            writes: 0,
            violation: None,
        }
    }

    fn get_offsets(&self, address: u64, words: usize) -> Result<Range<usize>> {
        let start = address.wrapping_sub(self.memory_layout.base) as usize;
        let offsets = start..start.saturating_add(words * WORD_BYTES);
        ensure!(
            offsets.end <= self.memory_layout.size,
            "{address:#x} is outside packet memory, {:x?}",
            self.memory_layout
        );
        Ok(offsets)
    }

    /// Whether the write is to fail.
    fn audit_write(&mut self, address: u64, beats: &[Beat]) -> Result<bool> {
        let offsets = self.get_offsets(address, beats.len())?;
        let fails = overlaps(&self.failing_writes, &offsets);
        let owner = if offsets.start < self.memory_layout.buffers() {
            self.audit_completion(offsets.start, beats, fails).map(|()| None)
        } else {
            self.audit_output(offsets.start, beats)
        };
        self.outstanding_writes.push_back(owner.with_context(|| format!("a write at offset {:#x}", offsets.start))?);
        Ok(fails)
    }

    fn audit_output(&mut self, start: usize, beats: &[Beat]) -> Result<Option<JobId>> {
        let words = (start..).step_by(WORD_BYTES).zip(beats);
        let bytes: Vec<usize> = words.flat_map(|(word, beat)| beat.lanes().map(move |lane| word + lane)).collect();
        ensure!(!bytes.is_empty(), "it writes no byte");
        let owns = |job: &RunningJob| bytes.iter().all(|byte| job.outputs.iter().any(|output| output.contains(byte)));
        let mut owners: Vec<_> = self.running.iter_mut().filter(|(_, job)| owns(job)).collect();
        ensure!(!owners.is_empty(), "not all of its {} bytes are the output of a running job", bytes.len());
        owners.iter_mut().for_each(|(_, job)| job.max_written_bytes += bytes.len());
        let [(job_id, job)] = &mut owners[..] else { return Ok(None) };
        job.min_written_bytes += bytes.len();
        ensure!(job.min_written_bytes <= job.output_bytes(), "job {} writes a byte twice", job.number);
        Ok(Some(**job_id))
    }

    fn audit_completion(&mut self, offset: usize, beats: &[Beat], is_lost: bool) -> Result<()> {
        let ring = (0..RINGS).find(|&ring| offset == self.memory_layout.completion(ring, self.completed[ring]));
        let ring = ring.context("it is not at the next entry of a completion ring")?;
        ensure!(matches!(beats, [Beat { strobes: 0xff, .. }]), "it is not one whole completion: {beats:x?}");
        let Completion { index, status, phase, reserved } = Completion::from_bytes(&beats[0].data);
        let wrap_count = self.completed[ring] / self.memory_layout.entries();
        ensure!(
            usize::from(phase) != wrap_count % 2 && reserved == 0,
            "phase {phase} after {wrap_count} ring wraps, reserved {reserved:#x}"
        );
        let status = *Status::ALL.get(usize::from(status)).with_context(|| format!("unknown status {status}"))?;
        let job = self.running.remove(&(ring, index)).with_context(|| format!("ring {ring} has no job {index}"))?;
        ensure!(
            !self.outstanding_writes.contains(&Some((ring, index))),
            "job {} still has an outstanding write",
            job.number
        );

        let (counter, amount) = match status {
            Status::Success => (register::BYTES, job.body_bytes),
            Status::StaleDescriptor => (register::STALE_DESCRIPTORS, 1),
            Status::BusError => (register::BUS_ERRORS, 1),
            _ => (register::REFUSALS, 1),
        };
        let has_run = matches!(status, Status::Success | Status::BusError);
        ensure!(has_run || job.min_written_bytes == 0, "job {} wrote, then was rejected", job.number);
        let is_complete = job.max_written_bytes >= job.output_bytes();
        ensure!(
            status != Status::Success || is_complete,
            "job {} succeeded without writing all its output",
            job.number
        );
        *self.expected_counters.entry(counter).or_default() += amount;
        *self
            .expected_counters
            .entry(if is_lost { register::LOST_COMPLETIONS } else { register::JOBS })
            .or_default() += 1;
        self.completed[ring] += 1;
        self.finished.push(FinishedJob { number: job.number, ring, status });
        Ok(())
    }

    fn report_access(&mut self, fails: Result<bool>) -> Result<(), BusError> {
        match fails {
            Ok(false) => return Ok(()),
            Ok(true) => {}
            Err(violation) => drop(self.violation.get_or_insert(violation)),
        }
        Err(BusError)
    }
}

impl Memory for AuditedMemory {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError> {
        self.report_access(self.get_offsets(address, 1).map(|offsets| overlaps(&self.failing_reads, &offsets)))?;
        self.window.read(address)
    }

    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError> {
        self.writes += 1;
        let fails = self.audit_write(address, beats);
        self.report_access(fails)?;
        self.window.write(address, beats)
    }

    fn handle_write_response(&mut self) {
        self.outstanding_writes.pop_front();
    }
}

impl RunningJob {
    fn output_bytes(&self) -> usize {
        self.outputs.iter().map(Range::len).sum()
    }
}

fn overlaps(ranges: &[Range<usize>], other: &Range<usize>) -> bool {
    ranges.iter().any(|range| range.start < other.end && other.start < range.end)
}
