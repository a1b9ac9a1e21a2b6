//! Opens a PCI function through VFIO or sysfs, according to the driver that it is bound to.

use sprat_crypto::device::Fault;

use super::files::MountPoints;
use super::pci_function::PciFunction;
use super::vfio;
use crate::opened::Opened;
use crate::settings::Settings;

pub(super) fn open(mount_points: &MountPoints, settings: &Settings, address: &str) -> Result<Opened, Fault> {
    let function = PciFunction::with_address(mount_points, address);
    if !function.exists() {
        return Err(Fault("there is no such PCI device; look for it with `lspci -D`".into()));
    }
    match function.read_driver_name().as_deref() {
        Some("vfio-pci") => function.open_as_owner(settings, || vfio::open(mount_points, settings, &function, address)),
        Some("uio_pci_generic") => function.open_as_owner(settings, || function.open_in_sysfs(mount_points, settings)),
        None => function.open_as_owner(settings, || {
            function.enable()?;
            function.open_in_sysfs(mount_points, settings)
        }),
        Some(driver) => Err(Fault(format!(
            "it belongs to the driver {driver}; if it is the accelerator, unbind it or bind it to vfio-pci"
        ))),
    }
}
