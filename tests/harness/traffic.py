"""Ordinary traffic between the inner addresses of two sites."""

import random
import re
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from .lab import Site, get_address_family
from .polling import DEFAULT_TIMEOUT, wait_until

UDP_SEGMENT = 103


def ping(a: Site, b: Site, *options: str, timeout: float = DEFAULT_TIMEOUT) -> list[float]:
    """Returns the round-trip time of each answered echo request, in microseconds."""
    output = a.host.run_unchecked(
        "ping", "-n", *options, "-I", a.inner, b.inner, timeout=timeout
    ).stdout
    return [float(milliseconds) * 1000 for milliseconds in re.findall(r"time=([\d.]+)", output)]


def can_ping(a: Site, b: Site, *options: str) -> bool:
    """Whether a single echo request is answered."""
    return bool(ping(a, b, "-c1", "-W5", *options))


def wait_until_reachable(a: Site, b: Site, timeout: float = 30) -> None:
    wait_until(f"{b.inner} to answer {a.inner}", lambda: ping(a, b, "-c1", "-W0.2"), timeout)


def get_route(site: Site, destination: str) -> str:
    return site.host.run_ip(f"route get {destination}")


def open_udp_socket(site: Site, port: int = 0) -> socket.socket:
    udp_socket = site.host.open_socket(get_address_family(site.inner), socket.SOCK_DGRAM)
    udp_socket.bind((site.inner, port))
    return udp_socket


def open_udp_pair(a: Site, b: Site) -> tuple[socket.socket, socket.socket]:
    socket_a, socket_b = open_udp_socket(a), open_udp_socket(b)
    socket_a.connect(socket_b.getsockname())
    socket_b.connect(socket_a.getsockname())
    return socket_a, socket_b


def send_segmented(
    sender: socket.socket, datagrams: Sequence[bytes], destination: tuple[str, int]
) -> None:
    """Sends `datagrams` in one UDP GSO call. Only the last may be shorter than the first."""
    size = len(datagrams[0]).to_bytes(2, sys.byteorder)
    sender.sendmsg(datagrams, [(socket.IPPROTO_UDP, UDP_SEGMENT, size)], 0, destination)


def can_transfer_tcp(
    a: Site,
    b: Site,
    size: int = 200_000,
    mss: int | None = None,
    on_connect: Callable[[], object] = lambda: None,
) -> bool:
    """Whether `size` bytes arrive unchanged in each direction of one connection."""
    listener = b.host.open_socket(get_address_family(b.inner), socket.SOCK_STREAM)
    listener.bind((b.inner, 0))
    listener.listen()
    client = a.host.open_socket(get_address_family(a.inner), socket.SOCK_STREAM)
    if mss is not None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss)
    client.bind((a.inner, 0))
    client.connect(listener.getsockname())
    data = random.Random(size).randbytes(size)
    with listener, client, listener.accept()[0] as server:
        server.settimeout(client.gettimeout())
        on_connect()
        return _transfer(data, client, server) == data and _transfer(data, server, client) == data


def _transfer(data: bytes, sender: socket.socket, receiver: socket.socket) -> bytes:
    with ThreadPoolExecutor(1) as pool, receiver.makefile("rb") as stream:
        send_future = pool.submit(sender.sendall, data)
        received = stream.read(len(data))
        send_future.result()
    return received
