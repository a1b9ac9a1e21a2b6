//! Where a card's packet memory is.

use anyhow::{Context, Result};
use clap::ValueEnum;
use sprat_sim::axi::{Beat, BusError, Memory, WORD_BYTES, Window};

use super::protocol::{Access, Region};
use crate::shared::SharedMemory;

/// The size of BAR2. The driver zeroes all of it at each attach, and each word costs QEMU a round trip to this process.
pub const CARD_MEMORY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Placement {
    /// On the card, as BAR2
    Card,
    /// In the guest's RAM, which the card reaches by DMA
    Host,
}

pub enum PacketMemory {
    Card(Window<Vec<u8>>),
    /// QEMU would let DMA through with bus mastering off. A real bridge would not.
    Host {
        regions: Vec<GuestRam>,
        is_bus_master: bool,
    },
}

pub struct GuestRam {
    address: u64,
    bytes: u64,
    memory: SharedMemory,
}

impl PacketMemory {
    pub fn new(placement: Placement) -> Self {
        match placement {
            Placement::Card => Self::Card(Window { base: 0, bytes: vec![0; CARD_MEMORY_BYTES] }),
            Placement::Host => Self::Host { regions: Vec::new(), is_bus_master: false },
        }
    }

    pub fn map_guest(&mut self, sent: Vec<Region>) -> Result<()> {
        let map = |Region { address, bytes, file, offset }| {
            let memory = SharedMemory::map(&file, offset, bytes.try_into()?).context("cannot map the guest's RAM")?;
            Ok(GuestRam { address, bytes, memory })
        };
        if let Self::Host { regions, .. } = self {
            *regions = sent.into_iter().map(map).collect::<Result<_>>()?;
        }
        Ok(())
    }

    pub fn allow_dma(&mut self, is_allowed: bool) {
        if let Self::Host { is_bus_master, .. } = self {
            *is_bus_master = is_allowed;
        }
    }

    /// The host's own access, through BAR2. Returns the read value.
    pub fn access(&mut self, Access { address, bytes, written }: Access) -> Option<u64> {
        let Self::Card(window) = self else { return None };
        let target = window.bytes.get_mut(address as usize..)?.get_mut(..bytes)?;
        if let Some(value) = written {
            target.copy_from_slice(&value.to_le_bytes()[..bytes]);
        }
        Some(target.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// The memory that holds a bus address, and the address there.
    fn route(&mut self, address: u64) -> Result<(&mut dyn Memory, u64), BusError> {
        match self {
            Self::Card(window) => Ok((window, address)),
            Self::Host { is_bus_master: false, .. } => Err(BusError),
            Self::Host { regions, .. } => {
                let ram =
                    regions.iter_mut().find(|ram| address.wrapping_sub(ram.address) < ram.bytes).ok_or(BusError)?;
                Ok((&mut ram.memory, address - ram.address))
            }
        }
    }
}

impl Memory for PacketMemory {
    fn read(&mut self, address: u64) -> Result<[u8; WORD_BYTES], BusError> {
        self.route(address).and_then(|(memory, address)| memory.read(address))
    }

    fn write(&mut self, address: u64, beats: &[Beat]) -> Result<(), BusError> {
        self.route(address).and_then(|(memory, address)| memory.write(address, beats))
    }
}
