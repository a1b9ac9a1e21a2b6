"""Run by `flood`: sends IKE_SA_INIT requests that never authenticate, and counts the replies."""

import ipaddress
import itertools
import json
import os
import signal
import socket
import struct
import sys
import time
from contextlib import suppress

IP_PKTINFO = 8
SO_RCVBUFFORCE = 33
SA, KEY_EXCHANGE, NONCE, NOTIFY = 33, 34, 40, 41
HEADER_BYTES = 28
IKE_SA_INIT, FROM_INITIATOR, X25519 = 34, 8, 31
# Limits each burst of a sender that is behind schedule, so that it still exits on time.
MAX_BURST_SIZE = 1000
# The non-ESP marker that precedes an IKE message, by UDP port.
NON_ESP_MARKERS = {500: b"", 4500: bytes(4)}


def encode_substructure(next_type: int, body: bytes) -> bytes:
    """Prepends the 4-byte header that payloads, proposals and transforms share."""
    return struct.pack("!BxH", next_type, 4 + len(body)) + body


def build_payloads() -> bytes:
    """Returns the SA, KE and Nonce payloads for aes128gcm16-prfsha256-x25519."""
    transforms = (
        encode_substructure(3, struct.pack("!BxHHH", 1, 20, 0x800E, 128))
        + encode_substructure(3, struct.pack("!BxH", 2, 5))
        + encode_substructure(0, struct.pack("!BxH", 4, X25519))
    )
    return (
        encode_substructure(KEY_EXCHANGE, encode_substructure(0, bytes([1, 1, 0, 3]) + transforms))
        + encode_substructure(NONCE, struct.pack("!Hxx", X25519) + os.urandom(32))
        + encode_substructure(0, os.urandom(32))
    )


def build_request_without_spi(first_payload: int, payloads: bytes) -> bytes:
    fields = (first_payload, 0x20, IKE_SA_INIT, FROM_INITIATOR, HEADER_BYTES + len(payloads))
    return struct.pack("!8xBBBB4xI", *fields) + payloads


class FloodSender:
    """Each request's SPI is a counter, which also selects its source address and UDP port."""

    def __init__(self, target: str, sources: str, returns_cookies: bool) -> None:
        self.counts = {"sent": 0, "handshakes": 0, "cookies": 0}
        self._source_cmsgs = [
            [(socket.IPPROTO_IP, IP_PKTINFO, bytes(4) + address.packed + bytes(4))]
            for address in ipaddress.ip_network(sources).hosts()
        ]
        self._destinations = [((target, port), marker) for port, marker in NON_ESP_MARKERS.items()]
        self._returns_cookies = returns_cookies
        self._payloads = build_payloads()
        self._first_request = build_request_without_spi(SA, self._payloads)
        self._spis = itertools.count(1)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)

    def send_new_request(self) -> None:
        self._send(next(self._spis), self._first_request)

    def receive_replies(self) -> None:
        with suppress(BlockingIOError):
            for _reply in range(MAX_BURST_SIZE):
                datagram, (_, port) = self._socket.recvfrom(2048, socket.MSG_DONTWAIT)
                reply = datagram.removeprefix(NON_ESP_MARKERS[port])
                is_cookie = reply[16] == NOTIFY
                self.counts["cookies" if is_cookie else "handshakes"] += 1
                if is_cookie and self._returns_cookies:
                    payloads = encode_substructure(SA, reply[HEADER_BYTES + 4 :]) + self._payloads
                    self._send(
                        int.from_bytes(reply[:8]), build_request_without_spi(NOTIFY, payloads)
                    )

    def _send(self, spi: int, request: bytes) -> None:
        destination, marker = self._destinations[spi % len(self._destinations)]
        source_cmsg = self._source_cmsgs[spi % len(self._source_cmsgs)]
        self._socket.sendmsg([marker, spi.to_bytes(8), request], source_cmsg, 0, destination)
        self.counts["sent"] += 1


def main(target: str, rate: str, seconds: str, sources: str, *options: str) -> None:
    sender = FloodSender(target, sources, "--return-cookies" in options)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("flooding", flush=True)
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < float(seconds):
        for _ in range(min(int(elapsed * int(rate)) - sender.counts["sent"], MAX_BURST_SIZE)):
            sender.send_new_request()
        sender.receive_replies()
        if signal.sigtimedwait([signal.SIGTERM], 0.001):
            break
    print(json.dumps({"seconds": elapsed, **sender.counts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
