//! Register accesses, and the sequences of them that start and stop the engine.

use anyhow::{Result, ensure};
use sprat_fpga::layout::{RING_REGISTER_STRIDE, RING_REGISTERS, RINGS, SLOTS, State, register, ring_register};

use super::ring_state::Ring;
use super::{Host, MemoryLayout};
use crate::axi::Reply;
use crate::bench::Bench;
use crate::bench::watchdog::Watchdog;

pub(super) const WHOLE_WORD: u8 = 0xf;

const COUNTERS: [(&str, usize); 6] = [
    ("jobs", register::JOBS),
    ("bytes", register::BYTES),
    ("stale_descriptors", register::STALE_DESCRIPTORS),
    ("refusals", register::REFUSALS),
    ("bus_errors", register::BUS_ERRORS),
    ("lost_completions", register::LOST_COMPLETIONS),
];

pub fn get_ring_offset(ring: usize, register: usize) -> usize {
    RING_REGISTERS + ring * RING_REGISTER_STRIDE + register
}

impl Host {
    pub fn read(&mut self, offset: usize) -> Result<usize> {
        self.accelerator.registers.start_read(offset);
        let reply = self.wait_for("a register read", |host| host.accelerator.registers.read_reply())?;
        ensure!(reply.is_okay && reply.data != u32::MAX, "register {offset:#x} gave {reply:x?}");
        Ok(reply.data as usize)
    }

    pub fn expect(&mut self, name: &str, offset: usize, expected: usize) -> Result<()> {
        let value = self.read(offset)?;
        ensure!(value == expected, "{name}, at {offset:#x}, reads {value:#x}, expected {expected:#x}");
        Ok(())
    }

    pub fn write(&mut self, offset: usize, value: u32) -> Result<()> {
        ensure!(self.write_bytes(offset, value, WHOLE_WORD)?.is_okay, "register {offset:#x} rejected a write");
        Ok(())
    }

    pub fn write_bytes(&mut self, offset: usize, value: u32, strobes: u8) -> Result<Reply> {
        self.wait_for("a doorbell", |host| (!host.accelerator.registers.is_writing()).then_some(()))?;
        self.accelerator.registers.start_write(offset, value, strobes);
        self.wait_for("a register write", |host| host.accelerator.registers.write_reply())
    }

    /// Stops the engine, and discards the jobs that have not completed.
    pub fn stop(&mut self) -> Result<()> {
        self.rings.iter_mut().for_each(Ring::discard_pending);
        self.write(register::ENABLE, 0)?;
        self.wait_for_state(|state| state == State::Stopped)?;
        ensure!(self.accelerator.bus.is_idle(), "the engine has stopped with an outstanding bus transaction");
        self.forget_jobs_and_keys();
        Ok(())
    }

    /// Asserts reset, and waits until the engine has stopped.
    pub fn reset(&mut self) -> Result<()> {
        self.accelerator.reset()?;
        self.forget_jobs_and_keys();
        self.wait_for_state(|state| state == State::Stopped).map(drop)
    }

    pub fn start(&mut self, memory_layout: MemoryLayout) -> Result<()> {
        let state = self.try_start(memory_layout)?;
        ensure!(state == State::Running, "with {memory_layout:x?} the engine is {state:?}");
        self.memory.bytes()[memory_layout.completion(0, 0)..memory_layout.buffers()].fill(0);
        self.next_buffer = memory_layout.buffers();
        Ok(())
    }

    /// Enables a stopped engine, and returns the state that it goes to.
    pub fn try_start(&mut self, memory_layout: MemoryLayout) -> Result<State> {
        self.memory.restart(memory_layout);
        self.write(register::MEMORY_BASE_LOW, memory_layout.base as u32)?;
        self.write(register::MEMORY_BASE_HIGH, (memory_layout.base >> 32) as u32)?;
        self.write(register::MEMORY_SIZE, memory_layout.size as u32)?;
        self.write(register::RING_ORDER, memory_layout.ring_order)?;
        for ring in 0..RINGS {
            self.write(get_ring_offset(ring, ring_register::SUBMITTED), 0)?;
            self.write(get_ring_offset(ring, ring_register::ACKNOWLEDGED), 0)?;
        }
        self.write(register::ENABLE, 1)?;
        self.wait_for_state(|state| state != State::Stopped)
    }

    /// Checks the counter registers against the observed completions.
    pub fn check_counters(&mut self) -> Result<()> {
        const CYCLES_TO_COUNT: usize = 8;
        self.wait_for("an idle bus", |host| host.accelerator.bus.is_idle().then_some(()))?;
        self.wait(CYCLES_TO_COUNT)?;
        for (name, offset) in COUNTERS {
            self.expect(name, offset, self.memory.expected_counters.get(&offset).copied().unwrap_or(0))?;
        }
        (0..RINGS).try_for_each(|ring| {
            let count = self.memory.completed(ring) as u16;
            self.expect("completed", get_ring_offset(ring, ring_register::COMPLETED), count.into())
        })
    }

    fn forget_jobs_and_keys(&mut self) {
        self.memory.restart(self.memory.memory_layout());
        (self.rings, self.queued, self.key_slots) = Default::default();
        self.is_installed = [false; SLOTS];
    }

    fn wait_for_state(&mut self, is_awaited: impl Fn(State) -> bool) -> Result<State> {
        let watchdog = Watchdog::new(self.model(), "a change of state");
        loop {
            match State::ALL.get(self.read(register::STATE)?) {
                Some(&state) if is_awaited(state) => return Ok(state),
                _ => watchdog.check(self.model())?,
            }
        }
    }
}
