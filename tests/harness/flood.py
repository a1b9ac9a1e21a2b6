"""A hub under an IKE_SA_INIT flood, with one branch established and another initiating."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from . import sprat
from .errors import HarnessError
from .flows import NumberedFlows
from .lab import Lab, Site
from .polling import DEFAULT_TIMEOUT, wait_until
from .process import Process
from .traffic import wait_until_reachable

HUB_ADDRESS, SENDER_ADDRESS = "198.18.0.1", "198.18.0.2"
# The source prefix and the sender's options. Each returned cookie costs the hub a key exchange.
FLOOD_TYPES = {
    "one-address": ["198.19.0.1/32"],
    "many-addresses": ["198.19.0.0/16"],
    "returning-cookies": ["198.19.0.0/24", "--return-cookies"],
}


@dataclass(frozen=True)
class FloodResult:
    sent: int
    seconds: float
    # Responses that the flood sender received.
    handshakes: int
    cookies: int
    # Counters of the tunnel that was established before the flood.
    datagrams: int
    lost: int
    rekeys: int
    # Time from the start of the second branch's daemon to its first echo reply.
    connect_seconds: float
    peak_mb_before: float
    peak_mb_halfway: float
    peak_mb: float
    cpu_share: float
    log_lines: int


def run_flood(lab: Lab, rate: int, seconds: float, flood_type: str) -> FloodResult:
    """Floods the hub for `seconds`, or until the second branch has connected if that is later."""
    _, (hub, established_site, new_site) = lab.add_routed_sites(3)
    gateway = sprat.start_daemon(
        hub,
        sprat.make_responder_tunnel(hub, established_site, name="steady"),
        sprat.make_responder_tunnel(hub, new_site, name="late"),
    )
    sprat.start_daemon(established_site, sprat.make_tunnel(established_site, hub, rekey_after="1s"))
    wait_until_reachable(established_site, hub)
    initiator = sprat.Sprat.configure(new_site, [sprat.make_tunnel(new_site, hub)])
    daemon = gateway.process
    peak_memory_mb, initial_log_lines = (
        [daemon.get_peak_memory_mb()],
        len(daemon.read_log().splitlines()),
    )

    with NumberedFlows(established_site, hub) as flows:
        sender = _start_sender(lab, hub, rate, seconds + 2 * DEFAULT_TIMEOUT, flood_type)
        cpu_seconds = daemon.measure_cpu_seconds(seconds / 2)
        peak_memory_mb.append(daemon.get_peak_memory_mb())
        halfway = time.monotonic()
        initiator.start().wait_until_up()
        wait_until_reachable(new_site, hub, DEFAULT_TIMEOUT)
        connect_seconds = time.monotonic() - halfway
        time.sleep(max(0, seconds / 2 - connect_seconds))
        if not sender.is_running() or sender.stop():
            raise HarnessError(f"the flood sender exited early or failed:\n{sender.read_log()}")
    counts = json.loads(sender.read_log().splitlines()[-1])
    return FloodResult(
        **counts,
        datagrams=2 * flows.sent,
        lost=len(flows.find_lost_packets()),
        rekeys=gateway.get_tunnel_status("steady")["rekeys"],
        connect_seconds=connect_seconds,
        peak_mb_before=peak_memory_mb[0],
        peak_mb_halfway=peak_memory_mb[1],
        peak_mb=daemon.get_peak_memory_mb(),
        cpu_share=cpu_seconds / (seconds / 2),
        log_lines=len(daemon.read_log().splitlines()) - initial_log_lines,
    )


def _start_sender(lab: Lab, hub: Site, rate: int, seconds: float, flood_type: str) -> Process:
    """Starts the sender in a namespace whose only link and only route lead to the hub."""
    host, (sources, *_) = lab.add_host("flood"), FLOOD_TYPES[flood_type]
    lab.add_link((hub.host, "flood", HUB_ADDRESS), (host, "wan", SENDER_ADDRESS))
    host.run_ip(f"route add local {sources} dev lo")
    hub.host.run_ip(f"route add {sources} via {SENDER_ADDRESS}")
    script = str(Path(__file__).with_name("flood_sender.py"))
    arguments = (HUB_ADDRESS, str(rate), str(seconds), *FLOOD_TYPES[flood_type])
    sender = host.spawn(sys.executable, "-IS", script, *arguments)
    wait_until("the flood", lambda: "flooding" in sender.read_log())
    return sender
