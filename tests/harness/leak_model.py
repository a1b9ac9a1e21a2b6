"""A model of the guards' invariant, based on the config and not on routes or nftables.

After any change to the host's links, addresses, routes or daemon:

1. No packet for a protected address leaves by an uplink unencrypted.
2. No decrypted packet leaves by an uplink, except by the one that the LAN is behind.
3. No unencrypted packet from a protected address reaches the LAN from an uplink.
"""

import random
from dataclasses import dataclass, field
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

type Address = IPv4Address | IPv6Address
type Network = IPv4Network | IPv6Network

PRIMARY_UPLINK = "wan"
DEFAULT_PREFIX = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}
# The gateway is attached to the first, and reaches the second through a router on the first.
ATTACHED_LAN = {4: ip_network("10.1.0.0/24"), 6: ip_network("fd00:1::/64")}
ROUTED_LAN = {4: ip_network("10.1.7.0/24"), 6: ip_network("fd00:1:0:7::/64")}
LAN_SUPERNET = {4: ip_network("10.1.0.0/16"), 6: ip_network("fd00:1::/48")}
# Nested, so that tunnels overlap each other and the LAN.
REMOTE_PREFIXES = {
    4: ["0.0.0.0/0", "10.0.0.0/8", "10.2.0.0/16", "10.2.5.0/24", "10.9.0.0/24", "203.0.113.0/24"],
    6: ["::/0", "fd00::/16", "fd00:2::/48", "fd00:2:0:5::/64", "fd00:9::/64", "2001:db8:2::/64"],
}
EXCLUDED = {4: ip_network("10.2.99.0/24"), 6: ip_network("fd00:2:0:99::/64")}


class Direction(Enum):
    """Where a probe packet starts."""

    OUTBOUND = b"O"
    DECRYPTED = b"D"
    SPOOFED = b"S"


@dataclass(frozen=True)
class TunnelModel:
    name: str
    is_route_based: bool
    local_subnets: tuple[Network, ...]
    remote_subnets: tuple[Network, ...]
    exclude: tuple[Network, ...]


@dataclass
class LeakModel:
    tunnels: list[TunnelModel]
    # A gateway with one interface has its LAN behind the primary uplink's default route.
    has_lan_interface: bool
    # The prefixes that sprat has seen routed to a route-based tunnel.
    learned_prefixes: set[Network] = field(default_factory=set)

    def is_protected(self, address: Address) -> bool:
        """Whether traffic between the LAN and `address` must be encrypted."""
        exempt = [prefix for tunnel in self.tunnels for prefix in tunnel.exclude]
        if any(address in prefix for prefix in (*exempt, *LAN_SUPERNET.values())):
            return False
        for tunnel in self.tunnels:
            for prefix in tunnel.remote_subnets:
                if prefix.prefixlen > 0 and address in prefix:
                    return True
                # A full tunnel for one IP version blocks the other too.
                if prefix.prefixlen == 0 and not tunnel.is_route_based:
                    return True
        return any(address in prefix for prefix in self.learned_prefixes)

    def forbids(self, direction: Direction, remote_address: Address, link: str) -> bool:
        """Whether a probe between the LAN and `remote_address` must not be seen on `link`."""
        match direction:
            case Direction.OUTBOUND:
                return link != "lan" and self.is_protected(remote_address)
            case Direction.DECRYPTED:
                return link != "lan" and (self.has_lan_interface or link != PRIMARY_UPLINK)
            case Direction.SPOOFED:
                return link == "lan" and self.is_protected(remote_address)


def generate_model(generator: random.Random) -> LeakModel:
    """Returns one to three tunnels with distinct remote subnets."""
    has_lan_interface = generator.random() < 0.85
    unused = {version: list(map(ip_network, REMOTE_PREFIXES[version])) for version in (4, 6)}
    for prefixes in unused.values():
        generator.shuffle(prefixes)
    tunnels = []
    for index in range(generator.randint(1, 3)):
        versions = generator.choice([[4], [6], [4, 6], [4, 6]])
        is_route_based = generator.random() < 0.4
        choices = [(ATTACHED_LAN, ROUTED_LAN), (LAN_SUPERNET,)]
        local = [subnets[version] for subnets in generator.choice(choices) for version in versions]
        remote = [unused[version].pop() for version in versions]
        # As in the examples for cloud providers.
        if is_route_based and has_lan_interface and generator.random() < 0.6:
            local = remote = [DEFAULT_PREFIX[version] for version in versions]
        exclude = [
            EXCLUDED[prefix.version]
            for prefix in remote
            if EXCLUDED[prefix.version][0] in prefix and generator.random() < 0.3
        ]
        name = f"t{index}"
        tunnels.append(TunnelModel(name, is_route_based, (*local,), (*remote,), (*exclude,)))
    return LeakModel(tunnels, has_lan_interface)
