//! Starting, stopping and querying a device that this process owns.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sprat_crypto::device::Fault;

use crate::claim::{Claim, DeviceLock};
use crate::geometry::Geometry;
use crate::interrupt::{self, Interrupt};
use crate::layout::{RINGS, State, register, ring_register};
use crate::mapping::{Mapping, barrier};
use crate::registers::{Registers, format_enum_name};

/// How long the device may make no progress. Hardware needs microseconds; the margin is for a simulation on a busy
/// host.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// The sleep between two polls of the device.
pub const POLL_INTERVAL: Duration = Duration::from_micros(200);
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping this releases the device, in the order of the fields.
pub struct Hardware {
    pub registers: Registers,
    pub memory: Mapping,
    pub geometry: Geometry,
    claim: Claim,
    _lock: DeviceLock,
}

impl Hardware {
    /// Writes packet memory only after the device has confirmed that it is stopped. This quarantines memory that the
    /// device may still be writing for an earlier owner.
    pub fn start(registers: Registers, claim: Claim, lock: DeviceLock) -> Result<Self, Fault> {
        let hardware = Self::map(registers, claim, lock)?;
        hardware.stop()?;
        hardware.configure();
        hardware.wait_for_state(State::Running).inspect_err(|_| hardware.disable())?;
        Ok(hardware)
    }

    /// Maps packet memory, and writes neither to it nor to a register.
    pub fn map(registers: Registers, claim: Claim, lock: DeviceLock) -> Result<Self, Fault> {
        let geometry = Geometry::fit(claim.memory.window.len, claim.memory.bus_address)?;
        let memory = claim.memory.window.map("its packet memory")?;
        Ok(Self { registers, memory, geometry, claim, _lock: lock })
    }

    /// Stops the device and zeroes packet memory. The memory is zeroed even if the device does not confirm the stop.
    pub fn erase(&self) -> Result<(), Fault> {
        let stop_result = self.stop();
        self.memory.zero(0, self.geometry.size);
        stop_result
    }

    fn stop(&self) -> Result<(), Fault> {
        // The jobs of a dead owner are cancelled before bus mastering is enabled, which the device may need in order to
        // stop.
        self.disable();
        if let Some(config) = &self.claim.bus_master {
            config.enable_bus_mastering()?;
        }
        self.wait_for_state(State::Stopped)
    }

    fn configure(&self) {
        let Self { registers, geometry, .. } = self;
        let base = self.claim.memory.bus_address;
        registers.write(register::MEMORY_BASE_LOW, base as u32);
        registers.write(register::MEMORY_BASE_HIGH, (base >> 32) as u32);
        registers.write(register::MEMORY_SIZE, geometry.size as u32);
        registers.write(register::RING_ORDER, geometry.entries.ilog2());
        for ring in 0..RINGS {
            for register in [ring_register::SUBMITTED, ring_register::ACKNOWLEDGED, ring_register::INTERRUPT_ENABLE] {
                registers.write(Registers::get_ring_offset(ring, register), 0u32);
            }
        }
        // An earlier owner that was killed may have left keys and plaintext anywhere.
        self.memory.zero(0, geometry.size);
        barrier::before_doorbell();
        registers.write(register::ENABLE, true);
    }

    pub fn disable(&self) {
        self.registers.write(register::ENABLE, false);
    }

    pub fn wait_for_state(&self, expected: State) -> Result<(), Fault> {
        let deadline = Instant::now() + STALL_TIMEOUT;
        loop {
            // The clock is read before the state, so that the state is read once more if this thread was descheduled.
            let is_timed_out = Instant::now() > deadline;
            match self.read_state()? {
                state if state == expected => return Ok(()),
                state if is_timed_out => {
                    return Err(Fault(format!(
                        "it does not answer: it is still {} after {STALL_TIMEOUT:?}, and should be {}",
                        format_enum_name(state),
                        format_enum_name(expected)
                    )));
                }
                _ => std::thread::sleep(POLL_INTERVAL),
            }
        }
    }

    pub fn interrupt(&self) -> Option<&Interrupt> {
        self.claim.interrupt.as_ref()
    }

    /// Tests the interrupt line of an idle engine, by acknowledging a completion that does not exist.
    pub fn test_interrupt(&self) -> bool {
        let Some(interrupt) = self.interrupt() else { return false };
        let set_line = |is_raised: bool| {
            self.registers.write(Registers::get_ring_offset(0, ring_register::INTERRUPT_ENABLE), is_raised);
            self.registers.write(Registers::get_ring_offset(0, ring_register::ACKNOWLEDGED), is_raised);
        };
        set_line(true);
        let fired = interrupt.unmask().and_then(|()| interrupt::wait([interrupt.as_fd()], Some(INTERRUPT_TIMEOUT)));
        set_line(false);
        fired == Ok([true]) && interrupt.clear().and_then(|()| interrupt.unmask()).is_ok()
    }

    /// Combines the step and job counters, because key jobs take no steps.
    pub fn read_progress(&self) -> Result<u64, Fault> {
        let state = self.read_state()?;
        if state != State::Running {
            return Err(Fault(format!("the device is {}, and this process did not stop it", format_enum_name(state))));
        }
        if self.registers.read(register::LOST_COMPLETIONS)? != 0 {
            return Err(Fault("the device cannot write to packet memory; check its path to the bus".into()));
        }
        Ok(u64::from(self.registers.read(register::JOBS)?) << 32 | u64::from(self.registers.read(register::STEPS)?))
    }

    fn read_state(&self) -> Result<State, Fault> {
        self.interrupt().map_or(Ok(()), Interrupt::check_alive)?;
        self.registers.read_state()
    }
}
