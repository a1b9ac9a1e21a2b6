//! The batch-level interfaces through which a worker performs all packet I/O.
//!
//! No method blocks. A source's descriptor is readable while packets are queued in it, so a worker can wait in epoll.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::{ControlFlow, Range};
use std::os::fd::AsFd;

use crate::offload::{Coalescer, VirtioHeader};
use crate::socket::{BatchReceiver, BatchSender, Destination, RecvMeta, SendResult, Socket, SocketKind};
use crate::tun::{self, MAX_READ};

/// A source and sink of plaintext IP packets.
pub trait InnerIo: AsFd + Send + Sync + 'static {
    /// Reads each queued packet into `buffer` and passes it to `handle_packet`. Returns the value with which
    /// `handle_packet` breaks, or `None` once the queue is empty.
    fn read_batch<T>(
        &self,
        buffer: &mut [u8; MAX_READ],
        handle_packet: impl FnMut(VirtioHeader, &mut [u8]) -> ControlFlow<T>,
    ) -> io::Result<Option<T>>;

    /// Flushes `coalescer`, whose packets are in `buffer`. Returns the number of packets that could not be written.
    fn write_batch(&self, coalescer: &mut Coalescer, buffer: &[u8]) -> u64;

    /// Writes one complete packet outside any batch, such as an ICMP error.
    fn write_packet(&self, packet: &[u8]) -> io::Result<()>;
}

/// A source and sink of ESP and IKE datagrams, for one IP version and encapsulation.
pub trait OuterIo: AsFd + Send + Sync + 'static {
    /// A worker's reusable receive state. It describes the last batch received.
    type Receiver;
    /// A worker's reusable send state.
    type Sender: Default;

    /// Creates the state for receiving up to `slots` messages per batch.
    fn create_receiver(slots: usize) -> Self::Receiver;

    /// The IP version and encapsulation.
    fn kind(&self) -> SocketKind;

    /// The local UDP port, or 0 for raw ESP.
    fn port(&self) -> u16;

    /// Receives messages into `buffer`, each within its own slot, whose size [`BatchReceiver::buffer_len`] defines.
    /// Returns the number of messages, and whether more may be queued. Fails with `WouldBlock` if none is queued.
    fn receive_batch(&self, receiver: &mut Self::Receiver, buffer: &mut [u8]) -> io::Result<(usize, bool)>;

    /// Returns the metadata of the message in `slot` of the last batch, which was received into `buffer`.
    fn get_meta(&self, receiver: &Self::Receiver, buffer: &[u8], slot: usize) -> RecvMeta;

    /// Returns the source address of the message in `slot` of the last batch.
    fn get_source_address(receiver: &Self::Receiver, slot: usize) -> Option<SocketAddr>;

    /// Returns the destination address of a message of the last batch, or `None` for raw ESP.
    fn get_local_address(receiver: &Self::Receiver, meta: &RecvMeta) -> Option<IpAddr>;

    /// Sends the byte ranges `datagrams` of `buffer` in order, with the destination and traffic class in
    /// `outer_header`. If `use_gso` is true, contiguous datagrams may be sent as one message.
    fn send_batch(
        &self,
        sender: &mut Self::Sender,
        outer_header: (&Destination, u8),
        buffer: &[u8],
        datagrams: &[Range<usize>],
        use_gso: bool,
    ) -> SendResult;
}

impl InnerIo for tun::Queue {
    #[inline]
    fn read_batch<T>(
        &self,
        buffer: &mut [u8; MAX_READ],
        mut handle_packet: impl FnMut(VirtioHeader, &mut [u8]) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        loop {
            let (offload, packet) = match self.read(buffer) {
                Ok(read) => read,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            };
            if let ControlFlow::Break(value) = handle_packet(offload, packet) {
                return Ok(Some(value));
            }
        }
    }

    #[inline]
    fn write_batch(&self, coalescer: &mut Coalescer, buffer: &[u8]) -> u64 {
        coalescer.flush(buffer, |parts| self.write(parts))
    }

    fn write_packet(&self, packet: &[u8]) -> io::Result<()> {
        self.write(&[io::IoSlice::new(&VirtioHeader::default().emit()), io::IoSlice::new(packet)])
    }
}

impl OuterIo for Socket {
    type Receiver = BatchReceiver;
    type Sender = BatchSender;

    fn create_receiver(slots: usize) -> BatchReceiver {
        BatchReceiver::new(slots)
    }

    #[inline]
    fn kind(&self) -> SocketKind {
        Socket::kind(self)
    }

    fn port(&self) -> u16 {
        Socket::port(self)
    }

    #[inline]
    fn receive_batch(&self, receiver: &mut BatchReceiver, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        receiver.receive(self, buffer)
    }

    #[inline]
    fn get_meta(&self, receiver: &BatchReceiver, buffer: &[u8], slot: usize) -> RecvMeta {
        receiver.get_meta(self, buffer, slot)
    }

    #[inline]
    fn get_source_address(receiver: &BatchReceiver, slot: usize) -> Option<SocketAddr> {
        receiver.get_source_address(slot)
    }

    fn get_local_address(receiver: &BatchReceiver, meta: &RecvMeta) -> Option<IpAddr> {
        receiver.get_local_address(meta)
    }

    #[inline]
    fn send_batch(
        &self,
        sender: &mut BatchSender,
        outer_header: (&Destination, u8),
        buffer: &[u8],
        datagrams: &[Range<usize>],
        use_gso: bool,
    ) -> SendResult {
        sender.send(self, outer_header, buffer, datagrams, use_gso)
    }
}
