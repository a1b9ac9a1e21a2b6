//! The mechanisms that deliver the device's single level-triggered interrupt to this process.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use sprat_crypto::device::Fault;

use crate::config_space::ConfigSpace;
use crate::vfio_abi;

#[derive(Serialize, Deserialize)]
pub enum Interrupt {
    /// The socket of the simulated board, which closes when the simulator exits.
    Socket(#[serde(with = "sprat_ipc::descriptor")] UnixStream),
    UioPlatform(#[serde(with = "sprat_ipc::descriptor")] File),
    UioPci(#[serde(with = "sprat_ipc::descriptor")] File, ConfigSpace),
    Vfio {
        /// An eventfd.
        #[serde(with = "sprat_ipc::descriptor")]
        event: File,
        #[serde(with = "sprat_ipc::descriptor")]
        device: File,
    },
}

impl Interrupt {
    /// Unmasks the line, which the kernel masks each time it fires.
    pub fn unmask(&self) -> Result<(), Fault> {
        let unmasked = match self {
            Self::Socket(_) => Ok(()),
            Self::UioPlatform(file) => (&*file).write_all(&1u32.to_ne_bytes()),
            Self::UioPci(_, config) => config.unmask_interrupt(),
            Self::Vfio { device, .. } => vfio_abi::unmask_interrupt(device),
        };
        unmasked.map_err(|error| Fault(format!("cannot unmask its interrupt: {error}")))
    }

    /// Consumes the event that made the descriptor readable.
    pub fn clear(&self) -> Result<(), Fault> {
        let cleared = match self {
            Self::Socket(socket) => {
                return (&*socket)
                    .read(&mut [0; 64])
                    .ok()
                    .filter(|&len| len > 0)
                    .map(drop)
                    .ok_or_else(make_disconnect_error);
            }
            Self::UioPlatform(file) | Self::UioPci(file, _) => (&*file).read_exact(&mut [0; 4]),
            Self::Vfio { event, .. } => (&*event).read_exact(&mut [0; 8]),
        };
        cleared.map_err(|error| Fault(format!("cannot read its interrupt: {error}")))
    }

    /// Whether the descriptor also reports a disconnect, and so must be watched even when the device is polled.
    pub fn signals_disconnect(&self) -> bool {
        matches!(self, Self::Socket(_))
    }

    pub fn check_alive(&self) -> Result<(), Fault> {
        // With no requested event, `poll` reports only a hang-up.
        let mut disconnect = [PollFd::new(self.as_fd(), PollFlags::empty())];
        if self.signals_disconnect() && poll(&mut disconnect, PollTimeout::ZERO) == Ok(1) {
            Err(make_disconnect_error())
        } else {
            Ok(())
        }
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(socket) => socket.as_fd(),
            Self::UioPlatform(file) | Self::UioPci(file, _) => file.as_fd(),
            Self::Vfio { event, .. } => event.as_fd(),
        }
    }
}

/// Blocks until `timeout` or until one of `sources` is readable, and returns which are.
pub fn wait<const N: usize>(sources: [BorrowedFd<'_>; N], timeout: Option<Duration>) -> Result<[bool; N], Fault> {
    let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok()).unwrap_or(PollTimeout::NONE);
    loop {
        match poll(&mut sources, timeout) {
            Ok(_) => return Ok(sources.map(|source| source.any().unwrap_or(true))),
            Err(Errno::EINTR) => {}
            Err(error) => return Err(Fault(format!("cannot wait for its interrupt: {error}"))),
        }
    }
}

fn make_disconnect_error() -> Fault {
    Fault("the simulated board has gone: its interrupt socket closed".into())
}
