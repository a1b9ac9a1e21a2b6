"""Neither the uplink's network nor a failure of the LAN sends a tunnel's traffic to the uplink."""

import json
import socket
from dataclasses import replace

import pytest

from harness import sprat
from harness.capture import Capture
from harness.cleartext import (
    SECRET,
    accepts_spoofed_packet,
    build_network,
    count_leaked_packets,
    leaks_cleartext,
    run_sprat,
    send_secret,
)
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp, open_udp_socket, wait_until_reachable

parametrize_ip_version = pytest.mark.parametrize("version", [4, 6])


def wait_for_reconciliation(site):
    """Returns after the daemon has processed every earlier change to the host's network."""
    for _ in range(2):
        site.host.run_ip("route add throw 192.0.2.77 table 7296")
        wait_until(
            "the daemon", lambda: "192.0.2.77" not in site.host.run_ip("route show table 7296")
        )


def count_leaks(router, sender, address, marker_sites):
    """Sends a datagram from `sender`. A ping between `marker_sites` follows it through sprat."""
    capture = Capture(router, "port1")
    send_secret(open_udp_socket(sender), address)
    assert can_ping(*marker_sites)
    return count_leaked_packets(capture)


@pytest.mark.parametrize(
    "lifetime", ["", "valid_lft 600 preferred_lft 600"], ids=["static", "dhcp"]
)
@pytest.mark.parametrize("lease_time", ["before_start", "while_running"])
def test_lease_inside_a_remote_subnet_exempts_nothing(lab, lease_time, lifetime):
    router, a, b, lan = build_network(lab)
    b, remote_host = replace(b, subnet="10.2.0.0/16"), b.add_inner_address("10.2.5.9")
    router.run_ip("addr add 10.2.5.9/24 dev port1")
    lease = f"addr add 10.2.5.7/24 dev wan {lifetime}"
    if lease_time == "before_start":
        a.host.run_ip(lease)
    left, _ = sprat.start_pair(a, b)
    if lease_time == "while_running":
        a.host.run_ip(lease)
        wait_for_reconciliation(a)

    assert count_leaks(router, lan, remote_host.inner, (lan, b)) == 0
    assert count_leaks(router, a, remote_host.inner, (lan, b)) == 0
    assert can_transfer_tcp(lan, remote_host)
    assert not accepts_spoofed_packet(router, remote_host.inner, lan)
    assert "overlaps 10.2.5.0/24 on wan" in left.process.read_log()
    doctor = a.host.run_unchecked(sprat.get_binary(), "doctor", "--config", str(left.config_path))
    assert "overlaps 10.2.5.0/24 on wan" in doctor.stdout
    assert left.get_status()["guards"]["uplinks"] == ["wan"]


def test_pushed_on_link_route_exempts_nothing_from_a_full_tunnel(lab):
    router, a, b, lan = build_network(lab)
    tunnel = sprat.make_tunnel(a, replace(b, subnet="0.0.0.0/0"), exclude=["192.0.2.254/32"])
    sprat.start_daemon(b, sprat.make_responder_tunnel(replace(b, subnet="0.0.0.0/0"), a))
    sprat.start_daemon(a, tunnel).wait_until_up()
    router.run_ip("addr add 203.0.113.9/32 dev port1")
    router.set_sysctl("ipv4/conf/port1/proxy_arp", 1)
    a.host.run_ip("route add 128.0.0.0/1 dev wan proto dhcp")
    wait_for_reconciliation(a)
    assert count_leaks(router, lan, "203.0.113.9", (lan, b)) == 0
    assert not accepts_spoofed_packet(router, "203.0.113.9", lan)


def test_host_can_renew_its_lease_under_a_full_tunnel(lab):
    router, a, b, _ = build_network(lab)
    sprat.start_daemon(a, sprat.make_tunnel(a, replace(b, subnet="0.0.0.0/0")))
    server = router.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind(("192.0.2.254", 67))
    client = open_udp_socket(replace(a, inner=a.outer), 68)
    client.sendto(b"request", server.getsockname())
    server.sendto(b"acknowledgement", server.recvfrom(100)[1])
    assert client.recv(100) == b"acknowledgement"


@parametrize_ip_version
def test_host_can_only_ping_its_router_under_a_full_tunnel(lab, version):
    router, a, b, lan = build_network(lab, version)
    default_prefix, gateway = {4: ("0.0.0.0/0", "192.0.2.254"), 6: ("::/0", "2001:db8::254")}[
        version
    ]
    sprat.start_daemon(a, sprat.make_tunnel(a, replace(b, subnet=default_prefix)))
    a.host.run("ping", "-nc1", "-W5", gateway)
    assert not leaks_cleartext(router, a, gateway, bound=False)
    assert not leaks_cleartext(router, a, gateway)
    assert not leaks_cleartext(router, lan, gateway)


def test_strict_reverse_path_filter_passes_arp_for_an_address_in_local_subnets(lab):
    router, a, b, _ = build_network(lab)
    a.host.set_sysctl("ipv4/conf/all/rp_filter", 1)
    single_host = replace(a, subnet=f"{a.outer}/32")
    sprat.start_daemon(a, sprat.make_tunnel(single_host, replace(b, subnet="0.0.0.0/0")))
    router.run_ip("neigh flush dev port1")
    assert can_ping(replace(b, inner=b.outer), replace(a, inner=a.outer))


def test_trusted_interface_keeps_its_network_outside_the_tunnel(lab):
    router, a, b, lan = build_network(lab)
    full_tunnel_peer = replace(b, subnet="0.0.0.0/0")
    left = sprat.start_daemon(a, sprat.make_tunnel(a, full_tunnel_peer))
    assert not leaks_cleartext(router, lan, "192.0.2.254")
    Sprat.configure(a, [sprat.make_tunnel(a, full_tunnel_peer)], trusted_interfaces=["wan"])
    left.run_control_command("reload")
    assert can_transfer_tcp(lan, replace(a, host=router, inner="192.0.2.254"))


@parametrize_ip_version
@pytest.mark.parametrize("is_route_based", [False, True], ids=["shared", "route_based"])
@pytest.mark.parametrize("failure", ["link set lan down", "addr flush dev lan", "link del lan"])
def test_decrypted_packets_are_dropped_when_the_lan_fails(lab, failure, is_route_based, version):
    router, a, b, lan = build_network(lab, version)
    settings = {"interface": "vpn", "local_subnets": None, "remote_subnets": None}
    left, _ = sprat.start_pair(a, b, **settings if is_route_based else {})
    if is_route_based:
        a.host.run_ip(f"route add {b.subnet} dev vpn")
        b.host.run_ip(f"route add {a.subnet} dev vpn")
    wait_until_reachable(b, lan)
    a.host.run_ip(failure)
    for _ in range(2):
        drop_count = left.get_status()["guards"]["cleartext_out"]
        assert count_leaks(router, b, lan.inner, (b, a)) == 0
        assert left.get_status()["guards"]["cleartext_out"] == drop_count + 1
        left.process.stop()
        left.start()
        wait_until_reachable(b, a)


def test_decrypted_packets_are_dropped_when_the_lan_was_never_configured(lab):
    router, a, b, lan = build_network(lab)
    a.host.run_ip("addr flush dev lan")
    sprat.start_pair(a, b)
    assert count_leaks(router, b, lan.inner, (b, a)) == 0
    a.host.run_ip("addr add 10.1.0.254/24 dev lan")
    wait_until_reachable(b, lan)


@pytest.mark.parametrize(
    "change", ["route add 10.1.0.0/25 via 192.0.2.254 proto dhcp", "addr add 10.1.0.7/25 dev wan"]
)
def test_uplink_cannot_attract_decrypted_packets(lab, change):
    router, a, b, lan = build_network(lab)
    sprat.start_pair(a, b)
    router.run_ip(f"addr add {lan.inner}/32 dev port1")
    a.host.run_ip(change)
    wait_for_reconciliation(a)
    assert count_leaks(router, b, lan.inner, (b, a)) == 0


@parametrize_ip_version
def test_icmp_error_does_not_quote_a_protected_packet_to_the_uplink(lab, version):
    router, a, b, lan = build_network(lab, version)
    sprat.start_daemon(a, sprat.make_tunnel(a, b)).process.stop()
    gateway = {4: "192.0.2.254", 6: "2001:db8::254"}[version]
    a.host.run_ip(f"route add {lan.inner} via {gateway} proto dhcp")
    capture = Capture(router, "port1")
    send_secret(open_udp_socket(lan), b.inner)
    assert can_ping(replace(b, inner=b.outer), replace(a, inner=a.outer))
    assert count_leaked_packets(capture) == 0


def build_one_interface_gateway(lab):
    router, (a, b, lan) = lab.add_routed_sites(3)
    a.host.enable_forwarding()
    a.host.run_ip(f"addr del {a.inner} dev lo")
    lan = lan.add_inner_address("10.1.0.2")
    router.run_ip(f"route add {a.subnet} via {lan.outer}", f"route add {b.subnet} via {a.outer}")
    return a, b, lan


def test_one_interface_gateway_reaches_its_lan_by_the_default_route(lab):
    a, b, lan = build_one_interface_gateway(lab)
    a.host.run_ip("link add docker0 type bridge", "link set docker0 up")
    a.host.run_ip("addr add 172.17.0.1/16 dev docker0")
    left, _ = sprat.start_pair(a, b)
    assert can_transfer_tcp(b, lan)
    assert can_transfer_tcp(lan, b)
    assert left.get_status()["guards"]["warnings"] == []


def test_gateway_with_an_unconfigured_interface_needs_a_route_to_its_lan(lab):
    a, b, lan = build_one_interface_gateway(lab)
    lab.add_link((a.host, "spare", "172.16.0.1"), (lab.add_host("spare"), "spare", "172.16.0.2"))
    a.host.run_ip("addr flush dev spare")
    left, _ = sprat.start_pair(a, b)
    [warning] = left.get_status()["guards"]["warnings"]
    assert f"no route to the local subnet {a.subnet}" in warning
    a.host.run_ip(f"route add {a.subnet} via 192.0.2.254")
    wait_until_reachable(b, lan)
    assert left.get_status()["guards"]["warnings"] == []


def test_release_lets_a_lan_move_behind_the_uplink(lab):
    a, b, lan = build_one_interface_gateway(lab)
    a.host.run_ip("link add old type bridge", "link set old up", "addr add 10.1.0.254/24 dev old")
    left, _ = sprat.start_pair(a, b)
    a.host.run_ip("link del old")
    wait_until("a warning", lambda: f"sprat release {a.subnet}" in left.get_status_text())
    run_sprat(a.host, "release", a.subnet, "--config", left.config_path)
    assert can_transfer_tcp(b, lan)


def test_hub_forwards_decrypted_packets_to_the_internet_but_not_those_for_its_lan(lab):
    router, a, b, lan = build_network(lab)
    sprat.start_pair(replace(a, subnet="0.0.0.0/0"), b)
    receiver = router.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind(("192.0.2.254", 9))
    send_secret(open_udp_socket(b), "192.0.2.254")
    assert receiver.recv(100) == SECRET
    a.host.run_ip("link set lan down")
    assert count_leaks(router, b, lan.inner, (b, a)) == 0


def test_unguarded_tunnel_saves_no_lan(lab):
    _, a, b, _ = build_network(lab)
    left = Sprat.configure(a, [sprat.make_tunnel(a, b, guard=False)]).start()
    assert json.loads((left.state_dir / "guards.json").read_text())["lan_networks"] == {}
