"""NATs and firewalls, made with nftables. On a router, `port1` is inside and `port2` outside."""

from .host import Host


def enable_source_nat(router: Host, ports: str) -> None:
    """Masquerades UDP from the inside to the range `ports`, and flushes existing mappings."""
    rule = f"oifname port2 meta l4proto udp masquerade to :{ports}"
    _replace_table(router, "nat", "type nat hook postrouting priority srcnat", rule)
    router.run("conntrack", "--flush")


def enable_stateful_firewall(router: Host) -> None:
    rule = "iifname port2 ct state != established drop"
    _replace_table(router, "firewall", "type filter hook forward priority filter", rule)


def set_udp_conntrack_timeout(router: Host, seconds: int) -> None:
    for name in ("udp_timeout", "udp_timeout_stream"):
        router.set_sysctl(f"netfilter/nf_conntrack_{name}", seconds)


def drop_fragments(host: Host) -> None:
    rules = ("ip frag-off & 0x3fff != 0 drop", "exthdr frag exists drop")
    # This priority runs before reassembly.
    _replace_table(host, "fragments", "type filter hook prerouting priority -450", *rules)


def _replace_table(host: Host, name: str, *chain: str) -> None:
    table = f"table inet {name}"
    script = f"add {table}\ndelete {table}\n{table} {{\nchain only {{\n{';'.join(chain)}\n}}\n}}\n"
    host.run("nft", "--file", "-", stdin=script)
