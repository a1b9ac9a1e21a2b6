//! The TUN device. Once opened, queues with and without offloads have the same interface.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::libc;
use serde::{Deserialize, Serialize};

pub use crate::offload::Offloads;
use crate::offload::VirtioHeader;

/// The path of the TUN clone device.
pub const DEVICE: &str = "/dev/net/tun";

/// The maximum length of one read: a virtio header and the largest IPv6 packet.
pub const MAX_READ: usize = VirtioHeader::LEN + sprat_ip::IPV6_HEADER_LEN + 65535;

/// One worker's queue of a TUN device. A device that is not persistent is deleted when its last queue is closed.
#[derive(Serialize, Deserialize)]
pub struct Queue {
    #[serde(with = "sprat_ipc::descriptor")]
    reader: File,
    #[serde(with = "sprat_ipc::descriptor")]
    writer: File,
    offloads: Offloads,
}

/// The macros generate `pub` functions, which this module keeps out of the crate's API.
mod ioctl {
    use nix::libc;

    nix::ioctl_write_ptr_bad!(set_interface, libc::TUNSETIFF, libc::ifreq);
    nix::ioctl_write_ptr_bad!(set_queue, libc::TUNSETQUEUE, libc::ifreq);
    nix::ioctl_write_int_bad!(set_offload, libc::TUNSETOFFLOAD);
    nix::ioctl_write_int_bad!(set_persist, libc::TUNSETPERSIST);
}

/// Opens a single-queue device without offloads.
#[expect(unsafe_code)]
pub fn open_plain(name: &str) -> io::Result<Queue> {
    let device = tun_tap::Iface::without_packet_info(name, tun_tap::Mode::Tun)?;
    device.set_non_blocking()?;
    // SAFETY: `into_raw_fd` transfers ownership of the descriptor.
    Queue::new(unsafe { OwnedFd::from_raw_fd(device.into_raw_fd()) }, Offloads::None)
}

/// Opens `count` queues of a multi-queue device, with the offloads that the kernel supports.
pub fn open_offloaded(name: &str, count: usize) -> io::Result<Vec<Queue>> {
    open_queues(name, count, libc::IFF_VNET_HDR)
}

/// Opens one queue without offloads on a persistent device that was created as multi-queue.
pub fn reopen_without_offloads(name: &str) -> io::Result<Vec<Queue>> {
    open_queues(name, 1, 0)
}

/// Opens a multi-queue device, with or without offloads, that starts with no carrier.
pub fn open_without_carrier(name: &str, count: usize, offload: bool) -> io::Result<Vec<Queue>> {
    open_queues(name, count, libc::IFF_NO_CARRIER | if offload { libc::IFF_VNET_HDR } else { 0 })
}

fn open_queues(name: &str, count: usize, flags: i32) -> io::Result<Vec<Queue>> {
    let readers = (0..count).map(|_| attach_queue(name, flags)).collect::<io::Result<Vec<_>>>()?;
    let offloads = enable_offloads(&readers[0], flags & libc::IFF_VNET_HDR != 0)?;
    // A write to an attached queue steers that flow's replies to it, and a flow that changes queue is reordered.
    // A detached queue can still be written, and steers nothing.
    let mut queues = Vec::with_capacity(count);
    for reader in readers {
        queues.push(Queue { reader, writer: detach_queue(attach_queue(name, flags)?)?, offloads });
    }
    Ok(queues)
}

impl Queue {
    /// Wraps `descriptor`, which must be non-blocking and preserve packet boundaries.
    pub fn new(descriptor: OwnedFd, offloads: Offloads) -> io::Result<Self> {
        Ok(Self { writer: descriptor.try_clone()?.into(), reader: descriptor.into(), offloads })
    }

    /// Keeps the device, with its index and configuration, after its last queue is closed.
    #[expect(unsafe_code)]
    pub fn make_device_persistent(&self) -> io::Result<()> {
        // SAFETY: the argument is a plain integer.
        unsafe { ioctl::set_persist(self.reader.as_raw_fd(), 1) }?;
        Ok(())
    }

    /// The offloads that are enabled on the device.
    pub fn offloads(&self) -> Offloads {
        self.offloads
    }

    /// Reads one packet, which may be a GSO packet, and returns it with its virtio header.
    pub fn read<'a>(&self, buffer: &'a mut [u8; MAX_READ]) -> io::Result<(VirtioHeader, &'a mut [u8])> {
        let len = (&self.reader).read(buffer)?;
        if self.offloads == Offloads::None {
            return Ok((VirtioHeader::default(), &mut buffer[..len]));
        }
        let (header, packet) = buffer[..len].split_first_chunk_mut().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((VirtioHeader::parse(header), packet))
    }

    /// Writes one packet. `parts[0]` must be its virtio header.
    pub fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        (&self.writer).write_vectored(&parts[usize::from(self.offloads == Offloads::None)..]).map(drop)
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

#[expect(unsafe_code)]
fn attach_queue(name: &str, flags: i32) -> io::Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(DEVICE)?;
    let mut request = build_ifreq(name, libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_MULTI_QUEUE | flags);
    // SAFETY: the kernel reads and rewrites one `ifreq`, which is mutably borrowed and outlives the call.
    unsafe { ioctl::set_interface(file.as_raw_fd(), &raw mut request) }?;
    Ok(file)
}

#[expect(unsafe_code)]
fn detach_queue(file: File) -> io::Result<File> {
    // SAFETY: the kernel reads one `ifreq`, which outlives the call.
    unsafe { ioctl::set_queue(file.as_raw_fd(), &build_ifreq("", libc::IFF_DETACH_QUEUE)) }?;
    Ok(file)
}

#[expect(unsafe_code)]
fn enable_offloads(file: &File, is_offload_enabled: bool) -> io::Result<Offloads> {
    const TCP: u32 = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6;
    // SAFETY: the argument is a plain integer.
    let enable = |flags: u32| unsafe { ioctl::set_offload(file.as_raw_fd(), flags as i32) };
    if !is_offload_enabled {
        // A persistent device retains the offloads that its previous user enabled.
        return Ok(enable(0).map(|_| Offloads::None)?);
    }
    let with_udp = enable(TCP | libc::TUN_F_USO4 | libc::TUN_F_USO6).map(|_| Offloads::TcpAndUdp);
    Ok(with_udp.or_else(|_| enable(TCP).map(|_| Offloads::Tcp))?)
}

fn build_ifreq(name: &str, flags: i32) -> libc::ifreq {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (character, byte) in ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *character = byte as libc::c_char;
    }
    libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags as i16 } }
}
