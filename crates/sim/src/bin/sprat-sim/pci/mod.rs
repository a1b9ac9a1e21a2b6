//! The link to QEMU, for which the board is a PCI card. QEMU takes a connection to `pci` as `x-pci-proxy-dev,fd=N`.
//!
//! The card has an interrupt pin and shows its level in the status register, but the guest is never interrupted: QEMU
//! carries that only through KVM.

mod configuration;
mod memory;
mod protocol;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use sprat_sim::Accelerator;

use self::configuration::{Bar, Configuration};
use self::memory::PacketMemory;
pub use self::memory::Placement;
use self::protocol::{Access, Request};
use crate::board::{Board, WHOLE_REGISTER};
use crate::directory::{Directory, PCI};
use crate::serve::Link;

/// Small, since the guest's CPU is stalled while an access is pending.
const CYCLES_PER_POLL: usize = 16;
const REGISTER: usize = size_of::<u32>();
/// The value of a read that no target claims.
const NO_RESPONSE: u64 = u64::MAX;

pub struct Card {
    listener: UnixListener,
    qemu: Option<UnixStream>,
    placement: Placement,
    configuration: Configuration,
}

type CardBoard = Board<PacketMemory>;

impl Card {
    pub fn create(directory: &Directory, accelerator: Accelerator, placement: Placement) -> Result<(Self, CardBoard)> {
        let configuration = Configuration::new(placement);
        let card = Self { listener: directory.listen(PCI)?, qemu: None, placement, configuration };
        Ok((card, Board::new(accelerator, PacketMemory::new(placement))?))
    }

    /// Returns the reply, for a request that has one.
    fn handle_request(&mut self, board: &mut CardBoard, request: Request) -> Result<Option<u64>> {
        let mut reply = 0;
        match request {
            Request::GuestMemory(regions) => return board.memory.map_guest(regions).map(|()| None),
            Request::InterruptDescriptors => return Ok(None),
            Request::Reset => self.reset(board)?,
            Request::Configuration(_) if !board.is_responsive() => reply = u32::MAX.into(),
            Request::Configuration(access) => {
                reply = self.configuration.access(access, board.interrupt());
                board.memory.allow_dma(self.configuration.is_bus_master());
            }
            Request::Bar(access) => {
                reply = match self.configuration.decode(access).filter(|_| board.has_clock()) {
                    Some((Bar::Registers, access)) => access_registers(board, access)?,
                    Some((Bar::Memory, access)) => board.memory.access(access).unwrap_or(NO_RESPONSE),
                    None => NO_RESPONSE,
                }
            }
        }
        Ok(Some(reply))
    }

    fn reset(&mut self, board: &mut CardBoard) -> Result<()> {
        self.configuration = Configuration::new(self.placement);
        board.memory.allow_dma(false);
        board.reset()
    }
}

impl Link for Card {
    type Memory = PacketMemory;

    fn poll(&mut self, board: &mut CardBoard, is_readable: bool) -> Result<()> {
        match self.qemu.take_if(|_| is_readable) {
            None if is_readable => self.qemu = self.listener.accept().ok().map(|(qemu, _)| qemu),
            None => {}
            Some(qemu) => match protocol::receive(&qemu).context("in a message from QEMU")? {
                Some(request) => {
                    if let Some(reply) = self.handle_request(board, request)? {
                        // If QEMU has disconnected, the next read reports it.
                        protocol::reply(&qemu, reply).ok();
                    }
                    self.qemu = Some(qemu);
                }
                None => {
                    board.memory = PacketMemory::new(self.placement);
                    self.reset(board)?;
                }
            },
        }
        board.run(CYCLES_PER_POLL)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.qemu.as_ref().map_or(self.listener.as_fd(), AsFd::as_fd)
    }

    fn get_poll_timeout(&self) -> Option<Duration> {
        None
    }
}

/// The AXI4-Lite bridge accepts accesses within one register, and sets the strobes of the written bytes.
fn access_registers(board: &mut CardBoard, Access { address, bytes, written }: Access) -> Result<u64> {
    let lane = address as usize % REGISTER;
    let (offset, shift) = (address as usize - lane, 8 * lane);
    if lane + bytes > REGISTER {
        return Ok(NO_RESPONSE);
    }
    match written {
        None => Ok(u64::from(board.read(offset)? >> shift) & !(u64::MAX << (8 * bytes))),
        Some(value) => {
            let strobes = WHOLE_REGISTER >> (REGISTER - bytes) << lane;
            board.write_bytes(offset, (value as u32) << shift, strobes).map(|()| 0)
        }
    }
}
