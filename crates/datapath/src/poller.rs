//! A worker's epoll set: its packet sources, the control plane's eventfd, and the backend's completion waker.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use sprat_packet_io::{InnerIo, OuterIo};

use super::WorkerIo;

/// Waits for the events of one worker.
pub struct Poller<'a, I, O> {
    epoll: Epoll,
    io: &'a WorkerIo<I, O>,
    ready: [EpollEvent; 8],
    /// The interfaces that were deregistered after a read error.
    failed_interfaces: Vec<usize>,
    is_tun_registered: bool,
    are_sockets_registered: bool,
    pub waker: Waker,
}

pub enum PollEvent<'a, O> {
    /// The control plane sent a health check or requested shutdown.
    Control,
    /// The queue of this interface is readable.
    Tun(usize),
    /// This socket is readable.
    Socket(&'a O),
    /// The backend completed a batch.
    Completion,
}

struct EventFdWaker(EventFd);

/// The epoll token of a socket is its index in [`WorkerIo::sockets`]. That of a TUN queue is this value plus its index
/// in [`WorkerIo::tun_queues`].
const FIRST_TUN_TOKEN: u64 = 1 << 32;
const CONTROL_TOKEN: u64 = u64::MAX;
const WAKER_TOKEN: u64 = u64::MAX - 1;

impl<'a, I: InnerIo, O: OuterIo> Poller<'a, I, O> {
    pub fn new(io: &'a WorkerIo<I, O>, control_fd: &EventFd) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let wake_fd = EventFdWaker(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        // Both are edge-triggered and every write is an edge, so neither is ever read.
        for (source, token) in [(control_fd, CONTROL_TOKEN), (&wake_fd.0, WAKER_TOKEN)] {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token))?;
        }
        let (ready, waker) = ([EpollEvent::empty(); 8], Arc::new(wake_fd).into());
        Ok(Self {
            epoll,
            io,
            ready,
            failed_interfaces: Vec::new(),
            is_tun_registered: false,
            are_sockets_registered: false,
            waker,
        })
    }

    /// Registers or deregisters the TUN queues and the sockets. A readable source for which no batch is free must be
    /// deregistered, or the worker would never sleep.
    pub fn set_sources_registered(&mut self, tun: bool, sockets: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_tun_registered, tun) != tun {
            for (interface, queue) in self.io.tun_queues.iter().enumerate() {
                if let Some(queue) = queue.as_ref().filter(|_| !self.failed_interfaces.contains(&interface)) {
                    self.set_registered(queue, FIRST_TUN_TOKEN + interface as u64, tun)?;
                }
            }
        }
        if std::mem::replace(&mut self.are_sockets_registered, sockets) != sockets {
            for (index, socket) in self.io.sockets.iter().enumerate() {
                if socket.kind().in_udp || self.io.is_raw_socket_reader {
                    self.set_registered(socket, index as u64, sockets)?;
                }
            }
        }
        Ok(())
    }

    /// Permanently deregisters `interface`, which the last [`wait`](Self::wait) must have returned.
    pub fn deregister_interface(&mut self, interface: usize) -> io::Result<()> {
        self.failed_interfaces.push(interface);
        Ok(self.epoll.delete(self.io.get_tun_queue(interface))?)
    }

    /// Waits for events for up to `timeout`, or indefinitely if it is `None`.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<impl ExactSizeIterator<Item = PollEvent<'a, O>>> {
        let ready = match self.poll_ready(timeout) {
            Err(Errno::EINTR) => 0,
            ready => ready?,
        };
        Ok(self.ready[..ready].iter().map(|event| match event.data() {
            CONTROL_TOKEN => PollEvent::Control,
            WAKER_TOKEN => PollEvent::Completion,
            tun @ FIRST_TUN_TOKEN.. => PollEvent::Tun((tun - FIRST_TUN_TOKEN) as usize),
            socket => PollEvent::Socket(&*self.io.sockets[socket as usize]),
        }))
    }

    fn poll_ready(&mut self, timeout: Option<Duration>) -> nix::Result<usize> {
        let Some(timeout) = timeout else { return self.epoll.wait(&mut self.ready, EpollTimeout::NONE) };
        // The timeout of `epoll_wait` has only millisecond resolution.
        if !timeout.is_zero() {
            ppoll(&mut [PollFd::new(self.epoll.0.as_fd(), PollFlags::POLLIN)], Some(timeout.into()), None)?;
        }
        self.epoll.wait(&mut self.ready, EpollTimeout::ZERO)
    }

    fn set_registered(&self, source: impl AsFd, token: u64, is_registered: bool) -> nix::Result<()> {
        if is_registered {
            self.epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token))
        } else {
            self.epoll.delete(source)
        }
    }
}

impl Wake for EventFdWaker {
    fn wake(self: Arc<Self>) {
        // The write fails only if the eventfd counter would overflow.
        let _ = self.0.write(1);
    }
}
