//! The command register in a PCI function's configuration space.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use sprat_crypto::device::Fault;

/// Bits of the command register, each as a byte offset in configuration space and a mask. They are changed one byte at
/// a time, because the kernel's interrupt handler writes the upper byte.
const MEMORY_DECODING: (u64, u8) = (4, 1 << 1);
const BUS_MASTERING: (u64, u8) = (4, 1 << 2);
const INTERRUPT_DISABLE: (u64, u8) = (5, 1 << 2);

#[derive(Serialize, Deserialize)]
pub struct ConfigSpace {
    #[serde(with = "sprat_ipc::descriptor")]
    pub file: File,
    pub offset: u64,
}

impl ConfigSpace {
    pub fn enable_memory_decoding(&self) -> Result<(), Fault> {
        self.set_bit(MEMORY_DECODING, true).map_err(|error| make_enable_error("memory decoding", &error))
    }

    pub fn enable_bus_mastering(&self) -> Result<(), Fault> {
        self.set_bit(BUS_MASTERING, true).map_err(|error| make_enable_error("bus mastering", &error))
    }

    pub fn unmask_interrupt(&self) -> io::Result<()> {
        self.set_bit(INTERRUPT_DISABLE, false)
    }

    fn set_bit(&self, (byte, mask): (u64, u8), is_set: bool) -> io::Result<()> {
        let mut old = [0];
        self.file.read_exact_at(&mut old, self.offset + byte)?;
        let new = [if is_set { old[0] | mask } else { old[0] & !mask }];
        if new == old { Ok(()) } else { self.file.write_all_at(&new, self.offset + byte) }
    }
}

fn make_enable_error(feature: &str, error: &io::Error) -> Fault {
    Fault(format!("cannot enable {feature}: {error}; under kernel lockdown, bind it to vfio-pci and use pci:"))
}
