//! UIO devices: map 0 is the registers, and map 1 is packet memory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sprat_crypto::device::Fault;

use super::files::{MountPoints, make_io_error, open_file, read_link_name, read_text, take_lock};
use super::load_lock;
use super::pci_function::PciFunction;
use crate::claim::{Claim, Memory, MemoryLocation};
use crate::interrupt::Interrupt;
use crate::mapping::Window;
use crate::opened::Opened;
use crate::settings::Settings;

struct Uio {
    node: PathBuf,
    directory: PathBuf,
}

pub(super) fn open(mount_points: &MountPoints, settings: &Settings, name: &str) -> Result<Opened, Fault> {
    let uio = Uio::find(mount_points, name)?;
    match uio.function() {
        Some(function) => open_pci(mount_points, settings, &uio, &function),
        None => open_platform(settings, &uio),
    }
}

pub(super) fn lock_path(mount_points: &MountPoints, name: &str) -> Result<PathBuf, Fault> {
    let uio = Uio::find(mount_points, name)?;
    Ok(uio.function().map_or(uio.node, |function| function.lock_path()))
}

fn open_platform(settings: &Settings, uio: &Uio) -> Result<Opened, Fault> {
    let (lock, node) = (open_file(&uio.node)?, open_file(&uio.node)?);
    load_lock::lock_shared(&lock)?;
    let missing = |what| Fault(format!("it has no map for {what}; give its device-tree node two entries in `reg`"));
    let (registers, _) = uio.map(&node, 0)?.ok_or_else(|| missing("registers"))?;
    let claim = take_lock(&lock, "it").and_then(|()| {
        let (window, bus_address) = uio.map(&node, 1)?.ok_or_else(|| missing("packet memory"))?;
        Ok(Claim::new(
            Memory { window, bus_address, location: MemoryLocation::Reserved },
            Some(Interrupt::UioPlatform(node)),
        ))
    });
    Ok(Opened { device: settings.device.clone(), registers, claim, lock: lock.into() })
}

/// `uio_pci_generic` disables bus mastering whenever any process closes the node, so only the owner may open it.
fn open_pci(
    mount_points: &MountPoints,
    settings: &Settings,
    uio: &Uio,
    function: &PciFunction,
) -> Result<Opened, Fault> {
    function.open_as_owner(settings, || {
        let node = open_file(&uio.node)?;
        let config = function.config()?;
        config.enable_memory_decoding()?;
        let unmapped = |bar| {
            Fault(format!("UIO does not map BAR{bar}, as it maps only 32-bit BARs that are not prefetchable; use pci:"))
        };
        let (registers, _) = uio.map(&node, 0)?.ok_or_else(|| unmapped(0))?;
        let memory = match uio.map(&node, 1)? {
            Some((window, _)) => Ok(Memory::on_card(window)),
            None if function.has_memory() => Err(unmapped(2)),
            None => function.host_memory(mount_points, settings),
        };
        let interrupt = Interrupt::UioPci(node, function.config()?);
        Ok((registers, memory.map(|memory| Claim::for_pci(config, memory, Some(interrupt)))))
    })
}

impl Uio {
    fn find(mount_points: &MountPoints, name: &str) -> Result<Self, Fault> {
        if name.contains('/') {
            Self::find_by_path(mount_points, name.as_ref())
        } else {
            Self::find_by_name(mount_points, name)
        }
    }

    fn function(&self) -> Option<PciFunction> {
        let is_pci = read_link_name(&self.directory.join("device/subsystem")).as_deref() == Some("pci");
        is_pci.then(|| PciFunction::at(self.directory.join("device")))
    }

    fn find_by_path(mount_points: &MountPoints, path: &Path) -> Result<Self, Fault> {
        let node = fs::canonicalize(path).map_err(make_io_error("find", path))?;
        let directory = mount_points.sys.join("class/uio").join(node.file_name().unwrap_or_default());
        match directory.join("name").exists() {
            true => Ok(Self { node, directory }),
            false => Err(Fault(format!("{} is no UIO device, as {} is missing", node.display(), directory.display()))),
        }
    }

    /// Finds a device by the driver's name for it, or by the kernel's, such as `uio0`.
    fn find_by_name(mount_points: &MountPoints, requested_name: &str) -> Result<Self, Fault> {
        let (mut found, mut all) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(mount_points.sys.join("class/uio")).into_iter().flatten().flatten() {
            let (number, name) = (entry.file_name(), read_text(&entry.path().join("name"))?);
            all.push(format!("{} ({name})", number.display()));
            if name == requested_name || number == requested_name {
                found.push(Self { node: mount_points.dev.join(number), directory: entry.path() });
            }
        }
        all.sort();
        let all = all.join(", ");
        match (found.pop(), found.is_empty()) {
            (Some(uio), true) => Ok(uio),
            (Some(_), false) => {
                Err(Fault(format!("several UIO devices have that name; give the path of one of {all}")))
            }
            (None, _) if all.is_empty() => {
                Err(Fault("there is no UIO device; bind uio_pdrv_genirq or uio_pci_generic to the board".into()))
            }
            (None, _) => Err(Fault(format!("no UIO device has that name; there are {all}"))),
        }
    }

    /// Returns a map and its physical address. Map N is at N pages into the node, and starts `offset` bytes into its
    /// first page.
    fn map(&self, node: &File, number: u64) -> Result<Option<(Window, u64)>, Fault> {
        let directory = self.directory.join(format!("maps/map{number}"));
        if !directory.exists() {
            return Ok(None);
        }
        let read = |name| {
            let path = directory.join(name);
            let text = read_text(&path)?;
            u64::from_str_radix(text.trim_start_matches("0x"), 16)
                .map_err(|_| Fault(format!("{} holds {text:?}, which is no number", path.display())))
        };
        let (address, size, offset, page) =
            (read("addr")?, read("size")?, read("offset")?, super::huge_pages::get_page_len());
        // Drivers that round the address down to its page count `size` from there; the others leave `offset` at zero.
        let (len, offset) = (size.saturating_sub(offset), offset.max(address % page));
        let file = node.try_clone().map_err(make_io_error("share", &self.node))?;
        let window = Window { file, offset: number * page + offset, len: usize::try_from(len).unwrap_or(usize::MAX) };
        Ok(Some((window, address / page * page + offset)))
    }
}
