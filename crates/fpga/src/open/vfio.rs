//! PCI functions bound to `vfio-pci`. The IOMMU confines the card to packet memory, and the kernel keeps those pages
//! pinned until it has unmapped them from the card, however this process ends.
#![expect(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};
use sprat_crypto::device::Fault;

use super::files::{MountPoints, open_file};
use super::huge_pages::HugePages;
use super::pci_function::{MEMORY_BAR, PciFunction, REGISTER_BAR};
use crate::claim::{Claim, Memory, MemoryLocation};
use crate::config_space::ConfigSpace;
use crate::interrupt::Interrupt;
use crate::mapping::Window;
use crate::settings::Settings;
use crate::vfio_abi as abi;

/// The size of packet memory when the config has no `memory_file`.
const DEFAULT_LEN: usize = 4 << 20;
/// Within 32 bits, and outside the ranges that x86 and Arm reserve for interrupts.
const DEFAULT_BUS_ADDRESS: u64 = 1 << 28;

pub(super) fn open(
    mount_points: &MountPoints,
    settings: &Settings,
    function: &PciFunction,
    address: &str,
) -> Result<(Window, Result<Claim, Fault>), Fault> {
    let number = function.iommu_group().ok_or_else(|| Fault("it is in no IOMMU group; enable the IOMMU".into()))?;
    let container = open_file(&mount_points.dev.join("vfio/vfio"))?;
    let group = open_file(&mount_points.dev.join("vfio").join(&number))?;
    attach_group(&container, &group, &number)?;
    let device = get_device(&group, address)?;

    let config =
        ConfigSpace { file: duplicate_descriptor(&device)?, offset: get_region(&device, abi::CONFIG_REGION)?.offset };
    config.enable_memory_decoding()?;
    let registers = open_bar(&device, REGISTER_BAR)?.ok_or_else(|| Fault("it has no BAR0 for registers".into()))?;
    let memory = open_bar(&device, MEMORY_BAR)?;
    let memory = memory
        .map_or_else(|| map_host_memory(mount_points, settings, &container), |window| Ok(Memory::on_card(window)));
    let claim = memory.map(|memory| Claim {
        _open_files: vec![group, container],
        ..Claim::for_pci(config, memory, enable_interrupt(device))
    });
    Ok((registers, claim))
}

fn attach_group(container: &File, group: &File, number: &str) -> Result<(), Fault> {
    let mut status = abi::GroupStatus { size: size_of::<abi::GroupStatus>() as u32, flags: 0 };
    // SAFETY: the kernel writes no more than `size` bytes of `status`.
    unsafe { abi::group_status(group.as_raw_fd(), &raw mut status) }.map_err(make_ioctl_error("describe its group"))?;
    if status.flags & abi::GROUP_VIABLE == 0 {
        return Err(Fault(format!(
            "other drivers hold devices of its IOMMU group, {number}; bind them all to vfio-pci"
        )));
    }
    // SAFETY: the kernel reads one integer, which outlives the call.
    unsafe { abi::set_container(group.as_raw_fd(), &container.as_raw_fd()) }
        .map_err(make_ioctl_error("take its group"))?;
    // SAFETY: the argument is a plain integer.
    let set = unsafe { abi::set_iommu(container.as_raw_fd(), abi::TYPE1_V2_IOMMU) };
    set.map(drop).map_err(|error| match error {
        Errno::ENODEV => Fault("VFIO has no IOMMU driver; run `modprobe vfio_iommu_type1`".into()),
        Errno::EPERM => Fault("VFIO needs an IOMMU that remaps interrupts; enable that in the firmware".into()),
        _ => make_ioctl_error("set up the IOMMU")(error),
    })
}

fn get_device(group: &File, address: &str) -> Result<File, Fault> {
    let address = CString::new(address).map_err(|_| Fault("its address holds a zero byte".into()))?;
    // SAFETY: the kernel reads a string, which outlives the call.
    let device =
        unsafe { abi::get_device(group.as_raw_fd(), address.as_ptr()) }.map_err(make_ioctl_error("open it"))?;
    // SAFETY: the descriptor is new, and has no other owner.
    Ok(unsafe { File::from_raw_fd(device) })
}

fn get_region(device: &File, index: u32) -> Result<abi::Region, Fault> {
    let mut region = abi::Region { size: size_of::<abi::Region>() as u32, index, ..Default::default() };
    // SAFETY: the kernel writes no more than `size` bytes of `region`.
    unsafe { abi::region_info(device.as_raw_fd(), &raw mut region) }.map_err(make_ioctl_error("describe it"))?;
    Ok(region)
}

fn open_bar(device: &File, number: u32) -> Result<Option<Window>, Fault> {
    match get_region(device, number)? {
        abi::Region { len: 0, .. } => Ok(None),
        abi::Region { flags, .. } if flags & abi::REGION_MMAP == 0 => {
            Err(Fault(format!("VFIO will not map BAR{number}; make it a memory BAR of at least one page")))
        }
        abi::Region { offset, len, .. } => Ok(Some(Window {
            file: duplicate_descriptor(device)?,
            offset,
            len: usize::try_from(len).unwrap_or(usize::MAX),
        })),
    }
}

fn map_host_memory(mount_points: &MountPoints, settings: &Settings, container: &File) -> Result<Memory, Fault> {
    let (physical, window) = match &settings.memory_file {
        Some(path) => HugePages::open(path).map(|pages| (pages.locate(mount_points).ok(), pages.window))?,
        None => {
            (None, create_anonymous_memory().map_err(|error| Fault(format!("cannot make packet memory: {error}")))?)
        }
    };
    // The pages stay pinned after this mapping is dropped.
    let mapping = window.map("its packet memory")?;
    let map_at = |(bus_address, len): (u64, usize)| {
        let (size, address) = (size_of::<abi::DmaMap>() as u32, mapping.address() as u64);
        let request = abi::DmaMap { size, flags: abi::DMA_READ_WRITE, address, bus_address, len: len as u64 };
        // SAFETY: the kernel reads one request. The card may then write the pages, to which no reference exists.
        unsafe { abi::map_dma(container.as_raw_fd(), &raw const request) }.map(|_| (bus_address, len))
    };
    // The physical address is tried first, because it also works for a device that bypasses the IOMMU, such as QEMU's
    // proxy.
    let mapped =
        physical.and_then(|run| map_at(run).ok()).map_or_else(|| map_at((DEFAULT_BUS_ADDRESS, window.len)), Ok);
    let (bus_address, len) = mapped.map_err(make_ioctl_error("pin packet memory, which counts against `ulimit -l`"))?;
    Ok(Memory { window: Window { len, ..window }, bus_address, location: MemoryLocation::Host })
}

fn create_anonymous_memory() -> io::Result<Window> {
    let file = File::from(memfd_create("sprat-packets", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(DEFAULT_LEN as u64)?;
    Ok(Window { file, offset: 0, len: DEFAULT_LEN })
}

/// Uses INTx, because the device's line is level-triggered. A function without INTx is polled.
fn enable_interrupt(device: File) -> Option<Interrupt> {
    let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).ok()?;
    abi::set_intx(&device, abi::IRQ_TRIGGER_EVENTFD, event.as_raw_fd()).ok()?;
    Some(Interrupt::Vfio { event: OwnedFd::from(event).into(), device })
}

fn duplicate_descriptor(device: &File) -> Result<File, Fault> {
    device.try_clone().map_err(|error| Fault(format!("cannot share its descriptor: {error}")))
}

fn make_ioctl_error(action: &str) -> impl FnOnce(Errno) -> Fault {
    move |error| Fault(format!("VFIO cannot {action}: {error}"))
}
