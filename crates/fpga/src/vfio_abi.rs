//! The structures and ioctls of `linux/vfio.h` that the driver uses.
//!
//! `vfio-bindings` does not serve: it asserts 64-bit layouts at compile time, and so does not build for 32-bit Arm.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::{ioctl_readwrite_bad, ioctl_write_int_bad, ioctl_write_ptr_bad, request_code_none};

pub const TYPE1_V2_IOMMU: i32 = 3;
pub const GROUP_VIABLE: u32 = 1;
pub const REGION_MMAP: u32 = 1 << 2;
pub const CONFIG_REGION: u32 = 7;
pub const INTX: u32 = 0;
pub const IRQ_UNMASK: u32 = 1 | 1 << 4;
pub const IRQ_TRIGGER_EVENTFD: u32 = 1 << 2 | 1 << 5;
pub const DMA_READ_WRITE: u32 = 3;

#[repr(C)]
pub struct GroupStatus {
    pub size: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct Region {
    pub size: u32,
    pub flags: u32,
    pub index: u32,
    pub capabilities: u32,
    pub len: u64,
    pub offset: u64,
}

#[repr(C)]
pub struct IrqSet {
    pub size: u32,
    pub flags: u32,
    pub index: u32,
    pub start: u32,
    pub count: u32,
    pub eventfd: i32,
}

#[repr(C)]
pub struct DmaMap {
    pub size: u32,
    pub flags: u32,
    pub address: u64,
    pub bus_address: u64,
    pub len: u64,
}

ioctl_write_int_bad!(set_iommu, request_code_none!(b';', 102));
ioctl_readwrite_bad!(group_status, request_code_none!(b';', 103), GroupStatus);
ioctl_write_ptr_bad!(set_container, request_code_none!(b';', 104), i32);
ioctl_write_ptr_bad!(get_device, request_code_none!(b';', 106), std::ffi::c_char);
ioctl_readwrite_bad!(region_info, request_code_none!(b';', 108), Region);
ioctl_write_ptr_bad!(set_irqs, request_code_none!(b';', 110), IrqSet);
ioctl_write_ptr_bad!(map_dma, request_code_none!(b';', 113), DmaMap);

pub fn unmask_interrupt(device: &File) -> io::Result<()> {
    set_intx(device, IRQ_UNMASK, -1)
}

pub fn set_intx(device: &File, flags: u32, eventfd: i32) -> io::Result<()> {
    let size = size_of::<IrqSet>() as u32;
    let request = IrqSet { size, flags, index: INTX, start: 0, count: 1, eventfd };
    // SAFETY: the kernel reads no more than `size` bytes of `request`.
    unsafe { set_irqs(device.as_raw_fd(), &raw const request) }?;
    Ok(())
}
