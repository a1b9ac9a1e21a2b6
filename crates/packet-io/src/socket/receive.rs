//! Batched receive with `recvmmsg`. With GRO, each message may contain several datagrams.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;
use socket2::{SockAddr, SockAddrStorage};

use super::Socket;
use super::control::ControlBuffer;

/// The reusable message headers for `recvmmsg`. Each message is received into its own slot of the caller's buffer.
pub struct BatchReceiver {
    headers: Box<[libc::mmsghdr]>,
    slots: Box<[Slot]>,
    /// The number of slots to pass to the next call.
    next_slot_count: usize,
}

/// The metadata of one received message.
pub struct RecvMeta {
    /// The index of the slot that holds the message.
    pub slot: usize,
    pub(crate) bytes: Range<usize>,
    pub(crate) datagram_len: usize,
    /// DSCP and ECN of the outer header.
    pub traffic_class: u8,
}

struct Slot {
    bytes: libc::iovec,
    source: SockAddrStorage,
    control: ControlBuffer,
    datagram_len: usize,
    traffic_class: u8,
}

/// Fits any datagram. The three extra cache lines keep the first bytes of the slots in different cache sets.
const SLOT_LEN: usize = 65536 + 3 * 64;

/// The target size of one call, small enough that the data is still in cache when it is decrypted and written.
const MAX_BYTES_PER_CALL: usize = 256 << 10;

/// Below the number of small packets that a default socket buffer holds, because all may be for one application socket.
const MAX_DATAGRAMS_PER_CALL: usize = 176;

impl BatchReceiver {
    /// The maximum number of datagrams that the kernel coalesces into one message.
    pub const MAX_GRO_SEGMENTS: usize = 128;

    /// Creates a receiver for up to `slots` messages per call.
    #[expect(unsafe_code)]
    pub fn new(slots: usize) -> Self {
        let slot = |_| Slot {
            bytes: libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 },
            source: SockAddrStorage::zeroed(),
            control: ControlBuffer::EMPTY,
            datagram_len: 0,
            traffic_class: 0,
        };
        // SAFETY: `mmsghdr` is integers and pointers, for which zero is valid.
        let headers = vec![unsafe { std::mem::zeroed() }; slots].into();
        Self { headers, slots: (0..slots).map(slot).collect(), next_slot_count: 1 }
    }

    /// Returns the buffer length that [`receive`](Self::receive) needs for `slots` messages. Only pages that are
    /// written become resident.
    pub const fn buffer_len(slots: usize) -> usize {
        slots * SLOT_LEN
    }

    /// Receives messages into `buffer`. Returns the number of slots filled, and whether more messages may be queued.
    #[expect(unsafe_code)]
    pub fn receive(&mut self, socket: &Socket, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        let slot_count = self.next_slot_count.min(buffer.len() / SLOT_LEN);
        let (slot_buffers, _) = buffer[..slot_count * SLOT_LEN].as_chunks_mut::<SLOT_LEN>();
        for ((header, slot), slot_buffer) in self.headers.iter_mut().zip(&mut self.slots).zip(slot_buffers) {
            slot.bytes = libc::iovec { iov_base: slot_buffer.as_mut_ptr().cast(), iov_len: slot_buffer.len() };
            let header = &mut header.msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (&raw mut slot.bytes, 1);
            (header.msg_namelen, header.msg_name) = (slot.source.size_of(), (&raw mut slot.source).cast());
            (header.msg_controllen, header.msg_control) =
                (slot.control.bytes.len() as _, (&raw mut slot.control.bytes).cast());
        }
        // SAFETY: the first `slot_count` headers were just pointed at memory that is borrowed for this whole call.
        let result = unsafe {
            libc::recvmmsg(socket.as_raw_fd(), self.headers.as_mut_ptr(), slot_count as u32, 0, std::ptr::null_mut())
        };
        let message_count = match Errno::result(result) {
            Ok(count) => count as usize,
            Err(error) => {
                socket.discard_errors();
                return Err(error.into());
            }
        };

        let (mut max_len, mut max_segments) = (1, 1);
        for (header, slot) in self.headers[..message_count].iter().zip(&mut self.slots) {
            slot.control.len = header.msg_hdr.msg_controllen as _;
            let len = header.msg_len as usize;
            slot.read_control(len);
            (max_len, max_segments) = (max_len.max(len), max_segments.max(len.div_ceil(slot.datagram_len)));
        }
        self.next_slot_count = (MAX_BYTES_PER_CALL / max_len)
            .min(MAX_DATAGRAMS_PER_CALL / max_segments)
            .max(1)
            .min(2 * message_count + 2)
            .min(self.slots.len());
        Ok((message_count, message_count == slot_count))
    }

    /// Returns the metadata of the message in `slot`. `buffer` is the one that was passed to
    /// [`receive`](Self::receive).
    #[inline]
    pub fn get_meta(&self, socket: &Socket, buffer: &[u8], slot: usize) -> RecvMeta {
        let mut bytes = slot * SLOT_LEN..slot * SLOT_LEN + self.headers[slot].msg_len as usize;
        if socket.kind.is_ipv4 && !socket.kind.in_udp {
            // Only a raw IPv4 socket includes the IP header.
            bytes.start += usize::from(buffer[bytes.start] & 0xf) * 4;
        }
        let Slot { datagram_len, traffic_class, .. } = self.slots[slot];
        RecvMeta { slot, bytes, datagram_len, traffic_class }
    }

    /// Returns the destination address of a UDP message.
    pub fn get_local_address(&self, meta: &RecvMeta) -> Option<IpAddr> {
        self.slots[meta.slot].control.messages().find_map(|message| match message {
            (libc::IPPROTO_IP, libc::IP_PKTINFO, info) => info.last_chunk::<4>().copied().map(IpAddr::from),
            (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info) => info.first_chunk::<16>().copied().map(IpAddr::from),
            _ => None,
        })
    }

    /// Returns the source address of the message in `slot`. The port is 0 for raw ESP.
    #[expect(unsafe_code)]
    #[inline]
    pub fn get_source_address(&self, slot: usize) -> Option<SocketAddr> {
        let len = self.headers[slot].msg_hdr.msg_namelen;
        // SAFETY: the storage is plain bytes, which the kernel filled with an address of the length it reported.
        unsafe { SockAddr::new(std::ptr::read(&self.slots[slot].source), len) }.as_socket()
    }
}

impl Slot {
    #[inline]
    fn read_control(&mut self, len: usize) {
        (self.datagram_len, self.traffic_class) = (len, 0);
        for message in self.control.messages() {
            match message {
                (libc::SOL_UDP, libc::UDP_GRO, &[a, b, c, d]) => {
                    self.datagram_len = u32::from_ne_bytes([a, b, c, d]) as _
                }
                (libc::IPPROTO_IP, libc::IP_TOS, &[class]) => self.traffic_class = class,
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS, &[a, b, c, d]) => {
                    self.traffic_class = u32::from_ne_bytes([a, b, c, d]) as u8
                }
                _ => {}
            }
        }
        self.datagram_len = self.datagram_len.max(1);
    }
}

impl RecvMeta {
    /// Iterates over the byte range of each datagram in the buffer. An empty message yields one empty range.
    #[inline]
    pub fn datagrams(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (Range { start, end }, step) = (self.bytes.clone(), self.datagram_len);
        (start..end.max(start + 1)).step_by(step).map(move |start| start..end.min(start + step))
    }
}
