"""The routes into the tunnel, while the host's network configuration changes."""

from dataclasses import replace

import pytest

from harness import sprat
from harness.polling import wait_until
from harness.routing_tables import add_routes
from harness.traffic import can_ping, can_transfer_tcp, get_route, ping, wait_until_reachable


def test_full_tunnel_bypasses_a_trusted_network_while_it_is_attached(lab):
    a, b = lab.add_two_sites()
    sprat.start_pair(a, replace(b, subnet="0.0.0.0/0"))
    assert "dev sprat0" in get_route(a, "192.0.2.77")
    assert "dev sprat0" in get_route(a, "172.16.0.77")
    a.host.run_ip("link add br0 type bridge", "link set br0 up", "addr add 172.16.0.1/24 dev br0")
    wait_until("the attached network", lambda: "dev br0" in get_route(a, "172.16.0.77"))
    a.host.run_ip("addr del 172.16.0.1/24 dev br0")
    assert "dev sprat0" in get_route(a, "172.16.0.77")
    wait_until("the tunnel", lambda: "172.16.0.0" not in a.host.run_ip("route show table all"))


def test_new_default_route_is_not_resolved_to_a_full_tunnel(lab):
    a, b = lab.add_two_sites()
    sprat.start_pair(a, replace(b, subnet="0.0.0.0/0"))
    a.host.run_ip("addr add 198.51.100.1/24 dev wan", "route add default via 198.51.100.254")
    assert "dev wan" in a.host.run_ip("route show default")


@pytest.mark.parametrize("table", ["main", "100"])
def test_cost_of_a_link_event_does_not_depend_on_other_routes(lab, table):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)

    def measure_cpu_seconds():
        before = left.process.get_cpu_seconds()
        for _ in range(5):
            a.host.run_ip("link set sprat0 down", "link set sprat0 up")
            wait_until("the route", lambda: "dev sprat0" in a.host.run_ip("route show table 7296"))
        return left.process.get_cpu_seconds() - before

    baseline_seconds = measure_cpu_seconds()
    left.process.stop()
    add_routes(a.host, 100_000, b.outer, table)
    left.start()
    assert measure_cpu_seconds() < 5 * baseline_seconds + 0.1


def test_preferred_source_follows_address_added_later(lab):
    a, b = lab.add_two_sites()
    late_site = replace(a, inner="10.11.0.1", subnet="10.11.0.0/24")
    sprat.start_pair(late_site, b)
    a.add_inner_address(late_site.inner)
    wait_until("the source", lambda: f"src {late_site.inner} " in get_route(a, b.inner))
    assert can_transfer_tcp(late_site, b)


def test_routes_are_restored_when_interface_comes_up(lab):
    a, b = lab.add_two_sites()
    sprat.start_pair(a, b)
    a.host.run_ip("link set sprat0 down", "link set sprat0 up")
    wait_until_reachable(a, b)
    assert "dev sprat0" in get_route(a, b.inner)


def test_cached_path_mtu_is_not_treated_as_attached_network(lab):
    a, b = lab.add_two_sites()
    remote_lan = lab.add_lan_host(b, mtu=1300)
    a.host.run_ip(f"route add {b.subnet} dev wan")
    b.host.set_sysctl("ipv4/conf/wan/proxy_arp", 1)
    b.host.run_ip(f"route add {a.subnet} via {a.outer}")
    wait_until_reachable(a, remote_lan)
    ping(a, remote_lan, "-c1", "-W0.2", "-Mdo", "-s1400")
    assert "mtu 1300" in get_route(a, remote_lan.inner)
    sprat.start_pair(a, b)
    assert "dev sprat0" in get_route(a, remote_lan.inner)


def test_status_reports_subnets_that_peer_omitted(lab):
    a, b = lab.add_two_sites()
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, remote_subnets=[b.subnet, "10.12.0.0/24"]))
    assert right.wait_until_up().get_tunnel_status()["warnings"] == []
    [warning] = left.wait_until_up().get_tunnel_status()["warnings"]
    assert f"{a.subnet} <-> 10.12.0.0/24" in warning
    assert can_ping(a, b)
