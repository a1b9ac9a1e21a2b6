//! A report of a device's registers, for `sprat fpga info`.

use std::fmt;

use sprat_crypto::device::Fault;

use crate::capabilities::Capabilities;
use crate::layout::{MAX_LENGTH, RINGS, SLOTS, State, VERSION, register};
use crate::opened::{Opened, add_device_name};
use crate::registers::{Registers, format_enum_name};
use crate::settings::DeviceSpec;

const COUNTERS: [(&str, usize); 7] = [
    ("jobs", register::JOBS),
    ("bytes", register::BYTES),
    ("stale descriptors", register::STALE_DESCRIPTORS),
    ("refusals", register::REFUSALS),
    ("bus errors", register::BUS_ERRORS),
    ("lost completions", register::LOST_COMPLETIONS),
    ("busy cycles", register::BUSY_CYCLES),
];

/// The capabilities, state and counters of a device.
#[derive(Debug)]
pub struct Info {
    device: DeviceSpec,
    capabilities: Capabilities,
    state: State,
    counters: Vec<(&'static str, u32)>,
    /// A description of the packet memory, or the reason why this process could not claim it.
    availability: Result<String, Fault>,
}

/// Reads the registers and writes nothing, so it is safe while another process owns the device.
pub fn info(opened: Opened) -> Result<Info, Fault> {
    read(&opened).map_err(|fault| add_device_name(&opened.device, fault))
}

fn read(opened: &Opened) -> Result<Info, Fault> {
    let registers = Registers::identify(&opened.registers)?;
    let counters = COUNTERS.iter().map(|&(name, register)| Ok((name, registers.read(register)?)));
    Ok(Info {
        device: opened.device.clone(),
        capabilities: Capabilities::read(&registers)?,
        state: registers.read_state()?,
        counters: counters.collect::<Result<_, Fault>>()?,
        availability: opened.claim.as_ref().map(|claim| claim.memory.to_string()).map_err(Fault::clone),
    })
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { capabilities, .. } = self;
        write!(f, "{:18}{}", "device", self.device)?;
        let mut row = |name: &str, value: &dyn fmt::Display| write!(f, "\n{name:18}{value}");
        row("version", &VERSION)?;
        row("image", &capabilities.image)?;
        row("ciphers", &capabilities.ciphers())?;
        row("modes", &capabilities.modes())?;
        row("hashes", &capabilities.hashes())?;
        row("lanes", &capabilities.lanes)?;
        row("key slots", &SLOTS)?;
        row("ring pairs", &RINGS)?;
        row("longest body", &MAX_LENGTH)?;
        match &self.availability {
            Ok(memory) => row("packet memory", memory)?,
            Err(fault) => row("not available", fault)?,
        }
        row("state", &format_enum_name(self.state))?;
        self.counters.iter().try_for_each(|(name, count)| row(name, count))
    }
}
