//! A software model of the accelerator, which uses all the freedom in order and timing that the specification allows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::compute::{self, Slot};
use crate::layout::{self, Cipher, Completion, Descriptor, KeyRecord, Opcode, RINGS, SLOTS, State, Status};
use crate::layout::{register, ring_register};
use crate::mapping::{Mapping, Window};
use crate::registers::Registers;

type CompletionFilter = Box<dyn FnMut(&mut Completion) + Send>;
type DescriptorFilter = Box<dyn FnMut(&mut [u8; Descriptor::LEN]) + Send>;
type OutputFilter = Box<dyn FnMut(&Descriptor, usize, &mut [u8]) -> bool + Send>;

/// The state of the model, and the faults that a test can inject.
pub struct Board {
    /// The board does nothing.
    pub stalled: bool,
    /// The board stalls once, when its `jobs` register reaches this value.
    pub stall_at_job: Option<u32>,
    /// The board flips a bit of every body that it writes.
    pub corrupt: bool,
    /// As `corrupt`, for one core only.
    pub broken_core: Option<Cipher>,
    /// The interrupt line is disconnected.
    pub is_interrupt_disconnected: bool,
    /// Changes each completion before it is written.
    pub completion_filter: Option<CompletionFilter>,
    /// Changes each ring entry as it is read.
    pub descriptor_filter: Option<DescriptorFilter>,
    /// Receives each word of output with its offset from `destination`, and may change it. Returning false drops the
    /// write.
    pub output_filter: Option<OutputFilter>,
    /// The number of keys installed so far.
    pub installs: usize,
    registers: Mapping,
    memory: Mapping,
    listener: UnixListener,
    clients: Vec<UnixStream>,
    rng: StdRng,
    engine: Option<Engine>,
}

/// The state that a stop discards.
struct Engine {
    entries: usize,
    fetched: [u16; RINGS],
    completed: [u16; RINGS],
    waiting: VecDeque<Job>,
    running: Vec<Job>,
    slots: [Option<Slot>; SLOTS],
    /// For each ring that raises the line, its counters when the interrupt was last signalled.
    signalled: [Option<(u16, u16)>; RINGS],
}

struct Job {
    ring: usize,
    index: u16,
    descriptor: Descriptor,
    is_stale: bool,
}

impl Board {
    /// Every byte of the output of [`complete_at_once`](Self::complete_at_once).
    pub const FILLER: u8 = 0x7a;

    pub(super) fn new(directory: &Path, memory_len: usize, seed: u64) -> Self {
        let map = |name, len: usize| {
            let file = File::create_new(directory.join(name)).unwrap();
            file.set_len(len as u64).unwrap();
            Window::whole(file).unwrap().map(name).unwrap()
        };
        let board = Self {
            stalled: false,
            stall_at_job: None,
            corrupt: false,
            broken_core: None,
            is_interrupt_disconnected: false,
            completion_filter: None,
            descriptor_filter: None,
            output_filter: None,
            installs: 0,
            registers: map("registers", 4096),
            memory: map("memory", memory_len),
            listener: UnixListener::bind(directory.join("interrupt")).unwrap(),
            clients: Vec::new(),
            rng: StdRng::seed_from_u64(seed),
            engine: None,
        };
        board.listener.set_nonblocking(true).unwrap();
        for (register, value) in [
            (register::IDENTITY, layout::IDENTITY),
            (register::VERSION, layout::VERSION),
            (register::HASHES, 0b1110),
            (register::MODES, 0b11111),
            (register::SLOTS, SLOTS),
            (register::RINGS, RINGS),
            (register::MAX_LENGTH, layout::MAX_LENGTH),
            (register::STATE, State::Stopped as usize),
        ] {
            board.set_register(register, value as u32);
        }
        board.set_ciphers(&[Cipher::Des, Cipher::Idea, Cipher::Aes]);
        board
    }

    /// Sets the ciphers that the next attach sees. The model can compute any core.
    pub fn set_ciphers(&self, ciphers: &[Cipher]) {
        self.set_register(register::CIPHERS, ciphers.iter().fold(0, |bits, &cipher| bits | 1 << cipher as u32));
    }

    /// Reads a register.
    pub fn register(&self, register: usize) -> u32 {
        self.registers.read_u32(register)
    }

    /// Writes a register.
    pub fn set_register(&self, register: usize, value: u32) {
        self.registers.write_u32(register, value);
    }

    /// The board's packet memory.
    pub fn memory(&self) -> &Mapping {
        &self.memory
    }

    /// The number of occupied key slots.
    pub fn count_installed_keys(&self) -> usize {
        self.engine.iter().flat_map(|engine| &engine.slots).flatten().count()
    }

    /// Closes the interrupt socket, as if the simulator had been killed.
    pub fn disconnect(&mut self) {
        self.stalled = true;
        self.clients.clear();
    }

    /// Completes every job successfully, with [`FILLER`](Self::FILLER) as its output.
    pub fn complete_at_once(&mut self) {
        let Some(mut engine) = self.engine.take() else { return };
        for ring in 0..RINGS {
            while let Some(job) = self.fetch(&mut engine, ring) {
                let Descriptor { length, tag_length, .. } = job.descriptor;
                let output_len = usize::from(length).next_multiple_of(8) + usize::from(tag_length);
                self.write_output(&job.descriptor, &mut vec![Self::FILLER; output_len]);
                self.complete(&mut engine, &job, Status::Success);
            }
        }
        self.engine = Some(engine);
    }

    /// Runs a random number of steps, and returns whether jobs remain.
    pub(super) fn run_steps(&mut self) -> bool {
        if self.stalled {
            return false;
        }
        self.clients.extend(self.listener.accept().map(|(client, _)| client));
        let enabled = self.register(register::ENABLE) == 1;
        let mut engine = match (self.engine.take(), enabled) {
            (Some(engine), true) => engine,
            (None, true) => self.start(),
            (Some(_), false) => {
                for ring in 0..RINGS {
                    self.set_register(Registers::get_ring_offset(ring, ring_register::COMPLETED), 0);
                }
                self.set_register(register::STATE, State::Stopped as u32);
                return false;
            }
            (None, false) => return false,
        };
        for _ in 0..self.rng.random_range(1..40) {
            self.step(&mut engine);
            let jobs = self.register(register::JOBS);
            if self.stall_at_job.take_if(|last| jobs >= *last).is_some() {
                self.stalled = true;
                break;
            }
        }
        self.signal(&mut engine);
        let busy = !engine.waiting.is_empty() || !engine.running.is_empty();
        self.engine = Some(engine);
        busy
    }

    fn start(&self) -> Engine {
        self.set_register(register::STATE, State::Running as u32);
        Engine {
            entries: 1 << self.register(register::RING_ORDER),
            fetched: [0; RINGS],
            completed: [0; RINGS],
            waiting: VecDeque::new(),
            running: Vec::new(),
            slots: [const { None }; SLOTS],
            signalled: [None; RINGS],
        }
    }

    fn step(&mut self, engine: &mut Engine) {
        for ring in 0..RINGS {
            let job = self.rng.random::<bool>().then(|| self.fetch(engine, ring));
            engine.waiting.extend(job.flatten());
        }
        while let Some(job) = engine.waiting.pop_front() {
            if job.is_stale {
                self.complete(engine, &job, Status::StaleDescriptor);
            } else if [Opcode::Seal as u8, Opcode::Open as u8].contains(&job.descriptor.opcode) {
                engine.running.push(job);
            } else if engine.running.is_empty() {
                let status = self.change_key(engine, &job.descriptor);
                self.complete(engine, &job, status);
            } else {
                engine.waiting.push_front(job);
                break;
            }
        }
        if !engine.running.is_empty() {
            let job = engine.running.swap_remove(self.rng.random_range(0..engine.running.len()));
            let slot = engine.slots[usize::from(job.descriptor.slot)].as_mut().ok_or(Status::NoKey);
            let result = slot.and_then(|slot| self.run_job(&job.descriptor, slot));
            self.complete(engine, &job, result.err().unwrap_or(Status::Success));
        }
    }

    fn run_job(&mut self, descriptor: &Descriptor, slot: &mut Slot) -> Result<(), Status> {
        let mut output = compute::compute_output(descriptor, slot, &self.memory)?;
        let is_broken = self.broken_core.is_some_and(|core| core as u8 == slot.install.cipher);
        if (self.corrupt || is_broken) && descriptor.length > 0 {
            output[0] ^= 1;
        }
        self.write_output(descriptor, &mut output);
        Ok(())
    }

    fn write_output(&mut self, descriptor: &Descriptor, output: &mut [u8]) {
        for (offset, word) in (0..).step_by(8).zip(output.chunks_mut(8)) {
            if self.output_filter.as_mut().is_none_or(|filter| filter(descriptor, offset, word)) {
                self.memory.write(descriptor.destination as usize + offset, word);
            }
        }
    }

    fn fetch(&mut self, engine: &mut Engine, ring: usize) -> Option<Job> {
        let index = engine.fetched[ring];
        (index != self.ring_register(ring, ring_register::SUBMITTED)).then(|| {
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            let mut bytes = [0; Descriptor::LEN];
            self.memory.read(64 * (engine.entries * ring + usize::from(index) % engine.entries), &mut bytes);
            engine.fetched[ring] = index.wrapping_add(1);
            if let Some(filter) = &mut self.descriptor_filter {
                filter(&mut bytes);
            }
            let descriptor = Descriptor::from_bytes(&bytes);
            Job { ring, index, is_stale: descriptor.to_ring_entry(index) != bytes, descriptor }
        })
    }

    fn change_key(&mut self, engine: &mut Engine, job: &Descriptor) -> Status {
        let slot = &mut engine.slots[usize::from(job.slot)];
        match Opcode::ALL[usize::from(job.opcode)] {
            Opcode::ReleaseKey => *slot = None,
            Opcode::InstallKey if slot.is_some() => return Status::SlotInUse,
            Opcode::InstallKey if self.register(register::CIPHERS) >> job.cipher & 1 == 0 => {
                return Status::Unsupported;
            }
            Opcode::InstallKey => {
                let mut bytes = [0; KeyRecord::LEN];
                self.memory.read(job.source as usize, &mut bytes);
                *slot = Some(Slot { install: job.clone(), record: KeyRecord::from_bytes(&bytes), raw_key: None });
                self.installs += 1;
            }
            _ => return Status::BadOpcode,
        }
        Status::Success
    }

    fn complete(&mut self, engine: &mut Engine, job: &Job, status: Status) {
        let (count, entries) = (usize::from(engine.completed[job.ring]), engine.entries);
        let phase = (count / entries + 1) as u8 % 2;
        let mut completion = Completion { index: job.index, status: status as u8, phase, reserved: 0 };
        if let Some(filter) = &mut self.completion_filter {
            filter(&mut completion);
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.memory.write(256 * entries + 8 * (entries * job.ring + count % entries), &completion.to_bytes());
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        engine.completed[job.ring] = (count + 1) as u16;
        self.set_register(
            Registers::get_ring_offset(job.ring, ring_register::COMPLETED),
            engine.completed[job.ring].into(),
        );
        self.set_register(register::JOBS, (self.register(register::JOBS) + 1) & (u32::MAX >> 1));
    }

    fn signal(&mut self, engine: &mut Engine) {
        let raised = std::array::from_fn(|ring| {
            let counts = (engine.completed[ring], self.ring_register(ring, ring_register::ACKNOWLEDGED));
            (self.ring_register(ring, ring_register::INTERRUPT_ENABLE) == 1 && counts.0 != counts.1).then_some(counts)
        });
        if raised != engine.signalled && raised != [None; RINGS] && !self.is_interrupt_disconnected {
            self.clients.extend(self.listener.incoming().map_while(Result::ok));
            self.clients.retain_mut(|client| client.write_all(&[1]).is_ok());
        }
        engine.signalled = raised;
    }

    fn ring_register(&self, ring: usize, register: usize) -> u16 {
        self.register(Registers::get_ring_offset(ring, register)) as u16
    }
}
