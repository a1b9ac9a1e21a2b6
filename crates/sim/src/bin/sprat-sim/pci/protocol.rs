//! The messages of QEMU's `x-pci-proxy-dev`. They are C structs of a 64-bit machine, in its own byte order.

use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

const SYNC_SYSMEM: u32 = 0;
const RET: u32 = 1;
const PCI_CFGWRITE: u32 = 2;
const PCI_CFGREAD: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const SET_IRQFD: u32 = 6;
const DEVICE_RESET: u32 = 7;

/// The command, padding, and the body's length.
const HEADER_BYTES: usize = 16;
const MAX_REGIONS: usize = 8;
/// Of `SYNC_SYSMEM`, which has three arrays: addresses, lengths and file offsets.
const MAX_BODY_BYTES: usize = 3 * MAX_REGIONS * 8;

pub enum Request {
    /// All of the guest's RAM, replacing the previous regions.
    GuestMemory(Vec<Region>),
    InterruptDescriptors,
    Configuration(Access),
    /// At an address of the guest's, not at an offset.
    Bar(Access),
    Reset,
}

pub struct Region {
    pub address: u64,
    pub bytes: u64,
    pub file: OwnedFd,
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    /// From 1 to 8.
    pub bytes: usize,
    /// `None` for a read.
    pub written: Option<u64>,
}

/// `None` once QEMU has disconnected.
pub fn receive(mut qemu: &UnixStream) -> Result<Option<Request>> {
    let Some((header, files)) = receive_header(qemu)? else { return Ok(None) };
    let (command, length) = (u32_at(&header, 0), u64_at(&header, 8));
    ensure!(length <= MAX_BODY_BYTES as u64, "command {command} has a body of {length} bytes");
    let mut body = [0; MAX_BODY_BYTES];
    qemu.read_exact(&mut body[..length as usize])?;

    let access = |address, value, bytes: u32, is_write: bool| {
        ensure!((1..=8).contains(&bytes), "command {command} is an access of {bytes} bytes");
        Ok(Access { address, bytes: bytes as usize, written: is_write.then_some(value) })
    };
    let region = |(n, file)| {
        let [address, bytes, offset] = [0, 1, 2].map(|array| u64_at(&body, 8 * (array * MAX_REGIONS + n)));
        Region { address, bytes, file, offset }
    };
    Ok(Some(match command {
        SYNC_SYSMEM => Request::GuestMemory((0..MAX_REGIONS).zip(files).map(region).collect()),
        PCI_CFGWRITE | PCI_CFGREAD => {
            let [address, value, bytes] = [0, 4, 8].map(|field_offset| u32_at(&body, field_offset));
            Request::Configuration(access(address.into(), value.into(), bytes, command == PCI_CFGWRITE)?)
        }
        BAR_WRITE | BAR_READ => {
            Request::Bar(access(u64_at(&body, 0), u64_at(&body, 8), u32_at(&body, 16), command == BAR_WRITE)?)
        }
        SET_IRQFD => Request::InterruptDescriptors,
        DEVICE_RESET => Request::Reset,
        _ => bail!("command {command} is unknown; the board implements the protocol of QEMU 7.2"),
    }))
}

pub fn reply(mut qemu: &UnixStream, value: u64) -> io::Result<()> {
    let mut message = [0; HEADER_BYTES + 8];
    message[..4].copy_from_slice(&RET.to_ne_bytes());
    message[8..HEADER_BYTES].copy_from_slice(&8u64.to_ne_bytes());
    message[HEADER_BYTES..].copy_from_slice(&value.to_ne_bytes());
    qemu.write_all(&message)
}

#[expect(unsafe_code)]
fn receive_header(qemu: &UnixStream) -> Result<Option<([u8; HEADER_BYTES], Vec<OwnedFd>)>> {
    let (mut header, mut space) = ([0; HEADER_BYTES], nix::cmsg_space!([RawFd; MAX_REGIONS]));
    let mut parts = [IoSliceMut::new(&mut header)];
    let received = match recvmsg::<()>(qemu.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_WAITALL) {
        Err(Errno::ECONNRESET) => return Ok(None),
        received => received?,
    };
    let mut files = Vec::new();
    for message in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = message {
            // SAFETY: the kernel has just opened these for us, so nothing else owns them.
            files.extend(descriptors.into_iter().map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }));
        }
    }
    Ok((received.bytes == HEADER_BYTES).then_some((header, files)))
}

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|n| bytes[offset + n]))
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(std::array::from_fn(|n| bytes[offset + n]))
}
