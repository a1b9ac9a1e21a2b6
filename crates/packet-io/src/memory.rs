//! In-memory implementations of [`InnerIo`] and [`OuterIo`] for tests. They need no privileges and no network.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::offload::{Coalescer, VirtioHeader};
use crate::socket::{BatchReceiver, Destination, RecvMeta, SendResult, SocketKind};
use crate::tun::MAX_READ;
use crate::{InnerIo, OuterIo};

/// Replaces a TUN queue without offloads.
#[derive(Default)]
pub struct MemoryTun {
    injected: PollableQueue<Vec<u8>>,
    written: PollableQueue<Vec<u8>>,
}

/// Replaces a UDP socket from which exactly one other socket is reachable.
pub struct MemorySocket {
    address: SocketAddr,
    peer_address: SocketAddr,
    receive_queue: Arc<PollableQueue<Datagram>>,
    peer_receive_queue: Arc<PollableQueue<Datagram>>,
}

/// The receive state of a [`MemorySocket`].
pub struct MemoryReceiver {
    slot_count: usize,
    last_batch: Vec<Datagram>,
}

struct Datagram {
    source: SocketAddr,
    destination: IpAddr,
    traffic_class: u8,
    bytes: Vec<u8>,
}

/// A FIFO whose descriptor is readable while it is not empty.
struct PollableQueue<T> {
    items: Mutex<VecDeque<T>>,
    /// A semaphore that counts `items`, and changes only under their lock.
    item_count: EventFd,
}

const SLOT_LEN: usize = BatchReceiver::buffer_len(1);

impl MemoryTun {
    /// Queues `packet` for a worker to read.
    pub fn inject_packet(&self, packet: &[u8]) {
        self.injected.push(packet.to_vec());
    }

    /// Removes and returns the oldest packet that a worker has written.
    pub fn pop_written_packet(&self) -> Option<Vec<u8>> {
        self.written.pop()
    }
}

impl InnerIo for MemoryTun {
    fn read_batch<T>(
        &self,
        buffer: &mut [u8; MAX_READ],
        mut handle_packet: impl FnMut(VirtioHeader, &mut [u8]) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        while let Some(packet) = self.injected.pop() {
            let copy = &mut buffer[..packet.len()];
            copy.copy_from_slice(&packet);
            if let ControlFlow::Break(value) = handle_packet(VirtioHeader::default(), copy) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn write_batch(&self, coalescer: &mut Coalescer, buffer: &[u8]) -> u64 {
        coalescer.flush(buffer, |parts| match parts {
            [_virtio_header, packet] => self.write_packet(packet),
            // The coalescer then writes the packets of the run individually.
            _ => Err(io::ErrorKind::Unsupported.into()),
        })
    }

    fn write_packet(&self, packet: &[u8]) -> io::Result<()> {
        self.written.push(packet.to_vec());
        Ok(())
    }
}

impl AsFd for MemoryTun {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.injected.item_count.as_fd()
    }
}

impl MemorySocket {
    /// Creates two connected sockets with the local addresses `addresses`.
    pub fn create_pair(addresses: [SocketAddr; 2]) -> [Self; 2] {
        let queues: [Arc<PollableQueue<Datagram>>; 2] = Default::default();
        [(0, 1), (1, 0)].map(|(local, peer)| Self {
            address: addresses[local],
            peer_address: addresses[peer],
            receive_queue: queues[local].clone(),
            peer_receive_queue: queues[peer].clone(),
        })
    }
}

impl OuterIo for MemorySocket {
    type Receiver = MemoryReceiver;
    type Sender = ();

    fn create_receiver(slots: usize) -> MemoryReceiver {
        MemoryReceiver { slot_count: slots, last_batch: Vec::new() }
    }

    fn kind(&self) -> SocketKind {
        SocketKind { is_ipv4: self.address.is_ipv4(), in_udp: true }
    }

    fn port(&self) -> u16 {
        self.address.port()
    }

    fn receive_batch(&self, receiver: &mut MemoryReceiver, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        receiver.last_batch.clear();
        for slot in buffer.as_chunks_mut::<SLOT_LEN>().0.iter_mut().take(receiver.slot_count) {
            let Some(datagram) = self.receive_queue.pop() else { break };
            slot[..datagram.bytes.len()].copy_from_slice(&datagram.bytes);
            receiver.last_batch.push(datagram);
        }
        if receiver.last_batch.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok((receiver.last_batch.len(), !self.receive_queue.is_empty()))
    }

    fn get_meta(&self, receiver: &MemoryReceiver, _buffer: &[u8], slot: usize) -> RecvMeta {
        let Datagram { bytes, traffic_class, .. } = &receiver.last_batch[slot];
        let start = slot * SLOT_LEN;
        RecvMeta { slot, bytes: start..start + bytes.len(), datagram_len: SLOT_LEN, traffic_class: *traffic_class }
    }

    fn get_source_address(receiver: &MemoryReceiver, slot: usize) -> Option<SocketAddr> {
        Some(receiver.last_batch[slot].source)
    }

    fn get_local_address(receiver: &MemoryReceiver, meta: &RecvMeta) -> Option<IpAddr> {
        Some(receiver.last_batch[meta.slot].destination)
    }

    fn send_batch(
        &self,
        _sender: &mut (),
        (destination, traffic_class): (&Destination, u8),
        buffer: &[u8],
        datagrams: &[Range<usize>],
        _use_gso: bool,
    ) -> SendResult {
        if destination.remote != self.peer_address {
            return SendResult { failed_count: datagrams.len() as u64, gso_error: None };
        }
        for range in datagrams {
            self.peer_receive_queue.push(Datagram {
                source: SocketAddr::new(destination.local, self.port()),
                destination: destination.remote.ip(),
                traffic_class,
                bytes: buffer[range.clone()].to_vec(),
            });
        }
        SendResult::default()
    }
}

impl AsFd for MemorySocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receive_queue.item_count.as_fd()
    }
}

impl<T> Default for PollableQueue<T> {
    fn default() -> Self {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_SEMAPHORE;
        Self { items: Mutex::default(), item_count: EventFd::from_flags(flags).expect("cannot create an eventfd") }
    }
}

impl<T> PollableQueue<T> {
    fn push(&self, item: T) {
        let mut items = self.items.lock().unwrap();
        items.push_back(item);
        self.item_count.write(1).unwrap();
    }

    fn pop(&self) -> Option<T> {
        let mut items = self.items.lock().unwrap();
        let item = items.pop_front()?;
        self.item_count.read().unwrap();
        Some(item)
    }

    fn is_empty(&self) -> bool {
        self.items.lock().unwrap().is_empty()
    }
}
