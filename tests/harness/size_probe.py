"""Probes whether a packet of a given size is delivered or rejected with an ICMP error."""

import errno
import select
import socket
import struct
from dataclasses import dataclass

from .errors import HarnessError
from .lab import Site, get_ip_version
from .polling import DEFAULT_TIMEOUT
from .traffic import open_udp_pair

# By IP version: the level, then the options MTU_DISCOVER and RECVERR.
SOCKET_OPTIONS = {4: (socket.IPPROTO_IP, 10, 11), 6: (socket.IPPROTO_IPV6, 23, 25)}
# Sets DF, and ignores the kernel's cached path MTU.
PMTUDISC_PROBE = 3
PMTUDISC_DONT = 0
EXTENDED_ERROR = struct.Struct("=IBBBBI")
HEADER_BYTES = {4: 28, 6: 48}


@dataclass(frozen=True)
class PacketTooBig:
    mtu: int


class SizeProbe:
    """IPv6 has no DF bit: `dont_fragment=False` fragments at the last reported MTU."""

    def __init__(self, a: Site, b: Site, dont_fragment: bool = True) -> None:
        self.min_size = HEADER_BYTES[get_ip_version(a.inner)]
        self._sender, self._receiver = open_udp_pair(a, b)
        level, discover_option, error_option = SOCKET_OPTIONS[get_ip_version(a.inner)]
        self._sender.setsockopt(
            level, discover_option, PMTUDISC_PROBE if dont_fragment else PMTUDISC_DONT
        )
        self._sender.setsockopt(level, error_option, 1)
        self._poll = select.poll()
        self._poll.register(self._sender, select.POLLERR)
        self._poll.register(self._receiver, select.POLLIN)

    def send(self, size: int) -> PacketTooBig | None:
        """Sends an IP packet of `size` bytes. Returns None when it has arrived intact."""
        payload = (size.to_bytes(2) * size)[: size - self.min_size]
        self._sender.send(payload)
        ready = dict(self._poll.poll(DEFAULT_TIMEOUT * 1000))
        if not ready:
            raise HarnessError(f"a packet of {size} bytes caused no delivery and no ICMP error")
        if self._sender.fileno() in ready:
            return self._read_too_big_error()
        if self._receiver.recv(65535) != payload:
            raise HarnessError(f"a packet of {size} bytes was corrupted")
        return None

    def _read_too_big_error(self) -> PacketTooBig:
        _, [(_, _, error)], _, _ = self._sender.recvmsg(1, 256, socket.MSG_ERRQUEUE)
        error_number, *_, mtu = EXTENDED_ERROR.unpack_from(error)
        if error_number != errno.EMSGSIZE:
            raise HarnessError(f"expected EMSGSIZE, got {errno.errorcode[error_number]}")
        return PacketTooBig(mtu)
