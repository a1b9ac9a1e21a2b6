"""Measures how fast a hub establishes tunnels when many branches initiate at once."""

import ipaddress
import socket
import struct
import time
from dataclasses import dataclass, replace

from harness import sprat
from harness.keys import PSK
from harness.lab import Lab, Site
from harness.polling import wait_until
from harness.process import Process
from harness.strongswan import Section, StrongSwan, make_connection, merge_sections
from harness.traffic import wait_until_reachable

ESP_PROPOSAL = "aes128gcm16"
CLASSICAL_PROPOSAL = "aes128gcm16-prfsha256-x25519"
HYBRID_PROPOSAL = f"{CLASSICAL_PROPOSAL}-ke1_mlkem768"
OUTER_NETWORK, INNER_NETWORK = (
    ipaddress.IPv4Network("198.18.0.0/16"),
    ipaddress.IPv4Network("10.128.0.0/9"),
)
MAX_TUNNELS = 10_000
ESTABLISH_TIMEOUT = 120

ETH_P_ALL, SO_TIMESTAMPNS = 3, 35
IKE_AUTH, RESPONSE_FLAG = 35, 0x20


@dataclass(frozen=True)
class Branch:
    name: str
    site: Site

    @property
    def identity(self) -> str:
        return f"{self.name}.example"

    @property
    def psk(self) -> str:
        return f"{PSK}-{self.name}"


def measure_establishment(lab: Lab, hub_name: str, count: int) -> dict[str, float]:
    """One daemon acts as all branches, each with its own address, identity, key and subnet."""
    hub, branch_site = lab.add_two_sites()
    subnets = (ipaddress.IPv4Network((INNER_NETWORK[n << 8], 24)) for n in range(count))
    branches = [
        Branch(
            f"branch{n}",
            Site(branch_site.host, str(OUTER_NETWORK[n + 1]), str(subnet[1]), str(subnet)),
        )
        for n, subnet in enumerate(subnets)
    ]
    branch_site.host.run_ip(*(f"addr add {branch.site.outer} dev lo" for branch in branches))
    sample_sites = [
        branch.site.add_inner_address(branch.site.inner) for branch in {branches[0], branches[-1]}
    ]
    hub.host.run_ip(f"route add {OUTER_NETWORK} via {branch_site.outer}")
    wait_until_reachable(
        replace(branch_site, inner=branch_site.outer), replace(hub, inner=hub.outer)
    )

    start_hub, ike = HUBS[hub_name]
    daemon = start_hub(hub, branches, ike)
    tunnels = [
        sprat.make_tunnel(
            branch.site,
            hub,
            **make_shared_settings(branch, ike),
            local=branch.site.outer,
            local_id=branch.identity,
        )
        for branch in branches
    ]
    capture, cpu_before = IkeCapture(branch_site), daemon.get_cpu_seconds()
    branch_daemon = sprat.Sprat.configure(branch_site, tunnels).launch()
    # Status requests would slow the initiator, so they start after the last IKE_AUTH response.
    wait_until(
        "every IKE_AUTH response",
        lambda: len(capture.read_pending().auth_response_times) >= count,
        ESTABLISH_TIMEOUT,
    )
    branch_daemon.wait_until_ready()

    def are_all_up() -> bool:
        return all(tunnel["state"] == "up" for tunnel in branch_daemon.get_status()["tunnels"])

    wait_until("every tunnel", are_all_up, ESTABLISH_TIMEOUT)
    metrics = {
        "seconds": max(capture.read_pending().auth_response_times.values())
        - capture.first_message_time,
        "hub CPU s": daemon.get_cpu_seconds() - cpu_before,
        "hub MB": daemon.get_peak_memory_mb(),
        "messages": capture.message_count,
    }
    for site in sample_sites:
        wait_until_reachable(site, hub)
    return metrics


class IkeCapture:
    """Records the IKE messages on a site's link, with the kernel's timestamps."""

    def __init__(self, site: Site) -> None:
        self._socket = site.host.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self._socket.bind(("wan", ETH_P_ALL))
        self._socket.setblocking(False)
        self.first_message_time = time.time() + ESTABLISH_TIMEOUT
        self.message_count = 0
        # The time of the first IKE_AUTH response, by initiator SPI.
        self.auth_response_times: dict[bytes, float] = {}

    def read_pending(self) -> IkeCapture:
        while True:
            try:
                packet, [(_, _, timespec)], _, _ = self._socket.recvmsg(64, 64)
            except BlockingIOError:
                return self
            if packet[0] == 0x45 and packet[9] == socket.IPPROTO_UDP and len(packet) == 64:
                seconds, nanoseconds = struct.unpack("@ll", timespec)
                self._record_message(
                    packet[28:].removeprefix(bytes(4)), seconds + nanoseconds / 1e9
                )

    def _record_message(self, header: bytes, timestamp: float) -> None:
        self.message_count += 1
        self.first_message_time = min(self.first_message_time, timestamp)
        if header[18] == IKE_AUTH and header[19] & RESPONSE_FLAG:
            self.auth_response_times.setdefault(header[:8], timestamp)


def make_shared_settings(branch: Branch, ike: str) -> sprat.Table:
    return {"name": branch.name, "psk": branch.psk, "ike": [ike], "esp": [ESP_PROPOSAL]}


def start_sprat(hub: Site, branches: list[Branch], ike: str) -> Process:
    tunnels = (
        sprat.make_responder_tunnel(
            hub, branch.site, **make_shared_settings(branch, ike), remote_id=branch.identity
        )
        for branch in branches
    )
    return sprat.start_daemon(hub, *tunnels).process


def start_strongswan(hub: Site, branches: list[Branch], ike: str) -> Process:
    connections = {
        branch.name: make_responder_connection(hub, branch.site, branch.identity, ike)
        for branch in branches
    }
    return run_strongswan(hub, branches, connections)


def start_pooled_strongswan(hub: Site, branches: list[Branch], ike: str) -> Process:
    """Uses one connection: lookup is faster, but any branch can claim another's subnet."""
    all_branches = replace(branches[0].site, subnet=str(INNER_NETWORK))
    return run_strongswan(
        hub, branches, {"pool": make_responder_connection(hub, all_branches, "%any", ike)}
    )


def make_responder_connection(hub: Site, peer: Site, identity: str, ike: str) -> Section:
    changes = {"remote_addrs": "%any", "remote": {"id": identity}}
    return merge_sections(make_connection(hub, peer, ESP_PROPOSAL, ike), changes)


def run_strongswan(hub: Site, branches: list[Branch], connections: Section) -> Process:
    secrets = {
        f"ike-{branch.name}": {"id": branch.identity, "secret": f'"{branch.psk}"'}
        for branch in branches
    }
    config = {"connections": {"site": None, **connections}, "secrets": {"ike": None, **secrets}}
    # As strongSwan advises for many tunnels. The harness waits for a line of the job log.
    tuning = {
        "ikesa_table_size": 1024,
        "ikesa_table_segments": 16,
        "filelog": {"stderr": {"default": 0, "job": 1}},
    }
    return StrongSwan(hub, branches[0].site, swanctl=config, charon=tuning).process


HUBS = {
    "sprat": (start_sprat, CLASSICAL_PROPOSAL),
    "sprat:mlkem": (start_sprat, HYBRID_PROPOSAL),
    "strongswan": (start_strongswan, CLASSICAL_PROPOSAL),
    "strongswan:pooled": (start_pooled_strongswan, CLASSICAL_PROPOSAL),
}
