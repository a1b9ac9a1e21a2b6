"""The peer of a manually keyed tunnel. Seals and opens single ESP packets with scapy."""

import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scapy.layers.ipsec import ESP, SecurityAssociation, _ESPPlain

from .errors import HarnessError
from .keys import ManualKeys, ManualSa
from .lab import Site, get_address_family, get_ip_version
from .traffic import send_segmented

SO_NO_CHECK = 11
NEXT_HEADER = {4: socket.IPPROTO_IPIP, 6: socket.IPPROTO_IPV6}
CIPHERS = {"aes128": "AES-CBC", "3des": "3DES"}
MACS = {"md5": "HMAC-MD5-96", "sha256": "SHA2-256-128"}
# By IP version: the level, the option that sets the traffic class, and the one that reports it.
TRAFFIC_CLASS = {
    4: (socket.IPPROTO_IP, socket.IP_TOS, socket.IP_RECVTOS),
    6: (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, socket.IPV6_RECVTCLASS),
}


@dataclass(frozen=True)
class DecryptedPacket:
    inner: bytes
    sequence: int
    iv: bytes
    outer_traffic_class: int


class EspPeer:
    """The inbound and outbound SAs in `keys` are from this peer's point of view."""

    def __init__(self, site: Site, gateway: Site, keys: ManualKeys, encapsulation: str) -> None:
        self._outbound = _make_scapy_sa(keys.suite, keys.outbound)
        self._inbound = _make_scapy_sa(keys.suite, keys.inbound)
        self._sequence = 0
        is_raw = encapsulation == "raw"
        socket_type = (socket.SOCK_RAW, socket.IPPROTO_ESP) if is_raw else (socket.SOCK_DGRAM, 0)
        port = 0 if is_raw else 4500
        self._socket = site.host.open_socket(get_address_family(site.outer), *socket_type)
        self._socket.bind((site.outer, port))
        self._gateway = (gateway.outer, port)
        self._reads_ip_header = is_raw and get_ip_version(site.outer) == 4
        self._level, self._set_class_option, receive_class_option = TRAFFIC_CLASS[
            get_ip_version(site.outer)
        ]
        self._socket.setsockopt(self._level, receive_class_option, 1)

    def seal(self, inner: bytes, sequence: int | None = None, **trailer: object) -> bytes:
        """`sequence` defaults to the next number. `trailer` sets `nh`, `padding` or `padlen`."""
        if sequence is None:
            sequence = self._sequence = self._sequence + 1
        sa = self._outbound
        plaintext = _ESPPlain(spi=sa.spi, seq=sequence, iv=sa.crypt_algo.generate_iv(), data=inner)
        plaintext.nh = NEXT_HEADER.get(inner[0] >> 4, socket.IPPROTO_IPIP)
        plaintext = sa.crypt_algo.pad(plaintext)
        for field, value in trailer.items():
            setattr(plaintext, field, value)
        return bytes(
            sa.auth_algo.sign(sa.crypt_algo.encrypt(sa, plaintext, sa.crypt_key), sa.auth_key)
        )

    def send(self, *datagrams: bytes, traffic_class: int = 0) -> None:
        self._socket.setsockopt(self._level, self._set_class_option, traffic_class)
        for datagram in datagrams:
            self._socket.sendto(datagram, self._gateway)

    def send_gso_batch(self, datagrams: Sequence[bytes]) -> None:
        """Sends datagrams so that a single read with UDP_GRO returns them all."""
        send_segmented(self._socket, datagrams, self._gateway)

    def omit_udp_checksums(self) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)

    def receive(self) -> DecryptedPacket:
        datagram, [(_, _, traffic_class)], _, _ = self._socket.recvmsg(65535, 64)
        esp = ESP(datagram[20:] if self._reads_ip_header else datagram)
        sa = self._inbound
        sa.auth_algo.verify(esp, sa.auth_key)
        plaintext = sa.crypt_algo.decrypt(sa, esp, sa.crypt_key, sa.auth_algo.icv_size)
        expected = (
            sa.spi,
            NEXT_HEADER[plaintext.data[0] >> 4],
            bytes(range(1, plaintext.padlen + 1)),
        )
        if (plaintext.spi, plaintext.nh, plaintext.padding) != expected:
            raise HarnessError(f"expected (SPI, next header, padding) {expected}: {plaintext!r}")
        return DecryptedPacket(
            plaintext.data,
            plaintext.seq,
            plaintext.iv,
            int.from_bytes(traffic_class, sys.byteorder),
        )


def _make_scapy_sa(suite: str, sa: ManualSa) -> Any:
    cipher, mac = suite.split("-")
    return SecurityAssociation(
        ESP,
        spi=sa.spi,
        crypt_algo=CIPHERS[cipher],
        crypt_key=sa.encryption_key,
        auth_algo=MACS[mac],
        auth_key=sa.integrity_key,
    )
