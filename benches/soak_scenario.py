"""Two gateways on a lossy link, and the faults and reloads of one soak round."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from harness import sprat
from harness.config_reload import reload_config, reload_expecting_failure
from harness.errors import HarnessError
from harness.keys import PSK, make_manual_keys
from harness.lab import Lab, Site
from harness.traffic import open_udp_socket, wait_until_reachable
from lossy_link import LossyLink

TIMER_SETTINGS: sprat.Table = {
    "rekey_after": "3s",
    "ike_rekey_after": "7s",
    "dpd_delay": "1s",
    "dpd_timeout": "4s",
}
# Longer than the DPD timeout, so that both peers delete their SAs.
OUTAGE_SECONDS = 6
ROUNDS_PER_OUTAGE = 6
SEND_INTERVAL = 0.02
PORT = 40000
PACKET_SIZES = (64, 600, 1300)
# The third octet of each tunnel's inner subnets.
SUBNET_NUMBERS = {"steady": 0, "manual": 1, "changing": 2, "routed": 3}


class SoakScenario:
    def __init__(self, lab: Lab, step_seconds: float) -> None:
        self.counts = Counter[str]()
        self._step_seconds = step_seconds
        self._sites = [lab.add_site(number, f"192.0.2.{number}") for number in (1, 2)]
        self.link = LossyLink(lab, *self._sites)
        a, b = self._sites
        self._endpoints = {
            name: (
                a.add_inner_address(f"10.1.{network}.2"),
                b.add_inner_address(f"10.2.{network}.2"),
            )
            for name, network in SUBNET_NUMBERS.items()
        }
        self._sockets = {
            open_udp_socket(source, PORT): (destination.inner, PORT)
            for a, b in self._endpoints.values()
            for source, destination in ((a, b), (b, a))
        }
        for udp_socket in self._sockets:
            udp_socket.setblocking(False)
        self._has_extra_tunnel = False
        self.daemons = [
            sprat.start_daemon(site, *self._make_tunnels(side), workers=2)
            for side, site in enumerate(self._sites)
        ]
        self.check_traffic()

    def run_round(self) -> None:
        """Finishes with the initial config, except for names and keys."""
        steps: list[Callable[[], object]] = [
            lambda: self._reload(has_extra_tunnel=True, backend="simd"),
            lambda: self._reload(has_extra_tunnel=True, backend="software"),
            self._flap_link,
            self._reload_invalid_config,
            lambda: self._reload(has_extra_tunnel=False, backend="software"),
            lambda: self._reload(has_extra_tunnel=False, backend="simd"),
            lambda: [daemon.get_status() for daemon in self.daemons],
        ]
        for step in steps:
            step()
            self._send_traffic(self._step_seconds)
        self.counts["rounds"] += 1

    def check_traffic(self) -> None:
        for name in ("steady", "manual", "changing"):
            wait_until_reachable(*self._endpoints[name], timeout=60)

    def count_rekeys(self) -> int:
        steady = self.daemons[0].get_tunnel_status("steady")
        return int(steady["rekeys"] + steady["ike_rekeys"])

    def _make_tunnels(self, side: int) -> list[sprat.Table]:
        def get_endpoints(name: str) -> tuple[Site, Site]:
            return self._endpoints[name][side], self._endpoints[name][1 - side]

        round_number = self.counts["rounds"]
        keys = make_manual_keys().swap_directions() if side else make_manual_keys()
        tunnels = [
            sprat.make_tunnel(*get_endpoints("steady"), name="steady", **TIMER_SETTINGS),
            sprat.make_manual_tunnel(
                *get_endpoints("manual"),
                keys,
                name="manual",
                local=self._sites[side].outer if self._has_extra_tunnel else None,
            ),
            sprat.make_tunnel(
                *get_endpoints("changing"),
                name="changing",
                psk=f"{PSK}{round_number}",
                **TIMER_SETTINGS,
            ),
        ]
        if self._has_extra_tunnel:
            name = f"routed{round_number}"
            tunnels.append(
                sprat.make_tunnel(
                    *get_endpoints("routed"), name=name, interface=name, **TIMER_SETTINGS
                )
            )
        return tunnels

    def _reload(self, has_extra_tunnel: bool, backend: str) -> None:
        is_tunnel_added = has_extra_tunnel and not self._has_extra_tunnel
        self._has_extra_tunnel = has_extra_tunnel
        for side, daemon in enumerate(self.daemons):
            tunnels = self._make_tunnels(side)
            reload_config(daemon, tunnels, workers=2, crypto={"backend": backend})
            self.counts["reloads"] += 1
            if is_tunnel_added:
                subnet, interface = tunnels[-1]["remote_subnets"][0], tunnels[-1]["interface"]
                daemon.host.run_ip(f"route add {subnet} dev {interface}")

    def _reload_invalid_config(self) -> None:
        for daemon in self.daemons:
            daemon.config_path.write_text(daemon.config_path.read_text() + "mtu = 'large'\n")
            reload_expecting_failure(daemon)
            self.counts["refused reloads"] += 1

    def _flap_link(self) -> None:
        index = self.counts["link flaps"]
        is_outage = index % ROUNDS_PER_OUTAGE == ROUNDS_PER_OUTAGE - 1 and self._step_seconds >= 1
        host = self._sites[index // ROUNDS_PER_OUTAGE % 2].host
        host.run_ip("link set wan down")
        self._send_traffic(OUTAGE_SECONDS if is_outage else self._step_seconds / 2)
        host.run_ip("link set wan up")
        self.counts["link flaps"] += 1
        self.counts["outages"] += is_outage

    def _send_traffic(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for udp_socket, destination in self._sockets.items():
                # A tunnel that is not configured has no route.
                with suppress(OSError):
                    udp_socket.sendto(
                        bytes(PACKET_SIZES[self.counts["sent"] % len(PACKET_SIZES)]), destination
                    )
                    self.counts["sent"] += 1
                with suppress(OSError):
                    while udp_socket.recv(1):
                        self.counts["delivered"] += 1
            time.sleep(SEND_INTERVAL)
        if not all(daemon.process.is_running() for daemon in self.daemons):
            raise HarnessError("a daemon exited during the soak")
