"""Traffic for a remote subnet is never sent unencrypted, in any state of the daemon."""

import os
import signal
import socket
from dataclasses import replace

import pytest

from harness import sprat
from harness.capture import Capture
from harness.cleartext import (
    SECRET,
    accepts_spoofed_packet,
    build_network,
    leaks_cleartext,
    run_sprat,
    send_secrets_in_background,
    wait_for_daemon_exit,
)
from harness.lab import get_address_family
from harness.packets import parse_packet
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import (
    can_ping,
    can_transfer_tcp,
    get_route,
    open_udp_socket,
    wait_until_reachable,
)

parametrize_ip_version = pytest.mark.parametrize("version", [4, 6])


@parametrize_ip_version
@pytest.mark.parametrize("guard", [True, False], ids=["guarded", "control"])
def test_no_inner_packet_reaches_outer_link_during_daemon_lifecycle(lab, version, guard):
    router, a, b, lan = build_network(lab, version)
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = Sprat.configure(a, [sprat.make_tunnel(a, b, guard=guard)])
    run_sprat(a.host, "guard", "--config", left.config_path)
    capture, receiver = Capture(router, "port1"), open_udp_socket(b, 9)
    unbound_socket = a.host.open_socket(get_address_family(a.inner), socket.SOCK_DGRAM)

    def wait_for_traffic():
        left.wait_until_up()
        wait_until_reachable(lan, b)

    def assert_leaks_only_if_unguarded():
        assert leaks_cleartext(router, lan, b.inner) != guard

    with send_secrets_in_background(
        [open_udp_socket(lan), open_udp_socket(a), unbound_socket], b.inner
    ):
        assert_leaks_only_if_unguarded()
        left.start()
        wait_for_traffic()
        spare = sprat.make_responder_tunnel(a, b, name="spare", remote_id="spare.example")
        spare["remote_subnets"] = [{4: "10.3.0.0/24", 6: "fd00:3::/64"}[version]]
        for tunnels in ([spare], []):
            Sprat.configure(a, [*tunnels, sprat.make_tunnel(a, b, guard=guard)])
            left.run_control_command("reload")
        left.run_control_command("rekey", "site")
        left.run_control_command("rekey", "site", "--ike")
        wait_for_traffic()
        assert left.process.stop() == 0
        assert_leaks_only_if_unguarded()
        left.start()
        wait_for_traffic()
        if guard:
            left.process.kill()
        else:
            # The monitor survives, to remove the unguarded interface.
            left.process.stop(signal.SIGKILL)
        wait_for_daemon_exit(left)
        assert_leaks_only_if_unguarded()
        left.start()
        wait_for_traffic()

    assert receiver.recv(100) == SECRET
    packets = capture.get_captured_packets()
    inner = [
        packet for packet in packets if SECRET in packet or parse_packet(packet).dst == b.inner
    ]
    assert len(packets) > len(inner)
    assert bool(inner) != guard


@parametrize_ip_version
def test_spoofed_packets_reach_neither_lan_nor_gateway(lab, version):
    router, a, b, lan = build_network(lab, version)
    targets = [lan, a, replace(a, inner=a.outer)]

    def list_accepted():
        return [accepts_spoofed_packet(router, b.inner, target) for target in targets]

    assert list_accepted() == [True] * 3
    left, _ = sprat.start_pair(a, b)
    assert list_accepted() == [False] * 3
    assert left.get_status()["guards"]["cleartext_in"] == 3
    assert can_transfer_tcp(lan, b)
    left.process.kill()
    assert list_accepted() == [False] * 3
    wait_until(
        "the guards to be removed",
        lambda: not a.host.run_unchecked(sprat.get_binary(), "clear").returncode,
    )
    assert list_accepted() == [True] * 3


def test_status_and_last_log_line_report_active_guards(lab):
    _, a, b, _ = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b))
    guards = left.get_status()["guards"]
    assert (guards["routes"], guards["filter"], guards["subnets"]) == (True, True, 1)
    assert "routes and nftables" in left.get_status_text()
    left.process.stop()
    assert "`sprat clear`" in left.process.read_log().splitlines()[-1]

    os.kill(left.start().process.pid, signal.SIGKILL)
    wait_until(
        "the monitor's log line",
        lambda: "`sprat clear`" in left.process.read_log().splitlines()[-1],
    )


def test_unguarded_tunnel_leaves_no_network_state(lab):
    router, a, b, lan = build_network(lab)
    before = a.host.get_network_state()
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, guard=False))
    guards = left.get_status()["guards"]
    assert (guards["routes"], guards["filter"]) == (False, False)
    assert accepts_spoofed_packet(router, b.inner, lan)
    left.process.stop()
    assert a.host.get_network_state() == before
    assert "guards" not in left.process.read_log().splitlines()[-1]


def test_clear_removes_only_sprat_state(lab, nobody_wrapper, public_binary):
    router, a, b, lan = build_network(lab)
    a.host.run_ip("rule add priority 7298 from 10.9.0.0/24 lookup 99")
    a.host.run("nft", "add table inet other")
    before = a.host.get_network_state()
    assert "no guards" in run_sprat(a.host, "clear")
    remote_subnets = ["0.0.0.0/0", "::/0", b.subnet]
    tunnel = sprat.make_tunnel(
        a, b, local_subnets=[a.subnet, "fd00:1::/64"], remote_subnets=remote_subnets
    )
    left = sprat.start_daemon(a, tunnel)
    assert "stop it first" in a.host.run_unchecked(sprat.get_binary(), "clear").stderr
    left.process.stop()
    assert "run as root" in a.host.run_unchecked(*nobody_wrapper, public_binary, "clear").stderr
    assert not leaks_cleartext(router, lan, b.inner)

    assert "removed the guards" in run_sprat(a.host, "clear")
    assert leaks_cleartext(router, lan, b.inner)
    assert a.host.get_network_state() == before
    assert a.host.run("nft", "list tables") == "table inet other\n"


@parametrize_ip_version
def test_more_specific_route_does_not_bypass_guard(lab, version):
    router, a, b, lan = build_network(lab, version)
    left, _ = sprat.start_pair(a, b)
    gateway = get_route(a, b.outer).split()[4 if version == 6 else 2]
    a.host.run_ip(f"route add {b.inner} via {gateway}")
    assert can_ping(lan, b)
    assert not leaks_cleartext(router, lan, b.inner)
    left.process.stop()
    assert not leaks_cleartext(router, lan, b.inner)


def test_pushed_on_link_route_is_not_treated_as_attached_network(lab):
    _, a, b, _ = build_network(lab)
    a.host.run_ip("route add 10.2.0.0/25 dev wan proto dhcp")
    sprat.start_pair(a, b)
    assert "dev sprat0" in get_route(a, b.inner)


@pytest.mark.parametrize(
    "tamper_command",
    [("nft", "flush ruleset"), ("ip", "rule", "del", "priority", "7296")],
    ids=["filter", "routes"],
)
def test_each_guard_blocks_leaks_when_other_is_removed(lab, tamper_command):
    router, a, b, lan = build_network(lab)
    sprat.start_daemon(a, sprat.make_tunnel(a, b)).process.stop()
    a.host.run(*tamper_command)
    assert not any(leaks_cleartext(router, sender, b.inner) for sender in (lan, a))


def test_higher_priority_rule_does_not_leak_cleartext(lab):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b))
    a.host.run_ip("rule add priority 100 lookup main")
    assert not leaks_cleartext(router, lan, b.inner)
    assert left.get_status()["guards"]["cleartext_out"] == 1


@pytest.mark.parametrize(
    "tamper_command",
    [
        "flush ruleset",
        "flush chain inet sprat forward",
        "flush set inet sprat split_tunnel4",
        "insert rule inet sprat forward accept",
        "add table inet sprat { flags dormant; }",
    ],
)
def test_other_programs_cannot_change_the_filter(lab, tamper_command):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b))
    assert not accepts_spoofed_packet(router, b.inner, lan)
    assert left.get_status()["guards"]["cleartext_in"] == 1
    a.host.run("nft", "add table inet other")
    # A paused daemon cannot repair anything, so this shows that there is no gap.
    with left.process.suspend():
        for _ in range(6):
            a.host.run_unchecked("nft", tamper_command)
        assert not accepts_spoofed_packet(router, b.inner, lan)
    wait_until("a complete table", lambda: left.get_status()["guards"]["filter"])
    assert left.get_status()["guards"]["cleartext_in"] == 2
    left.process.kill()
    assert not accepts_spoofed_packet(router, b.inner, lan)


def test_flushed_rules_and_routes_are_repaired(lab):
    _, a, b, _ = build_network(lab)
    sprat.start_pair(a, b)

    def get_routing_state():
        return a.host.run_ip("rule show", "route show table all")

    before = get_routing_state()
    a.host.run_ip("route flush table 7296", "rule del priority 7296")
    wait_until("the repair", lambda: get_routing_state() == before)


def test_saved_ruleset_loads_again(lab):
    _, a, b, _ = build_network(lab)
    route_based_tunnel = sprat.make_tunnel(
        a, b, name="own", interface="own", remote_subnets=["10.3.0.0/24"]
    )
    full_tunnel = sprat.make_tunnel(
        a, b, local_subnets=["192.0.2.1/32"], remote_subnets=["0.0.0.0/0"]
    )
    gateway = Sprat.configure(
        a,
        [route_based_tunnel, full_tunnel, sprat.make_tunnel(a, b, name="far", remote="a.example")],
    )
    run_sprat(a.host, "guard", "--config", gateway.config_path)
    saved = a.host.run("nft", "list ruleset")
    assert '"own"' in saved
    a.host.run("nft", "--file", "-", stdin=f"flush ruleset\n{saved}")
    assert a.host.run("nft", "list ruleset").count("\n") == saved.count("\n")


def test_ruleset_saved_after_a_stop_loads_again(lab):
    router, a, b, lan = build_network(lab)
    sprat.start_daemon(a, sprat.make_tunnel(a, b)).process.stop()
    a.host.run("nft", "--file", "-", stdin=f"flush ruleset\n{a.host.run('nft', 'list ruleset')}")
    assert not accepts_spoofed_packet(router, b.inner, lan)


def test_removing_tunnel_removes_its_guards(lab):
    router, a, b, lan = build_network(lab)
    old_tunnel = sprat.make_tunnel(a, b, name="old", remote_subnets=["10.3.0.0/24"])
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b), old_tunnel)
    assert not leaks_cleartext(router, lan, "10.3.0.1")
    Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.run_control_command("reload")
    assert leaks_cleartext(router, lan, "10.3.0.1")
    assert accepts_spoofed_packet(router, "10.3.0.1", lan)
    assert not accepts_spoofed_packet(router, b.inner, lan)
    left.process.stop()
    assert not leaks_cleartext(router, lan, b.inner)


def test_guard_needs_no_key_file_and_does_not_affect_running_daemon(lab):
    router, a, b, lan = build_network(lab)
    tunnel = sprat.make_tunnel(a, b, psk=None, psk_file="missing", remote_subnets=["10.3.0.0/24"])
    early_config = Sprat.configure(a, [tunnel], name="early").config_path
    assert "routes and nftables" in run_sprat(a.host, "guard", "--config", early_config)
    assert not leaks_cleartext(router, lan, "10.3.0.1")
    sprat.start_pair(a, b)
    assert leaks_cleartext(router, lan, "10.3.0.1")
    assert "nothing was changed" in run_sprat(a.host, "guard", "--config", early_config)
    assert can_ping(lan, b)


@pytest.mark.parametrize("encapsulation", ["udp", "raw"])
def test_peer_inside_remote_subnet_passes_strict_rp_filter(lab, encapsulation):
    router, a, b, _ = build_network(lab)
    a.host.set_sysctl("ipv4/conf/all/rp_filter", 1)
    b = replace(b, inner=b.outer, subnet=f"{b.outer}/32")
    sprat.start_pair(a, b, encapsulation=encapsulation)
    assert can_transfer_tcp(a, b)
    a.host.set_sysctl("ipv4/conf/all/rp_filter", 0)
    assert not accepts_spoofed_packet(router, b.outer, replace(a, inner=a.outer))


def test_on_link_ipv6_peer_inside_remote_subnet_can_send_fragments(lab):
    a, b = lab.add_two_sites(6, 6)
    b = replace(b, inner=b.outer, subnet=f"{b.outer}/128")
    sprat.start_pair(a, b, mtu=3000)
    assert can_ping(a, b, "-s2500")


def test_route_based_tunnel_guards_its_listed_subnets(lab):
    router, a, b, lan = build_network(lab)
    left, _ = sprat.start_pair(a, b, interface="far")
    assert not leaks_cleartext(router, lan, b.inner)
    assert not accepts_spoofed_packet(router, b.inner, lan)
    a.host.run_ip(f"route add {b.subnet} dev far")
    b.host.run_ip(f"route add {a.subnet} dev far")
    assert can_transfer_tcp(lan, b)
    assert "routes and nftables" in left.get_status_text()
    left.process.stop()

    a.host.run_ip("tuntap add mode tun name other multi_queue")
    assert "interface far stays" in run_sprat(a.host, "clear")
    assert not leaks_cleartext(router, lan, b.inner)
    assert "removed interface far" in run_sprat(a.host, "clear", "--interfaces")
    assert leaks_cleartext(router, lan, b.inner)
    assert "other" in a.host.run_ip("link show")


def test_container_needs_only_net_admin_and_no_external_programs(lab):
    router, a, b, lan = build_network(lab)
    # As Docker and Podman set it.
    a.host.set_sysctl("ipv4/ip_unprivileged_port_start", 0)
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.wrapper = ["setpriv", "--bounding-set=-all,+net_admin", "env", "PATH=/nowhere"]
    left.start().wait_until_up()
    assert can_transfer_tcp(lan, b)
    assert not accepts_spoofed_packet(router, b.inner, lan)
    assert "CAP_NET_RAW" in left.process.read_log()
    left.process.stop()
    assert not leaks_cleartext(router, lan, b.inner)
    a.host.run(*left.wrapper, sprat.get_binary(), "clear")
    assert leaks_cleartext(router, lan, b.inner)


def test_ten_thousand_tunnels_are_guarded(lab):
    router, a, b, lan = build_network(lab)
    # With gaps, so that no two merge into one range.
    subnets = [f"10.{100 + n // 128}.{n % 128 * 2}.0/24" for n in range(10_000)]
    tunnels = [
        sprat.make_tunnel(a, b, name=f"t{n}", remote_subnets=[subnet])
        for n, subnet in enumerate(subnets)
    ]
    run_sprat(a.host, "guard", "--config", Sprat.configure(a, tunnels).config_path)
    assert a.host.run_ip("route show table 7296").count("unreachable") == 10_000
    for address, is_guarded in [
        ("10.100.0.1", True),
        ("10.178.29.1", False),
        ("10.178.30.1", True),
    ]:
        assert leaks_cleartext(router, lan, address) != is_guarded
        assert accepts_spoofed_packet(router, address, lan) != is_guarded
    run_sprat(a.host, "clear")
    assert "unreachable" not in a.host.run_ip("route show table all")


def test_check_previews_routes_and_reports_overlaps(lab, nobody_wrapper, public_binary):
    _, a, b, _ = build_network(lab)
    a.host.run_ip("link add docker0 type veth peer port", "link set docker0 up", "link set port up")
    a.host.run_ip("addr add 172.17.0.1/16 dev docker0", "route add 10.2.0.128/25 via 192.0.2.254")

    def run_check(subnet, *environment):
        tunnel = sprat.make_tunnel(a, b, remote_subnets=[b.subnet, subnet])
        path = Sprat.configure(a, [tunnel]).config_path
        os.chown(path, 65534, 65534)
        argv = [*nobody_wrapper, "env", *environment, public_binary, "check", "--config", str(path)]
        return a.host.run(*argv)

    report = run_check("172.17.5.0/24", "SSH_CONNECTION=10.2.0.9 40000 192.0.2.1 22")
    assert "# route: 10.2.0.0/24 dev sprat0 src 10.1.0.1: tunnel site, guarded" in report
    assert "172.17.5.0/24 of tunnel site overlaps 172.17.0.0/16 on docker0, and the" in report
    assert "outranks the route to 10.2.0.128/25 on wan" in report
    assert "this SSH session comes from 10.2.0.9" in report
    assert "overlaps 172.17.0.0/16 on docker0, which stays outside" in run_check("172.16.0.0/12")
    assert "overlaps" not in run_check("172.18.0.0/16")
