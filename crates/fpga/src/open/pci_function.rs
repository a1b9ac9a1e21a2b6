//! PCI functions: BAR0 is the registers, and BAR2, if there is one, is packet memory.

use std::fs::{self, File};
use std::path::PathBuf;

use sprat_crypto::device::Fault;

use super::files::{MountPoints, make_io_error, open_file, read_link_name, read_text, take_lock};
use super::huge_pages::HugePages;
use super::load_lock;
use crate::claim::{Claim, Memory, MemoryLocation};
use crate::config_space::ConfigSpace;
use crate::mapping::Window;
use crate::opened::Opened;
use crate::settings::Settings;

pub const REGISTER_BAR: u32 = 0;
pub const MEMORY_BAR: u32 = 2;

/// A PCI function, identified by its directory in sysfs.
pub struct PciFunction(PathBuf);

impl PciFunction {
    pub fn at(directory: PathBuf) -> Self {
        Self(directory)
    }

    pub(super) fn with_address(mount_points: &MountPoints, address: &str) -> Self {
        Self(mount_points.sys.join("bus/pci/devices").join(address))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// The name of the kernel driver that the function is bound to.
    pub fn read_driver_name(&self) -> Option<String> {
        read_link_name(&self.0.join("driver"))
    }

    /// UIO, sysfs and VFIO access all lock this file.
    pub fn lock_path(&self) -> PathBuf {
        self.0.join("config")
    }

    /// Calls `open_device` if the owner's lock is free. Any other process gets only the registers, without side effects.
    pub fn open_as_owner(
        &self,
        settings: &Settings,
        open_device: impl FnOnce() -> Result<(Window, Result<Claim, Fault>), Fault>,
    ) -> Result<Opened, Fault> {
        let path = self.lock_path();
        let lock = File::open(&path).map_err(make_io_error("open", &path))?;
        load_lock::lock_shared(&lock)?;
        let (registers, claim) = match take_lock(&lock, "it") {
            Ok(()) => open_device()?,
            Err(lock_error) => (self.open_bar(REGISTER_BAR).map_err(|_| lock_error.clone())?, Err(lock_error)),
        };
        Ok(Opened { device: settings.device.clone(), registers, claim, lock: lock.into() })
    }

    pub fn open_in_sysfs(
        &self,
        mount_points: &MountPoints,
        settings: &Settings,
    ) -> Result<(Window, Result<Claim, Fault>), Fault> {
        let config = self.config()?;
        config.enable_memory_decoding()?;
        let memory = if self.has_memory() {
            self.open_bar(MEMORY_BAR).map(Memory::on_card)
        } else {
            self.host_memory(mount_points, settings)
        };
        Ok((self.open_bar(REGISTER_BAR)?, memory.map(|memory| Claim::for_pci(config, memory, None))))
    }

    /// Wakes the function and its upstream bridges, as a kernel driver would. The `enable` file counts its writes.
    pub fn enable(&self) -> Result<(), Fault> {
        let path = self.0.join("enable");
        if read_text(&path)? == "0" { fs::write(&path, "1").map_err(make_io_error("write", &path)) } else { Ok(()) }
    }

    pub fn config(&self) -> Result<ConfigSpace, Fault> {
        Ok(ConfigSpace { file: open_file(&self.0.join("config"))?, offset: 0 })
    }

    pub fn has_memory(&self) -> bool {
        self.get_resource_path(MEMORY_BAR).exists()
    }

    pub fn iommu_group(&self) -> Option<String> {
        read_link_name(&self.0.join("iommu_group"))
    }

    /// Returns memory that the card accesses by physical address, and that outlives this process.
    pub(super) fn host_memory(&self, mount_points: &MountPoints, settings: &Settings) -> Result<Memory, Fault> {
        if read_text(&self.0.join("iommu_group/type")).is_ok_and(|kind| kind.starts_with("DMA")) {
            return Err(Fault("an IOMMU would block its DMA; bind it to vfio-pci, or boot with iommu=pt".into()));
        }
        let path = settings.memory_file.as_ref().ok_or_else(|| {
            Fault("it has no packet memory of its own; name a memory_file on hugetlbfs, or bind it to vfio-pci".into())
        })?;
        let mut pages = HugePages::open(path)?;
        let (bus_address, len) = pages.locate(mount_points)?;
        pages.window.len = len;
        Ok(Memory { window: pages.window, bus_address, location: MemoryLocation::Host })
    }

    fn open_bar(&self, number: u32) -> Result<Window, Fault> {
        Window::whole(open_file(&self.get_resource_path(number))?)
    }

    fn get_resource_path(&self, bar: u32) -> PathBuf {
        self.0.join(format!("resource{bar}"))
    }
}
