"""Detects unencrypted traffic on a link, and sends spoofed plaintext packets."""

import ipaddress
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .capture import Capture
from .host import Host
from .lab import OUTER_NETWORKS, ROUTER_HOST_NUMBER, Lab, Site, get_address_family, get_ip_version
from .polling import wait_until
from .sprat import Sprat, get_binary
from .traffic import open_udp_socket

SECRET = b"for the far site only"
# By IP version, the socket option that allows binding to a non-local address.
TRANSPARENT_OPTION = {4: (socket.SOL_IP, 19), 6: (socket.IPPROTO_IPV6, 75)}


def run_sprat(host: Host, *arguments: object) -> str:
    """Runs a sprat command and returns its stdout. Raises if it fails."""
    return host.run(get_binary(), *map(str, arguments))


def build_network(lab: Lab, ip_version: int = 4) -> tuple[Host, Site, Site, Site]:
    """Builds a router that can forward cleartext, sites `a` and `b`, and a LAN host behind `a`."""
    router, (a, b) = lab.add_routed_sites(2, ip_version)
    if ip_version == 6:
        a, b = a.add_inner_address("fd00:1::1"), b.add_inner_address("fd00:2::1")
    lan = lab.add_lan_host(a)
    router.run_ip(f"route add {a.subnet} via {a.outer}")
    wait_until(
        "the LAN", lambda: not router.run_unchecked("ping", "-c1", "-W0.3", lan.inner).returncode
    )
    return router, a, b, lan


def wait_for_daemon_exit(daemon: Sprat) -> None:
    wait_until("both processes to exit", lambda: not daemon.process.list_session_pids())


def send_secret(sender: socket.socket, address: str) -> None:
    # A guard may make the send fail immediately.
    with suppress(OSError):
        sender.sendto(SECRET, (address, 9))


@contextmanager
def send_secrets_in_background(senders: Sequence[socket.socket], address: str) -> Iterator[None]:
    """Sends `SECRET` to `address` about 1,000 times per second from each of `senders`."""
    stop_event = threading.Event()

    def send_until_stopped() -> None:
        while not stop_event.wait(0.001):
            for sender in senders:
                send_secret(sender, address)

    thread = threading.Thread(target=send_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def count_leaked_packets(capture: Capture) -> int:
    return sum(SECRET in packet for packet in capture.get_captured_packets())


def leaks_cleartext(router: Host, sender: Site, address: str, bound: bool = True) -> bool:
    """Whether a datagram for `address` reaches the router's `port1` unencrypted."""
    capture = Capture(router, "port1")
    unbound_socket = sender.host.open_socket(get_address_family(address), socket.SOCK_DGRAM)
    send_secret(open_udp_socket(sender) if bound else unbound_socket, address)
    # Packets are not reordered, so a leaked datagram is captured before these pings complete.
    if sender.host.directory.name.endswith("-lan"):
        sender.host.run(
            "ping", "-nc1", "-W5", str(ipaddress.ip_network(sender.subnet)[ROUTER_HOST_NUMBER])
        )
    router.run("ping", "-nc1", "-W5", OUTER_NETWORKS[get_ip_version(sender.outer)][0].format(1))
    return count_leaked_packets(capture) > 0


def accepts_spoofed_packet(router: Host, source: str, target: Site) -> bool:
    """Whether `target` receives a plaintext datagram from the router with a spoofed `source`."""
    receiver = open_udp_socket(target)
    spoofing_socket = router.open_socket(get_address_family(source), socket.SOCK_DGRAM)
    spoofing_socket.setsockopt(*TRANSPARENT_OPTION[get_ip_version(source)], 1)
    spoofing_socket.bind((source, 0))
    spoofing_socket.sendto(b"forged", receiver.getsockname())
    control_socket = router.open_socket(get_address_family(source), socket.SOCK_DGRAM)
    control_socket.sendto(b"honest", receiver.getsockname())
    return receiver.recv(100) == b"forged"
