//! The privileged part of the driver, which turns a device's name into descriptors.

mod files;
mod huge_pages;
mod load_lock;
mod pci;
mod pci_function;
mod reservation;
mod sim;
#[cfg(test)]
mod tests;
mod uio;
mod vfio;

pub use reservation::Reservation;
use sprat_crypto::device::Fault;

use self::files::MountPoints;
use crate::claim::{Claim, MemoryLocation};
use crate::opened::{Opened, add_device_name};
use crate::settings::{DeviceSpec, Settings};

/// Opens a device. Unless another process already owns it, this process owns it for as long as it holds the result.
pub fn open(settings: &Settings) -> Result<Opened, Fault> {
    open_under(&MountPoints::of_host(), settings)
}

fn open_under(mount_points: &MountPoints, settings: &Settings) -> Result<Opened, Fault> {
    let opened = match &settings.device {
        DeviceSpec::Uio(name) => uio::open(mount_points, settings, name),
        DeviceSpec::Pci(address) => pci::open(mount_points, settings, address),
        DeviceSpec::Sim(directory) => sim::open(settings, directory),
    };
    let checked = opened.and_then(|opened| match &opened.claim {
        Ok(Claim { memory, .. }) if settings.memory_file.is_some() && memory.location != MemoryLocation::Host => {
            Err(Fault(format!("it has packet memory of its own, {memory}; remove the memory_file")))
        }
        _ => Ok(opened),
    });
    checked.map_err(|fault| add_device_name(&settings.device, fault))
}
