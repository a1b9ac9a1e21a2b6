"""Random changes to a gateway's network and daemon, for checking the guards against their model."""

import json
import os
import random
import signal
from collections.abc import Callable
from ipaddress import ip_network

from .cleartext import run_sprat, wait_for_daemon_exit
from .keys import PSK
from .leak_model import ATTACHED_LAN, PRIMARY_UPLINK, REMOTE_PREFIXES, ROUTED_LAN, Address, Network
from .leak_network import REMOTE_ADDRESSES, UPLINK_ROUTERS, LeakNetwork
from .polling import wait_until
from .sprat import get_binary

LEASE_LIFETIME = "valid_lft 600 preferred_lft 600"
# The addresses whose traffic a hostile network tries to divert.
TARGETS = [*REMOTE_ADDRESSES, *(lan[n][5] for lan in (ATTACHED_LAN, ROUTED_LAN) for n in (4, 6))]


class HostEvents:
    """Each event applies one change, and returns its description."""

    def __init__(self, network: LeakNetwork, generator: random.Random) -> None:
        self.network = network
        self.generator = generator
        self.daemon = network.daemon
        self.is_running = False

    def apply_random_event(self) -> str:
        weights: dict[Callable[[], str], int] = {
            self.lease_address: 4,
            self.push_route: 4,
            self.change_uplink: 3,
            self.add_second_uplink: 1,
            self.change_container_network: 2,
            self.reboot: 1,
        }
        if self.network.model.has_lan_interface:
            weights[self.change_lan] = 5
        if any(tunnel.is_route_based for tunnel in self.network.model.tunnels):
            weights[self.change_tunnel_route] = 6
        if self.is_running:
            weights |= {self.stop_daemon: 2, self.reload_config: 1, self.flush_ruleset: 1}
        else:
            weights |= {self.start_daemon: 8, self.run_guard_command: 2}
        [event] = self.generator.choices([*weights], [*weights.values()])
        return f"{event.__name__}: {event()}"

    def lease_address(self) -> str:
        target = self.generator.choice(TARGETS)
        prefix_length = self._choose_covering_prefix(target, allow_host=False).prefixlen
        # Some DHCP clients configure a lease as a permanent address.
        lifetime = self.generator.choice(["", LEASE_LIFETIME])
        address = target + self.generator.choice([-4, 1])
        return self._run_ip(f"addr add {address}/{prefix_length} dev {PRIMARY_UPLINK} {lifetime}")

    def push_route(self) -> str:
        prefix = self._choose_covering_prefix(self.generator.choice(TARGETS), allow_host=True)
        gateway = self.generator.choice(["", f"via {UPLINK_ROUTERS[prefix.version]}"])
        protocol = self.generator.choice(["dhcp", "ra", "boot"])
        return self._run_ip(
            f"route replace {prefix} {gateway} dev {PRIMARY_UPLINK} proto {protocol}"
        )

    def change_uplink(self) -> str:
        change = self.generator.choice(
            [
                f"link set {PRIMARY_UPLINK} down",
                f"addr flush dev {PRIMARY_UPLINK} scope global",
                f"route del 0.0.0.0/0 dev {PRIMARY_UPLINK}",
                f"route del ::/0 dev {PRIMARY_UPLINK}",
            ]
        )
        self._run_ip(change)
        if self.generator.random() < 0.3:
            return change
        self.network.configure_uplink()
        return f"{change}, and restore it"

    def add_second_uplink(self) -> str:
        self.network.create_link("wan2")
        target = self.generator.choice(TARGETS)
        prefix = self._choose_covering_prefix(target, allow_host=False)
        return self._run_ip(
            f"addr add {target + 1}/{prefix.prefixlen} dev wan2 {LEASE_LIFETIME}",
            *(f"route add {prefix} dev wan2 metric 2000" for prefix in ("0.0.0.0/0", "::/0")),
        )

    def change_lan(self) -> str:
        if self.generator.random() < 0.35:
            self.network.create_link("lan")
            self.network.configure_lan()
            return "restore it"
        changes = ["link set lan down", "link del lan", "addr flush dev lan scope global"]
        changes += [f"route del {subnet} dev lan" for subnet in ROUTED_LAN.values()]
        return self._run_ip(self.generator.choice(changes))

    def change_container_network(self) -> str:
        """A trusted network inside a remote subnet bypasses the tunnel, but only on its link."""
        if self.generator.random() < 0.5:
            return self._run_ip(self.generator.choice(["link del br0", "link set br0 down"]))
        target = self.generator.choice(REMOTE_ADDRESSES)
        address = f"{target + 1}/{target.max_prefixlen - 4}"
        return self._run_ip(
            "link add br0 type bridge", "link set br0 up", f"addr add {address} dev br0"
        )

    def change_tunnel_route(self) -> str:
        model = self.network.model
        tunnel = self.generator.choice(
            [tunnel for tunnel in model.tunnels if tunnel.is_route_based]
        )
        if self.generator.random() < 0.45:
            flush = ("route", "flush", "dev", tunnel.name, "proto", "bgp")
            for option in ("-4", "-6"):
                self.network.gateway.run_unchecked("ip", option, *flush)
            return f"withdraw the routes of {tunnel.name}"
        version = self.generator.choice(tunnel.remote_subnets).version
        prefix = ip_network(self.generator.choice(REMOTE_PREFIXES[version]))
        # A routing daemon learns nothing while the tunnel is down.
        if not self.is_running:
            return "none"
        route = f"route replace {prefix} dev {tunnel.name} metric 20 proto bgp"
        self.network.gateway.run_ip(route)
        if self.network.guard:
            wait_until(
                f"{prefix} to be saved",
                lambda: str(prefix) in self._read_learned_prefixes(tunnel.name),
            )
        model.learned_prefixes.add(prefix)
        return route

    def start_daemon(self) -> str:
        self.daemon.start()
        self.is_running = True
        return ""

    def stop_daemon(self) -> str:
        process, method = self.daemon.process, self.generator.choice(["stop", "kill", "kill both"])
        if method == "kill both":
            os.killpg(process.pid, signal.SIGKILL)
        process.stop(signal.SIGTERM if method == "stop" else signal.SIGKILL)
        wait_for_daemon_exit(self.daemon)
        self.is_running = False
        return method

    def reload_config(self) -> str:
        spare = {"name": "spare", "remote": "any", "remote_id": "spare.example", "psk": PSK}
        spare |= {"local_subnets": "10.1.0.0/24", "remote_subnets": "172.20.0.0/24"}
        has_spare = self.generator.random() < 0.5
        self.network.write_config(*[spare] * has_spare)
        self.daemon.run_control_command("reload")
        return "with a spare tunnel" if has_spare else ""

    def flush_ruleset(self) -> str:
        for _ in range(self.generator.randint(1, 6)):
            self.network.gateway.run("nft", "flush ruleset")
        return ""

    def run_guard_command(self) -> str:
        has_typo = self.generator.random() < 0.5
        self.network.write_config(prologue="workres = 1\n" * has_typo)
        arguments = ("guard", "--config", str(self.daemon.config_path))
        result = self.network.gateway.run_unchecked(get_binary(), *arguments)
        assert result.returncode == has_typo, result.stderr
        self.network.write_config()
        return "with a typo in the config" if has_typo else ""

    def reboot(self) -> str:
        """Discards the kernel's state, and runs `sprat guard` before the network comes up."""
        if self.is_running:
            self.stop_daemon()
        self._run_ip(
            *(f"link del {name}" for name in ("lan", "wan2", "br0")),
            f"link set {PRIMARY_UPLINK} down",
            f"addr flush dev {PRIMARY_UPLINK}",
        )
        run_sprat(self.network.gateway, "clear", "--interfaces")
        description = self.run_guard_command()
        self.network.configure_uplink()
        if self.network.model.has_lan_interface and self.generator.random() < 0.5:
            self.network.create_link("lan")
            self.network.configure_lan()
        return description

    def _choose_covering_prefix(self, address: Address, allow_host: bool) -> Network:
        lengths = {4: [1, 8, 16, 24, 25, 28], 6: [3, 16, 48, 64, 65, 124]}[address.version]
        length = self.generator.choice(lengths + [address.max_prefixlen] * allow_host)
        return ip_network(f"{address}/{length}", strict=False)

    def _read_learned_prefixes(self, interface: str) -> list[str]:
        saved = json.loads((self.daemon.state_dir / "guards.json").read_text())
        return list(saved["learned_prefixes"].get(interface, []))

    def _run_ip(self, *commands: str) -> str:
        self.network.run_ip_unchecked(*commands)
        return "; ".join(commands)
