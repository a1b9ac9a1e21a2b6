"""The network topologies that a tunnel supports."""

from dataclasses import replace

import pytest

from harness import sprat
from harness.keys import PSK
from harness.polling import wait_until
from harness.traffic import can_ping, can_transfer_tcp, get_route, ping


@pytest.mark.parametrize("offload", [True, False], ids=["offload", "plain"])
@pytest.mark.parametrize("encapsulation", ["udp", "raw"])
@pytest.mark.parametrize("inner_version", [4, 6], ids="inside{}".format)
@pytest.mark.parametrize("outer_version", [4, 6], ids="outside{}".format)
def test_lan_hosts_communicate_through_two_gateways(
    lab, outer_version, inner_version, encapsulation, offload
):
    a, b = lab.add_two_sites(outer_version, inner_version)
    local, remote = lab.add_lan_host(a), lab.add_lan_host(b)
    left, _ = sprat.start_pair(a, b, {"offload": offload}, encapsulation=encapsulation)
    assert left.wait_for_child_sa()["encapsulation"] == encapsulation
    assert left.get_status()["offloads"]["tun"] == offload
    assert can_transfer_tcp(a, b, size=2_000_000)
    assert can_transfer_tcp(local, remote, size=2_000_000)


@pytest.mark.parametrize("inner_version", [4, 6])
def test_routes_prefer_source_address_in_local_subnets(lab, inner_version):
    a, b = lab.add_two_sites(inner_version=inner_version)
    sprat.start_pair(a, b)
    assert "dev sprat0" in get_route(a, b.inner)
    assert f"src {a.inner} " in get_route(a, b.inner)


def test_one_tunnel_carries_many_subnets_of_both_ip_versions(lab):
    a, b = lab.add_two_sites()
    local = [
        a,
        a.add_inner_address("10.11.0.1"),
        a.add_inner_address("172.16.1.1"),
        a.add_inner_address("fd00:1::1"),
    ]
    remote = [
        b,
        b.add_inner_address("10.12.0.1"),
        b.add_inner_address("172.16.2.1"),
        b.add_inner_address("fd00:2::1"),
    ]
    local_subnets, remote_subnets = (
        [site.subnet for site in local],
        [site.subnet for site in remote],
    )
    right = sprat.start_daemon(
        b,
        sprat.make_responder_tunnel(
            b, a, local_subnets=remote_subnets, remote_subnets=local_subnets
        ),
    )
    left = sprat.start_daemon(
        a, sprat.make_tunnel(a, b, local_subnets=local_subnets, remote_subnets=remote_subnets)
    )
    left.wait_until_up()
    right.wait_until_up()
    assert all(can_ping(source, target) for source in local[:3] for target in remote[:3])
    assert can_ping(local[3], remote[3])


def test_source_outside_local_subnets_is_dropped(lab):
    a, b = lab.add_two_sites()
    foreign_source = a.add_inner_address("10.9.0.1")
    left, _ = sprat.start_pair(a, b)
    before = left.get_status()["drops"]["no_policy"]
    assert not ping(foreign_source, b, "-c20", "-i0.002", "-W0.2")
    wait_until("the drops", lambda: left.get_status()["drops"]["no_policy"] >= before + 20)
    assert left.wait_for_child_sa()["packets_out"] == 0


def test_hub_selects_tunnel_by_longest_prefix(lab):
    _, (hub, wide, narrow) = lab.add_routed_sites(3)
    wide, narrow = replace(wide, subnet="10.2.0.0/16"), narrow.add_inner_address("10.2.7.1")
    gateway = sprat.start_daemon(
        hub,
        sprat.make_responder_tunnel(hub, wide, name="wide", psk=f"{PSK}-wide"),
        sprat.make_responder_tunnel(hub, narrow, name="narrow", psk=f"{PSK}-narrow"),
    )
    for name, branch in (("wide", wide), ("narrow", narrow)):
        sprat.start_daemon(
            branch, sprat.make_tunnel(branch, hub, psk=f"{PSK}-{name}")
        ).wait_until_up()
        gateway.wait_until_up(name)
    assert can_transfer_tcp(hub, wide)
    assert can_transfer_tcp(hub, narrow)


def test_one_tunnel_works_among_999_unreachable_tunnels(lab):
    a, b = lab.add_two_sites()
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = sprat.start_daemon(
        a, *sprat.make_unreachable_tunnels(a, b, 999), sprat.make_tunnel(a, b, name="live")
    )
    left.wait_until_up("live")
    right.wait_until_up()
    assert can_transfer_tcp(a, b)
    states = [tunnel["state"] for tunnel in left.get_status()["tunnels"]]
    assert (len(states), states.count("up")) == (1000, 1)


@pytest.mark.parametrize("encapsulation", ["udp", "raw"])
@pytest.mark.parametrize(
    ("outer_version", "subnet"), [(4, "198.51.100.2/32"), (4, "0.0.0.0/0"), (6, "::/0")]
)
def test_remote_subnets_may_contain_peer_address(lab, outer_version, subnet, encapsulation):
    _, (a, b) = lab.add_routed_sites(2, outer_version)
    if outer_version == 6:
        a = a.add_inner_address("fd00:1::1")
    b = replace(b, inner=b.outer, subnet=subnet)
    left, _ = sprat.start_pair(a, b, encapsulation=encapsulation)
    assert "dev sprat0" in get_route(a, b.outer)
    assert can_ping(a, b)
    # A routing loop would send the same packet many times.
    assert wait_until("the counters", lambda: left.wait_for_child_sa()["packets_out"]) == 1
    assert can_transfer_tcp(a, b)


def test_gateway_without_address_in_local_subnets_forwards(lab):
    a, b = lab.add_two_sites()
    next_hop = lab.add_lan_host(a)
    local = next_hop.add_inner_address("10.11.0.1")
    a.host.run_ip(f"route add {local.subnet} via {next_hop.inner}")
    sprat.start_pair(replace(a, subnet=local.subnet), b)
    assert can_transfer_tcp(local, b)


def test_tunnel_address_assigns_inner_address(lab):
    a, b = lab.add_two_sites()
    a = replace(a, inner="10.99.0.2", subnet="10.99.0.2/32")
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    sprat.start_daemon(a, sprat.make_tunnel(a, b, tunnel_address=a.subnet)).wait_until_up()
    right.wait_until_up()
    assert can_transfer_tcp(a, b)


def test_local_selects_outer_address(lab):
    a, b = lab.add_two_sites()
    a = replace(a, outer="192.0.2.11")
    a.host.run_ip(f"addr add {a.outer}/24 dev wan")
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    sprat.start_daemon(a, sprat.make_tunnel(a, b, local=a.outer)).wait_until_up()
    right.wait_until_up()
    assert can_ping(a, b)
    assert right.wait_for_child_sa()["peer"] == f"{a.outer}:4500"


def test_branch_behind_nat_connects(lab):
    private, public, nat = lab.add_sites_across_nat()
    _, hub = sprat.start_pair(private, public)
    assert hub.wait_for_child_sa()["peer"].startswith(f"{nat}:40")
    assert can_transfer_tcp(public, private)
