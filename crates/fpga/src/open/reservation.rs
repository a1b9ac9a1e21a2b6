//! Excludes every user of a device while an image is loaded into it.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::libc;
use sprat_crypto::device::Fault;

use super::files::{MountPoints, open_file};
use super::load_lock::try_lock;
use super::pci_function::PciFunction;
use super::{sim, uio};
use crate::opened::add_device_name;
use crate::settings::DeviceSpec;

/// The exclusive load lock. The device cannot be opened while it exists.
pub struct Reservation {
    _lock: Option<File>,
}

/// Long enough for `sprat fpga info` to finish.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

impl Reservation {
    /// Accesses no register. A device that does not exist needs no lock, and may appear when it has an image.
    pub fn take(device: &DeviceSpec) -> Result<Self, Fault> {
        Self::take_under(&MountPoints::of_host(), device, LOCK_TIMEOUT).map_err(|fault| add_device_name(device, fault))
    }

    pub(super) fn take_under(
        mount_points: &MountPoints,
        device: &DeviceSpec,
        timeout: Duration,
    ) -> Result<Self, Fault> {
        let path = match device {
            DeviceSpec::Uio(name) => uio::lock_path(mount_points, name).ok(),
            DeviceSpec::Pci(address) => Some(PciFunction::with_address(mount_points, address).lock_path()),
            DeviceSpec::Sim(directory) => Some(sim::lock_path(directory)),
        };
        let Some(path) = path.filter(|path| !matches!(path.try_exists(), Ok(false))) else {
            return Ok(Self { _lock: None });
        };
        let (file, deadline) = (open_file(&path)?, Instant::now() + timeout);
        while !try_lock(&file, libc::F_WRLCK)? {
            if Instant::now() >= deadline {
                return Err(Fault("it is in use by another process; stop that one first".into()));
            }
            std::thread::sleep(timeout / 100);
        }
        Ok(Self { _lock: Some(file) })
    }
}
