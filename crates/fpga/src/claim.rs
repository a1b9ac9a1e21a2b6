//! The resources that only the device's owner holds.

use std::fmt;
use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::config_space::ConfigSpace;
use crate::interrupt::Interrupt;
use crate::mapping::Window;

/// Always excludes an image load, and excludes other owners if the holder has a [`Claim`]. It is dropped last.
#[derive(Serialize, Deserialize)]
pub struct DeviceLock {
    #[serde(with = "sprat_ipc::descriptor")]
    _file: File,
    #[serde(skip)]
    pub close_callback: Option<Box<dyn FnOnce() + Send + Sync>>,
}

/// The packet memory and the interrupt, which only the device's owner receives.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub memory: Memory,
    pub interrupt: Option<Interrupt>,
    /// Present for a PCI device that does DMA to host memory.
    pub bus_master: Option<ConfigSpace>,
    /// Descriptors that are unused but must stay open.
    #[serde(with = "sprat_ipc::descriptors")]
    pub _open_files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub window: Window,
    pub bus_address: u64,
    pub location: MemoryLocation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryLocation {
    Card,
    /// Host memory that the device tree reserves.
    Reserved,
    Host,
}

impl From<File> for DeviceLock {
    fn from(file: File) -> Self {
        Self { _file: file, close_callback: None }
    }
}

impl Drop for DeviceLock {
    fn drop(&mut self) {
        if let Some(callback) = self.close_callback.take() {
            callback();
        }
    }
}

impl Claim {
    pub fn new(memory: Memory, interrupt: Option<Interrupt>) -> Self {
        Self { memory, interrupt, bus_master: None, _open_files: Vec::new() }
    }

    /// The claim on a PCI function. A card with its own memory is never made a bus master.
    pub fn for_pci(config: ConfigSpace, memory: Memory, interrupt: Option<Interrupt>) -> Self {
        let bus_master = (memory.location == MemoryLocation::Host).then_some(config);
        Self { bus_master, ..Self::new(memory, interrupt) }
    }
}

impl Memory {
    pub fn on_card(window: Window) -> Self {
        Self { window, bus_address: 0, location: MemoryLocation::Card }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let location = match self.location {
            MemoryLocation::Card => "on the card",
            MemoryLocation::Reserved => "of reserved memory",
            MemoryLocation::Host => "of host memory",
        };
        write!(f, "{} KiB {location}", self.window.len >> 10)
    }
}
