"""Routing tables as large as a BGP router's."""

import ipaddress

from .host import Host

FIRST_PREFIX = ipaddress.IPv4Address("32.0.0.0")
ADD_ROUTES_TIMEOUT = 300


def add_routes(host: Host, count: int, gateway: str, table: str = "main") -> None:
    """Adds `count` routes to /24 prefixes through `gateway`."""
    prefixes = (FIRST_PREFIX + 256 * index for index in range(count))
    batch = "".join(f"route add {prefix}/24 via {gateway} table {table}\n" for prefix in prefixes)
    host.run("ip", "-batch", "-", stdin=batch, timeout=ADD_ROUTES_TIMEOUT)
