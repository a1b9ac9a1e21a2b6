"""Route-based tunnels: each has a dedicated interface, and the operator adds the routes."""

import json
import signal
from dataclasses import replace

import pytest

from harness import sprat
from harness.keys import make_manual_keys
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import (
    can_ping,
    can_transfer_tcp,
    get_route,
    open_udp_pair,
    wait_until_reachable,
)

NO_SUBNETS = {"local_subnets": None, "remote_subnets": None}


def make_interface_settings(interface, *addresses):
    return {**NO_SUBNETS, "interface": interface, "tunnel_address": list(addresses) or None}


def start_pair(a, b, **daemon_settings):
    local_tunnel = sprat.make_tunnel(
        a, b, **make_interface_settings("vpn", "169.254.10.2/30", "fd99::2/64")
    )
    peer_tunnel = sprat.make_responder_tunnel(
        b, a, **make_interface_settings("vpn", "169.254.10.1/30", "fd99::1/64")
    )
    right = sprat.start_daemon(b, peer_tunnel)
    left = sprat.start_daemon(a, local_tunnel, **daemon_settings).wait_until_up()
    a.host.run_ip(f"route add {b.subnet} via 169.254.10.1")
    b.host.run_ip(f"route add {a.subnet} dev vpn")
    wait_until_reachable(a, b)
    return left, right


def get_link(site, name):
    return json.loads(site.host.run("ip", "-json", "addr", "show", name))[0]


def has_carrier(site, name="vpn"):
    return "LOWER_UP" in get_link(site, name)["flags"]


def list_addresses(site):
    address_info = get_link(site, "vpn")["addr_info"]
    return {
        f"{address['local']}/{address['prefixlen']}"
        for address in address_info
        if address["scope"] == "global"
    }


def test_tunnel_carries_routed_traffic_and_adds_no_route(lab):
    a, b = lab.add_two_sites()
    left, _ = start_pair(a, b, workers=2)
    assert can_transfer_tcp(a, b)
    for local_address, remote_address in (("169.254.10.2", "169.254.10.1"), ("fd99::2", "fd99::1")):
        assert can_transfer_tcp(replace(a, inner=local_address), replace(b, inner=remote_address))

    state = "\n".join(a.host.get_network_state())
    assert "dev vpn table 729" not in state
    assert "lookup 7296" not in state
    assert "sprat0" not in state
    status = left.get_tunnel_status()
    assert (status["interface"], status["warnings"]) == ("vpn", [])
    assert status["children"][0]["remote_selectors"] == ["0.0.0.0/0", "::/0"]
    assert get_link(a, "vpn")["mtu"] == status["mtu"]


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_interface_and_routes_persist_across_outage_and_restart(lab, signal_number):
    a, b = lab.add_two_sites()
    a.host.run_ip(f"route add default via {b.outer}")
    left, right = start_pair(a, b)
    index = get_link(a, "vpn")["ifindex"]

    right.run_control_command("down", "site")
    wait_until("the carrier to drop", lambda: not has_carrier(a))
    assert "dev vpn" in get_route(a, b.inner)
    right.run_control_command("up", "site", "--timeout", "20")
    wait_until("the carrier to return", lambda: has_carrier(a))

    left.process.stop(signal_number)
    assert not has_carrier(a)
    assert "dev vpn" in get_route(a, b.inner)
    assert list_addresses(a) == {"169.254.10.2/30", "fd99::2/64"}

    left.start()
    wait_until_reachable(a, b)
    assert get_link(a, "vpn")["ifindex"] == index


def test_restart_applies_changed_offloads_and_addresses(lab):
    a, b = lab.add_two_sites()
    left, _ = start_pair(a, b)
    for offload, ipv6 in ((False, "fd99::2/112"), (True, "fd98::2/64")):
        left.process.stop()
        changed = sprat.make_tunnel(a, b, **make_interface_settings("vpn", "169.254.10.2/30", ipv6))
        left = sprat.start_daemon(a, changed, offload=offload)
        wait_until_reachable(a, b)
        assert can_transfer_tcp(a, b)
        assert left.get_status()["offloads"]["tun"] == offload
        assert list_addresses(a) == {"169.254.10.2/30", ipv6}


def test_tunnels_with_same_selectors_stay_separate_and_fail_over(lab):
    _, (a, first, second) = lab.add_routed_sites(3)
    sites = {"one": first, "two": second.add_inner_address(first.inner)}
    peers = {}
    for name, site in sites.items():
        peers[name] = sprat.start_daemon(
            site, sprat.make_responder_tunnel(site, a, **make_interface_settings("vpn"))
        )
        site.host.run_ip(f"route add {a.subnet} dev vpn")
    gateway = sprat.start_daemon(
        a, *(sprat.make_tunnel(a, sites[n], name=n, **make_interface_settings(n)) for n in sites)
    )
    for metric, name in enumerate(sites):
        # The kernel's router solicitations would be counted too.
        for host, device in ((a.host, name), (sites[name].host, "vpn")):
            host.set_sysctl(f"ipv6/conf/{device}/disable_ipv6", 1)
        a.host.set_sysctl(f"ipv4/conf/{name}/ignore_routes_with_linkdown", 1)
        a.host.run_ip(f"route add {first.subnet} dev {name} metric {metric}")
        gateway.wait_until_up(name)
        wait_until_reachable(a, first)

    def get_received_bytes():
        stats = json.loads(a.host.run("ip", "-json", "-stats", "link"))
        return {link_info["ifname"]: link_info["stats64"]["rx"]["bytes"] for link_info in stats}

    # In one batch, so that the worker has to demultiplex them.
    before, flows = (
        get_received_bytes(),
        {name: open_udp_pair(a, site) for name, site in sites.items()},
    )
    with gateway.process.suspend():
        for _ in range(10):
            flows["one"][1].send(bytes(100))
            flows["two"][1].send(bytes(1000))
    for local_socket, _ in flows.values():
        assert all(local_socket.recv(2000) for _ in range(10))
    assert 1000 <= get_received_bytes()["one"] - before["one"] < 2000
    assert 10_000 <= get_received_bytes()["two"] - before["two"] < 11_000

    flows["one"][0].send(b"by one")
    assert flows["one"][1].recv(100) == b"by one"
    gateway.run_control_command("down", "one")
    wait_until("the route to move", lambda: "dev two" in get_route(a, first.inner))
    flows["two"][0].send(b"by two")
    assert flows["two"][1].recv(100) == b"by two"


def test_manual_route_based_tunnel_works_with_policy_based_tunnel(lab):
    _, (a, b, c) = lab.add_routed_sites(3)
    keys = make_manual_keys()
    sprat.start_daemon(b, sprat.make_manual_tunnel(b, a, keys.swap_directions()))
    sprat.start_daemon(c, sprat.make_responder_tunnel(c, a))
    route_based_tunnel = sprat.make_manual_tunnel(
        a, b, keys, name="own", **make_interface_settings("vpn")
    )
    sprat.start_daemon(a, route_based_tunnel, sprat.make_tunnel(a, c)).wait_until_up("site")
    a.host.run_ip(f"route add {b.subnet} dev vpn")
    wait_until_reachable(a, b)
    assert can_ping(a, c)
    assert "dev sprat0" in get_route(a, c.inner)


def test_route_to_peer_through_tunnel_is_reported(lab):
    a, b = lab.add_two_sites()
    left, _ = start_pair(a, b)
    left.run_control_command("down", "site")
    a.host.run_ip(f"route add {b.outer} dev vpn")
    left.process.stop()
    assert "leads into the tunnel's own interface" in left.start().wait_for_error()


def test_interface_owned_by_another_program_is_rejected(lab):
    a, b = lab.add_two_sites()
    a.host.run_ip("tuntap add mode tap name tap multi_queue")
    sprat.start_daemon(a, sprat.make_tunnel(a, b, **make_interface_settings("held")))
    for name in ("wan", "tap", "held"):
        second = Sprat.configure(
            a, [sprat.make_tunnel(a, b, **make_interface_settings(name))], name="second"
        )
        assert f"interface {name} already exists" in second.start_expecting_failure()
