//! The accelerator, its clock and its memory, and the faults that can be injected into them.

use anyhow::{Result, bail};
use serde::Serialize;
use sprat_fpga::layout::{Completion, Descriptor, RINGS, State, register};
use sprat_sim::Accelerator;
use sprat_sim::axi::{Beat, BusError, LiteMaster, Memory, Reply, WORD_BYTES};

pub const REGISTER_BYTES: usize = 4096;
pub const MEMORY_BYTES: usize = 8 << 20;
/// The strobes of all four bytes.
pub const WHOLE_REGISTER: u8 = 0xf;

/// Longer than a register write takes to show in `state` or `busy_cycles`.
const IDLE_POLL_CYCLES: u64 = 64;
const REGISTER_TIMEOUT_CYCLES: usize = 64;

pub struct Board<M> {
    pub memory: M,
    pub faults: Faults,
    /// The name of the most recently loaded image.
    pub image: String,
    /// The number of times that a host opened the board while it was blank, which could hang a real board.
    pub blank_visits: usize,
    accelerator: Accelerator,
    /// The bus address at which the rings end.
    buffers_start: u64,
    /// `state` and `busy_cycles`, unless a register was written since.
    last_poll: Option<[u32; 2]>,
    next_poll_cycle: u64,
    is_idle: bool,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Faults {
    pub stalled: bool,
    pub vanished: bool,
    pub corrupt: bool,
    pub blank: bool,
}

#[derive(Serialize)]
pub struct BoardStatus {
    cycles: u64,
    busy: bool,
    image: Option<String>,
    blank_visits: usize,
    #[serde(flatten)]
    faults: Faults,
}

impl<M: Memory> Board<M> {
    /// Returns a board whose engine is stopped.
    pub fn new(accelerator: Accelerator, memory: M) -> Result<Self> {
        let mut board = Self {
            memory,
            faults: Faults::default(),
            image: String::new(),
            blank_visits: 0,
            accelerator,
            buffers_start: 0,
            last_poll: None,
            next_poll_cycle: 0,
            is_idle: false,
        };
        board.run(usize::MAX)?;
        Ok(board)
    }

    pub fn reset(&mut self) -> Result<()> {
        self.accelerator.reset()?;
        self.wake();
        Ok(())
    }

    /// Replaces the image. Packet memory and the faults other than `blank` are retained.
    pub fn load(&mut self, image: String, accelerator: Accelerator) -> Result<()> {
        (self.image, self.accelerator, self.faults.blank, self.next_poll_cycle) = (image, accelerator, false, 0);
        self.wake();
        self.run(usize::MAX)
    }

    /// Clears every fault but `blank`. A board that had vanished is reset, as if plugged in again.
    pub fn clear_faults(&mut self) -> Result<()> {
        let cleared = Faults { blank: self.faults.blank, ..Faults::default() };
        if std::mem::replace(&mut self.faults, cleared).vanished { self.reset() } else { Ok(()) }
    }

    pub fn is_responsive(&self) -> bool {
        !self.faults.vanished && !self.faults.blank
    }

    pub fn has_clock(&self) -> bool {
        self.is_responsive() && !self.faults.stalled
    }

    /// Whether more cycles would change anything.
    pub fn is_busy(&self) -> bool {
        self.has_clock() && !self.is_idle
    }

    /// Stops early once there is nothing to do.
    pub fn run(&mut self, cycles: usize) -> Result<()> {
        for _ in 0..cycles {
            if !self.is_busy() {
                break;
            }
            self.step()?;
            if self.cycles() >= self.next_poll_cycle {
                self.poll_idle_state()?;
            }
        }
        Ok(())
    }

    /// Without a clock the read gets no response, which a bus reports as all ones.
    pub fn read(&mut self, offset: usize) -> Result<u32> {
        if !self.has_clock() {
            return Ok(u32::MAX);
        }
        self.accelerator.registers.start_read(offset);
        Ok(self.wait_for(LiteMaster::read_reply)?.data)
    }

    pub fn write(&mut self, offset: usize, value: u32) -> Result<()> {
        self.write_bytes(offset, value, WHOLE_REGISTER)
    }

    /// Writes are posted, as on PCI, so an error response is not reported.
    pub fn write_bytes(&mut self, offset: usize, value: u32, strobes: u8) -> Result<()> {
        if !self.has_clock() {
            return Ok(());
        }
        if offset == register::ENABLE {
            self.find_buffers()?;
        }
        self.accelerator.registers.start_write(offset, value, strobes);
        self.wait_for(LiteMaster::write_reply)?;
        self.wake();
        Ok(())
    }

    pub fn interrupt(&self) -> bool {
        self.accelerator.interrupt()
    }

    pub fn cycles(&self) -> u64 {
        self.accelerator.model().cycles()
    }

    pub fn get_status(&self) -> BoardStatus {
        let (image, blank_visits) = ((!self.faults.blank).then(|| self.image.clone()), self.blank_visits);
        BoardStatus { cycles: self.cycles(), busy: self.is_busy(), image, blank_visits, faults: self.faults }
    }

    fn step(&mut self) -> Result<()> {
        let corrupt_from = self.faults.corrupt.then_some(self.buffers_start);
        self.accelerator.step(&mut CorruptingMemory { memory: &mut self.memory, corrupt_from })
    }

    fn wait_for(&mut self, reply: fn(&LiteMaster) -> Option<Reply>) -> Result<Reply> {
        for _ in 0..REGISTER_TIMEOUT_CYCLES {
            self.step()?;
            if let Some(reply) = reply(&self.accelerator.registers) {
                return Ok(reply);
            }
        }
        bail!("the RTL did not respond to a register access within {REGISTER_TIMEOUT_CYCLES} cycles")
    }

    fn wake(&mut self) {
        (self.is_idle, self.last_poll) = (false, None);
    }

    fn poll_idle_state(&mut self) -> Result<()> {
        let values @ [state, _] = [self.read(register::STATE)?, self.read(register::BUSY_CYCLES)?];
        self.is_idle = self.last_poll.replace(values) == Some(values) && state != State::Stopping as u32;
        self.next_poll_cycle = self.cycles() + IDLE_POLL_CYCLES;
        Ok(())
    }

    fn find_buffers(&mut self) -> Result<()> {
        let [low, high] =
            [self.read(register::MEMORY_BASE_LOW)?, self.read(register::MEMORY_BASE_HIGH)?].map(u64::from);
        let rings = (RINGS * (Descriptor::LEN + Completion::LEN)) << self.read(register::RING_ORDER)?;
        self.buffers_start = (high << 32 | low) + rings as u64;
        Ok(())
    }
}

/// Wraps `memory`, and flips a bit in each burst that is written at or above `corrupt_from`.
struct CorruptingMemory<'a, M> {
    memory: &'a mut M,
    corrupt_from: Option<u64>,
}

impl<M: Memory> Memory for CorruptingMemory<'_, M> {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError> {
        self.memory.read(address)
    }

    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError> {
        if self.corrupt_from.is_none_or(|start| address < start) {
            return self.memory.write(address, beats);
        }
        let mut beats = beats.to_vec();
        if let Some((lane, beat)) = beats.iter_mut().find_map(|beat| Some((beat.lanes().last()?, beat))) {
            beat.data[lane] ^= 1;
        }
        self.memory.write(address, &beats)
    }
}
