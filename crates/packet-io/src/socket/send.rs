//! Batched send with `sendmmsg`. Runs of equal-length datagrams are passed as one message for the kernel to segment
//! (GSO).

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;
use socket2::SockAddr;

use super::control::ControlBuffer;
use super::{Destination, Socket, SocketKind};

/// The reusable message headers for `sendmmsg`.
pub struct BatchSender {
    headers: Vec<libc::mmsghdr>,
    messages: Vec<Message>,
}

/// The result of sending a batch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SendResult {
    /// The number of datagrams that the kernel rejected.
    pub failed_count: u64,
    /// The error of a rejected GSO send, whose datagrams were then sent individually.
    pub gso_error: Option<Errno>,
}

struct Message {
    bytes: libc::iovec,
    control: ControlBuffer,
    /// The indices of the datagrams in this message.
    datagrams: Range<usize>,
}

/// The maximum number of segments per send that every supported kernel accepts.
const MAX_SEGMENTS: usize = 64;
/// The maximum UDP payload length over IPv4.
const MAX_GSO_BYTES: usize = 65507;
const MAX_MESSAGES_PER_CALL: usize = 64;
const UDP_OVER_IPV4: SocketKind = SocketKind { is_ipv4: true, in_udp: true };

impl Default for BatchSender {
    fn default() -> Self {
        Self { headers: Vec::with_capacity(MAX_MESSAGES_PER_CALL), messages: Vec::with_capacity(MAX_MESSAGES_PER_CALL) }
    }
}

impl BatchSender {
    /// Sends the byte ranges `datagrams` of `buffer` in order. If `use_gso` is true, contiguous datagrams may be sent
    /// as one message.
    pub fn send(
        &mut self,
        socket: &Socket,
        (destination, traffic_class): (&Destination, u8),
        buffer: &[u8],
        datagrams: &[Range<usize>],
        mut use_gso: bool,
    ) -> SendResult {
        // A raw IPv6 socket reads the port as a protocol number.
        let mut remote = destination.remote;
        remote.set_port(if destination.in_udp { remote.port() } else { 0 });
        let (address, control) =
            (SockAddr::from(remote), build_common_control(destination.local, remote, traffic_class));
        let (mut next, mut sent) = (0, SendResult::default());
        while next < datagrams.len() {
            self.build_messages(&control, buffer, datagrams, next, use_gso && socket.supports_gso);
            let mut result = self.send_messages(socket, &address);
            if result == Err(Errno::EMSGSIZE) && self.messages[0].datagrams.len() == 1 && socket.kind == UDP_OVER_IPV4 {
                result = socket.with_fragmentation(|| self.send_messages(socket, &address));
            } else if result.is_err() && socket.discard_errors() {
                result = self.send_messages(socket, &address);
            }
            match result {
                Ok(accepted_count) => next = self.messages[accepted_count - 1].datagrams.end,
                // EIO: the interface has no checksum offload. EINVAL and EMSGSIZE: a segment exceeds the path MTU.
                Err(error @ (Errno::EIO | Errno::EINVAL | Errno::EMSGSIZE)) if self.messages[0].datagrams.len() > 1 => {
                    (use_gso, sent.gso_error) = (false, Some(error));
                }
                Err(Errno::EINTR) => {}
                Err(_) => {
                    sent.failed_count += self.messages[0].datagrams.len() as u64;
                    next = self.messages[0].datagrams.end;
                }
            }
        }
        sent
    }

    fn build_messages(
        &mut self,
        control: &ControlBuffer,
        buffer: &[u8],
        datagrams: &[Range<usize>],
        mut next: usize,
        use_gso: bool,
    ) {
        self.messages.clear();
        while next < datagrams.len() && self.messages.len() < MAX_MESSAGES_PER_CALL {
            let count = if use_gso { count_gso_segments(&datagrams[next..]) } else { 1 };
            let bytes = &buffer[datagrams[next].start..datagrams[next + count - 1].end];
            let mut control = control.clone();
            if count > 1 {
                control.push(libc::SOL_UDP, libc::UDP_SEGMENT, &(datagrams[next].len() as u16).to_ne_bytes());
            }
            let bytes = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
            self.messages.push(Message { bytes, control, datagrams: next..next + count });
            next += count;
        }
    }

    /// Returns the number of messages that the kernel accepted, or the error for the first.
    #[expect(unsafe_code)]
    fn send_messages(&mut self, socket: &Socket, address: &SockAddr) -> Result<usize, Errno> {
        self.headers.clear();
        for message in &mut self.messages {
            // SAFETY: `mmsghdr` is integers and pointers, for which zero is valid.
            let mut entry: libc::mmsghdr = unsafe { std::mem::zeroed() };
            let header = &mut entry.msg_hdr;
            (header.msg_name, header.msg_namelen) = (address.as_ptr().cast_mut().cast(), address.len());
            (header.msg_iov, header.msg_iovlen) = (&raw mut message.bytes, 1);
            (header.msg_controllen, header.msg_control) =
                (message.control.len as _, (&raw mut message.control.bytes).cast());
            self.headers.push(entry);
        }
        // SAFETY: the headers point at `address`, at the messages, and at the buffer that `send` still borrows.
        // The kernel writes only to the headers.
        let accepted_count =
            unsafe { libc::sendmmsg(socket.as_raw_fd(), self.headers.as_mut_ptr(), self.headers.len() as u32, 0) };
        Errno::result(accepted_count).map(|accepted_count| accepted_count as usize)
    }
}

/// Counts the leading datagrams that fit one GSO send: contiguous, and of equal length except for a shorter last one.
fn count_gso_segments(datagrams: &[Range<usize>]) -> usize {
    let first = &datagrams[0];
    let continues = |pair: &&[Range<usize>]| {
        let (last, next) = (&pair[0], &pair[1]);
        last.len() == first.len()
            && next.start == last.end
            && next.len() <= first.len()
            && next.end - first.start <= MAX_GSO_BYTES
    };
    1 + datagrams.windows(2).take(MAX_SEGMENTS - 1).take_while(continues).count()
}

fn build_common_control(local: IpAddr, remote: SocketAddr, traffic_class: u8) -> ControlBuffer {
    let mut control = ControlBuffer::EMPTY;
    // `in_pktinfo` and `in6_pktinfo`, with only the source address set.
    let mut info = [0; 20];
    match local {
        IpAddr::V4(local) => {
            info[4..8].copy_from_slice(&local.octets());
            control.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &info[..12]);
        }
        IpAddr::V6(local) => {
            info[..16].copy_from_slice(&local.octets());
            control.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &info);
        }
    }
    if traffic_class != 0 {
        let (level, kind) =
            if remote.is_ipv4() { (libc::IPPROTO_IP, libc::IP_TOS) } else { (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) };
        control.push(level, kind, &i32::from(traffic_class).to_ne_bytes());
    }
    control
}
