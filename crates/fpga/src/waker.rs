//! Wakes the interrupt thread from any other thread.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};
use sprat_crypto::device::Fault;

/// An eventfd that the interrupt thread polls.
pub struct EventFdWaker(EventFd);

impl EventFdWaker {
    pub fn new() -> Result<Self, Fault> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        event.map(Self).map_err(|error| Fault(format!("cannot make an eventfd: {error}")))
    }

    pub fn wake(&self) {
        // The write fails only if the counter is full, and the thread then wakes anyway.
        _ = self.0.write(1);
    }

    /// Consumes the pending wake-ups.
    pub fn clear(&self) {
        _ = self.0.read();
    }
}

impl AsFd for EventFdWaker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
