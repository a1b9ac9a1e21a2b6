//! The outer sockets, UDP and raw ESP (protocol 50), which transfer a batch of datagrams per system call.

mod control;
mod option;
mod receive;
mod send;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Mutex;

use nix::libc;
use nix::sys::socket::{MsgFlags, recv};
pub use receive::{BatchReceiver, RecvMeta};
pub use send::{BatchSender, SendResult};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Protocol, Type};

/// A non-blocking UDP or raw ESP socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct Socket {
    #[serde(with = "sprat_ipc::descriptor")]
    descriptor: OwnedFd,
    kind: SocketKind,
    port: u16,
    /// Held while fragmentation is enabled on the socket.
    fragmentation_lock: Mutex<()>,
    /// Whether the kernel segments one send into several datagrams (`UDP_SEGMENT`).
    pub supports_gso: bool,
    /// Whether the kernel coalesces several datagrams into one receive (`UDP_GRO`).
    pub supports_gro: bool,
}

/// The IP version and encapsulation of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SocketKind {
    /// IPv4 if true, otherwise IPv6.
    pub is_ipv4: bool,
    /// UDP if true, otherwise raw ESP.
    pub in_udp: bool,
}

/// The outer addresses and encapsulation of outbound datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The source address.
    pub local: IpAddr,
    /// The peer's address. The port is ignored for raw ESP.
    pub remote: SocketAddr,
    /// Whether ESP is encapsulated in UDP (RFC 3948).
    pub in_udp: bool,
}

/// The kernel's route to a peer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OuterPath {
    /// The source address.
    pub local: IpAddr,
    /// The path MTU.
    pub mtu: usize,
}

/// Holds about 60 maximum-size GRO packets, so that no packet is lost while a worker is descheduled for a few
/// milliseconds.
const BUFFER_BYTES: i32 = 4 << 20;
/// Bounds the time spent draining the error queue in one call.
const MAX_DISCARDED_ERRORS: usize = 64;

impl Socket {
    /// Opens `count` UDP sockets that share `port` (`SO_REUSEPORT`). The kernel delivers all datagrams from one peer to
    /// the same socket. `offload` enables GSO and GRO where supported, and a nonzero `mark` sets `SO_MARK`.
    pub fn open_udp(is_ipv4: bool, port: u16, count: usize, offload: bool, mark: u32) -> io::Result<Vec<Self>> {
        let wildcard_address: IpAddr =
            if is_ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let mut sockets = Vec::with_capacity(count);
        for index in 0..count {
            let socket = open_socket(is_ipv4, Type::DGRAM, Protocol::UDP, mark)?;
            if is_ipv4 {
                option::set(&socket, libc::IPPROTO_IP, libc::IP_PKTINFO, 1)?;
                // By default DF is set only if a whole GSO send fits the path MTU, so the path MTU would never be
                // discovered.
                option::set(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
            } else {
                socket.set_only_v6(true)?;
                option::set(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1)?;
                option::set(&socket, libc::SOL_UDP, libc::UDP_NO_CHECK6_RX, 1)?;
            }
            // The first socket binds without `SO_REUSEPORT`, so that a port in use is an error even if its owner set
            // that option.
            socket.set_reuse_port(index > 0)?;
            socket.bind(&SocketAddr::new(wildcard_address, port).into())?;
            socket.set_reuse_port(count > 1)?;
            let try_enable = |name, value| offload && option::set(&socket, libc::SOL_UDP, name, value).is_ok();
            let (supports_gso, supports_gro) = (try_enable(libc::UDP_SEGMENT, 0), try_enable(libc::UDP_GRO, 1));
            let port = socket.local_addr()?.as_socket().map_or(port, |address| address.port());
            sockets.push(Self {
                port,
                supports_gso,
                supports_gro,
                ..Self::new(socket, SocketKind { is_ipv4, in_udp: true })
            });
        }
        Ok(sockets)
    }

    /// Opens a raw ESP socket, which requires `CAP_NET_RAW`. A nonzero `mark` sets `SO_MARK`.
    pub fn open_raw_esp(is_ipv4: bool, mark: u32) -> io::Result<Self> {
        let socket = open_socket(is_ipv4, Type::RAW, libc::IPPROTO_ESP.into(), mark)?;
        if !is_ipv4 {
            // Otherwise the kernel ignores ICMPv6 Packet Too Big errors for this socket's packets.
            option::set(&socket, libc::IPPROTO_IPV6, libc::IPV6_RECVERR, 1)?;
        }
        Ok(Self::new(socket, SocketKind { is_ipv4, in_udp: false }))
    }

    /// The IP version and encapsulation.
    pub fn kind(&self) -> SocketKind {
        self.kind
    }

    /// The local UDP port, or 0 for a raw socket.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the number of datagrams that the kernel dropped because the receive buffer was full.
    pub fn get_overflow_count(&self) -> io::Result<u64> {
        let counters: [u32; 9] = option::get(self, libc::SOL_SOCKET, libc::SO_MEMINFO)?;
        Ok(counters[libc::SK_MEMINFO_DROPS as usize].into())
    }

    fn new(socket: socket2::Socket, kind: SocketKind) -> Self {
        Self {
            descriptor: socket.into(),
            kind,
            port: 0,
            fragmentation_lock: Mutex::new(()),
            supports_gso: false,
            supports_gro: false,
        }
    }

    /// Calls `send` with fragmentation enabled. Only UDP over IPv4 otherwise rejects datagrams above the path MTU.
    fn with_fragmentation<T>(&self, send: impl FnOnce() -> T) -> T {
        let _guard = self.fragmentation_lock.lock();
        // If this fails, the send fails and is counted.
        let set = |mode| drop(option::set(self, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, mode));
        set(libc::IP_PMTUDISC_WANT);
        let result = send();
        set(libc::IP_PMTUDISC_DO);
        result
    }

    /// Drains the error queue of a raw IPv6 socket, and returns whether it held any error. Queued ICMP errors keep the
    /// socket readable and fail its next call. The kernel has already updated the path MTU from them.
    fn discard_errors(&self) -> bool {
        if self.kind != (SocketKind { is_ipv4: false, in_udp: false }) {
            return false;
        }
        let mut error_count = 0;
        while error_count < MAX_DISCARDED_ERRORS && recv(self.as_raw_fd(), &mut [], MsgFlags::MSG_ERRQUEUE).is_ok() {
            error_count += 1;
        }
        error_count > 0
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }
}

impl SocketKind {
    /// Returns the length of the outer IP and UDP headers.
    pub fn overhead(self) -> usize {
        let network = if self.is_ipv4 { sprat_ip::IPV4_HEADER_LEN } else { sprat_ip::IPV6_HEADER_LEN };
        network + if self.in_udp { sprat_ip::UDP_HEADER_LEN } else { 0 }
    }
}

impl Destination {
    /// Returns the kind of socket that sends to this destination.
    pub fn kind(&self) -> SocketKind {
        SocketKind { is_ipv4: self.remote.is_ipv4(), in_udp: self.in_udp }
    }
}

/// Queries the kernel for the source address and path MTU of packets to `remote` with firewall mark `mark`. Sends
/// nothing.
pub fn find_path(local: Option<IpAddr>, remote: SocketAddr, mark: u32) -> io::Result<OuterPath> {
    let socket = socket2::Socket::new(Domain::for_address(remote), Type::DGRAM, None)?;
    socket.set_mark(mark)?;
    if let Some(local) = local {
        socket.bind(&SocketAddr::new(local, 0).into())?;
    }
    socket.connect(&remote.into())?;
    let (level, name) =
        if remote.is_ipv4() { (libc::IPPROTO_IP, libc::IP_MTU) } else { (libc::IPPROTO_IPV6, libc::IPV6_MTU) };
    let [mtu] = option::get(&socket, level, name)?;
    Ok(OuterPath { local: UdpSocket::from(socket).local_addr()?.ip(), mtu: mtu as usize })
}

fn open_socket(is_ipv4: bool, kind: Type, protocol: Protocol, mark: u32) -> io::Result<socket2::Socket> {
    let socket =
        socket2::Socket::new(if is_ipv4 { Domain::IPV4 } else { Domain::IPV6 }, kind.nonblocking(), Some(protocol))?;
    if mark != 0 {
        socket.set_mark(mark)?;
    }
    if is_ipv4 { socket.set_recv_tos_v4(true) } else { socket.set_recv_tclass_v6(true) }?;
    // The `FORCE` options are not permitted in a user namespace, where the system-wide limit applies instead.
    for (forced, limited) in [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)] {
        let set = |name| option::set(&socket, libc::SOL_SOCKET, name, BUFFER_BYTES);
        set(forced).or_else(|_| set(limited))?;
    }
    Ok(socket)
}

#[cfg(test)]
mod tests;
