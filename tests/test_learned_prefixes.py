"""A prefix that has been routed to a route-based tunnel never falls back to another route."""

import signal
from dataclasses import replace

import pytest

from harness import sprat
from harness.capture import Capture
from harness.cleartext import (
    accepts_spoofed_packet,
    build_network,
    count_leaked_packets,
    leaks_cleartext,
    run_sprat,
    send_secret,
)
from harness.polling import wait_until
from harness.routing_tables import add_routes
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp, open_udp_socket, wait_until_reachable

# As in the examples for cloud providers.
ROUTE_BASED = {"interface": "vpn", "local_subnets": None, "remote_subnets": None}

parametrize_ip_version = pytest.mark.parametrize("version", [4, 6])


def learn_prefix(daemon, prefix, expected_count=1):
    daemon.host.run_ip(f"route add {prefix} dev vpn proto bgp metric 20")
    wait_until("the guard", lambda: daemon.get_status()["guards"]["subnets"] == expected_count)


def withdraw_prefix(daemon, prefix):
    daemon.host.run_ip(f"route del {prefix} dev vpn")


@parametrize_ip_version
@pytest.mark.parametrize("event", ["withdrawal", "stop", "kill", "boot", "flush"])
def test_learned_prefix_does_not_take_the_default_route(lab, event, version):
    router, a, b, lan = build_network(lab, version)
    left, _ = sprat.start_pair(a, b, **ROUTE_BASED)
    a.host.run_ip(f"route add {b.subnet} dev vpn proto bgp")
    b.host.run_ip(f"route add {a.subnet} dev vpn")
    wait_until_reachable(lan, b)
    wait_until("the guard", lambda: left.get_status()["guards"]["subnets"])
    assert can_transfer_tcp(lan, b)
    if event != "withdrawal":
        left.process.stop(signal.SIGKILL if event == "kill" else signal.SIGTERM)
    withdraw_prefix(left, b.subnet)
    if event == "boot":
        run_sprat(a.host, "clear", "--interfaces")
        assert leaks_cleartext(router, lan, b.inner)
        run_sprat(a.host, "guard", "--config", left.config_path)
    if event == "flush":
        a.host.run("nft", "flush ruleset")
    else:
        assert not accepts_spoofed_packet(router, b.inner, lan)
    a.host.run_ip(f"route add {b.inner} dev wan proto dhcp")
    router.run_ip(f"addr add {b.inner} dev port1")
    assert not leaks_cleartext(router, lan, b.inner)
    assert not leaks_cleartext(router, a, b.inner)
    assert a.host.run_unchecked("ip", "route", "get", b.inner).returncode


@pytest.mark.parametrize("method", ["release", "release_stopped", "remove", "unguard", "exclude"])
def test_operator_can_remove_guard_of_learned_prefix(lab, method):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, **ROUTE_BASED))
    learn_prefix(left, "10.9.0.0/24")
    withdraw_prefix(left, "10.9.0.0/24")
    assert not leaks_cleartext(router, lan, "10.9.0.1")
    if method == "release_stopped":
        left.process.stop()
    if method.startswith("release"):
        run_sprat(a.host, "release", "10.9.0.0/24", "--config", left.config_path)
    else:
        settings = {
            "remove": {"name": "other"},
            "unguard": {**ROUTE_BASED, "guard": False},
            "exclude": {**ROUTE_BASED, "exclude": ["10.9.0.0/24"]},
        }
        Sprat.configure(a, [sprat.make_tunnel(a, b, **settings[method])])
        left.run_control_command("reload")
    assert leaks_cleartext(router, lan, "10.9.0.1")
    left.process.stop()
    left.start()
    assert leaks_cleartext(router, lan, "10.9.0.1")


def test_release_keeps_routed_prefix_and_reports_covering_prefix(lab):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, **ROUTE_BASED))
    learn_prefix(left, "10.9.0.0/16")
    run_sprat(a.host, "release", "10.9.0.0/16", "--config", left.config_path)
    withdraw_prefix(left, "10.9.0.0/16")
    assert not leaks_cleartext(router, lan, "10.9.0.1")
    for prefix, expected_error in (
        ("10.9.1.0/24", "part of 10.9.0.0/16"),
        ("10.8.0.0/24", "no learned"),
    ):
        arguments = ("release", prefix, "--config", str(left.config_path))
        assert expected_error in a.host.run_unchecked(sprat.get_binary(), *arguments).stderr


def test_withdrawn_prefix_does_not_shadow_a_shorter_tunnel_route(lab):
    _, a, b, lan = build_network(lab)
    left, _ = sprat.start_pair(a, b, **ROUTE_BASED)
    b.host.run_ip(f"route add {a.subnet} dev vpn")
    learn_prefix(left, b.subnet)
    learn_prefix(left, "10.0.0.0/8", expected_count=2)
    withdraw_prefix(left, b.subnet)
    assert can_transfer_tcp(lan, b)


def test_route_is_learned_after_lost_notifications(lab):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, **ROUTE_BASED))
    with left.process.suspend():
        add_routes(a.host, 50_000, "192.0.2.254", table="100")
        a.host.run_ip("route add 10.9.0.0/24 dev vpn")
    wait_until("the guard", lambda: left.get_status()["guards"]["learned_prefixes"] == 1)
    withdraw_prefix(left, "10.9.0.0/24")
    assert not leaks_cleartext(router, lan, "10.9.0.1")


@pytest.mark.parametrize(("version", "rp_filter"), [(4, 0), (4, 1), (6, 0)])
def test_learned_default_route_does_not_lock_the_administrator_out(lab, version, rp_filter):
    router, (a, b, c) = lab.add_routed_sites(3, version)
    if version == 6:
        a, b = a.add_inner_address("fd00:1::1"), b.add_inner_address("fd00:2::1")
    lan, admin, outer_site = (
        lab.add_lan_host(a),
        replace(c, inner=c.outer),
        replace(a, inner=a.outer),
    )
    a.host.set_sysctl("ipv4/conf/all/rp_filter", rp_filter)
    gateway = {4: "192.0.2.254", 6: "2001:db8::254"}[version]
    router.run_ip(f"route add {a.subnet} via {a.outer}")
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, **ROUTE_BASED))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, **ROUTE_BASED)).wait_until_up()
    default_prefix = {4: "0.0.0.0/0", 6: "::/0"}[version]
    a.host.run_ip(
        f"route del {default_prefix}", f"route add {default_prefix} via {gateway} metric 100"
    )
    a.host.run_ip(f"route add {b.outer} via {gateway}")
    b.host.run_ip(f"route add {a.subnet} dev vpn")
    learn_prefix(left, default_prefix)
    wait_until_reachable(lan, b)
    withdraw_prefix(left, default_prefix)

    def assert_admin_access_without_leaks():
        assert can_transfer_tcp(admin, outer_site)
        assert can_ping(admin, outer_site)
        for sender in (lan, a, outer_site):
            assert not leaks_cleartext(router, sender, admin.inner)
        assert not leaks_cleartext(router, a, admin.inner, bound=False)

    assert_admin_access_without_leaks()
    a.host.run("ping", "-nc1", "-W5", gateway)
    left.process.stop()
    assert_admin_access_without_leaks()
    # At boot the guards are installed before the uplink has its address.
    run_sprat(a.host, "clear", "--interfaces")
    a.host.run_ip("addr flush dev wan scope global")
    run_sprat(a.host, "guard", "--config", left.config_path)
    prefix_length = {4: 24, 6: 64}[version]
    a.host.run_ip(
        f"addr add {a.outer}/{prefix_length} dev wan",
        f"route replace {default_prefix} via {gateway}",
    )
    wait_until_reachable(admin, outer_site)
    assert_admin_access_without_leaks()
    left.start().wait_until_up()


@parametrize_ip_version
def test_icmp_error_does_not_quote_a_decrypted_packet_to_an_unrouted_source(lab, version):
    router, a, b, _ = build_network(lab, version)
    left, _ = sprat.start_pair(a, b, **ROUTE_BASED)
    b.host.run_ip(f"route add {a.subnet} dev vpn")
    capture = Capture(router, "port1")

    def has_dropped_error():
        # The port is closed, and the route back to the sender is the default route.
        send_secret(open_udp_socket(b), a.inner)
        return left.get_status()["guards"]["cleartext_out"] > 0

    wait_until("the ICMP error to be dropped", has_dropped_error)
    assert count_leaked_packets(capture) == 0
