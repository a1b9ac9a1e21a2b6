"""A full tunnel blocks neither its own IKE and ESP packets nor the administrator's access."""

import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest
from scapy.layers.dns import DNS, DNSRR

from harness import sprat
from harness.capture import Capture
from harness.cleartext import (
    accepts_spoofed_packet,
    leaks_cleartext,
    run_sprat,
    wait_for_daemon_exit,
)
from harness.host import Host
from harness.keys import PSK
from harness.lab import OUTER_NETWORKS, ROUTER_HOST_NUMBER, Site, get_address_family
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp, get_route, open_udp_socket

DEFAULT_PREFIXES = {4: "0.0.0.0/0", 6: "::/0"}

parametrize_ip_version = pytest.mark.parametrize("version", [4, 6])


@dataclass
class Topology:
    router: Host
    branch: Site
    hub: Site
    admin: Site
    # The branch site, with its outer address as `inner`.
    branch_outer: Site


def build_topology(lab, version=4):
    router, (a, b, c) = lab.add_routed_sites(3, version)
    if version == 6:
        a, b = a.add_inner_address("fd00:1::1"), b.add_inner_address("fd00:2::1")
    hub = replace(b, subnet=DEFAULT_PREFIXES[version])
    topology = Topology(router, a, hub, replace(c, inner=c.outer), replace(a, inner=a.outer))
    wait_until("the network", lambda: can_ping(topology.admin, topology.branch_outer))
    return topology


def open_tcp_session(client, server):
    """Opens a connection. Returns a function that checks it, with the server sending first."""
    listener = server.host.open_socket(get_address_family(server.inner), socket.SOCK_STREAM)
    listener.bind((server.inner, 0))
    listener.listen()
    client_socket = client.host.open_socket(get_address_family(client.inner), socket.SOCK_STREAM)
    client_socket.connect(listener.getsockname())
    server_socket = listener.accept()[0]
    server_socket.settimeout(client_socket.gettimeout())
    server.host.add_cleanup(server_socket.close)

    def is_session_alive():
        server_socket.send(b"$")
        client_socket.send(b"w")
        return (client_socket.recv(1), server_socket.recv(1)) == (b"$", b"w")

    return is_session_alive


def can_exchange_udp(client, server):
    client_socket, server_socket = open_udp_socket(client), open_udp_socket(server)
    client_socket.sendto(b"?", server_socket.getsockname())
    server_socket.sendto(b"!", server_socket.recvfrom(1)[1])
    return client_socket.recv(1) == b"!"


@pytest.mark.parametrize("has_single_address", [False, True], ids=["two_addresses", "one_address"])
@pytest.mark.parametrize(("version", "rp_filter"), [(4, 0), (4, 1), (6, 0)])
def test_administrator_can_still_reach_outer_address(lab, version, rp_filter, has_single_address):
    topology = build_topology(lab, version)
    a = topology.branch
    if has_single_address:
        a = replace(topology.branch_outer, subnet=f"{a.outer}/{32 if version == 4 else 128}")
    a.host.set_sysctl("ipv4/conf/all/rp_filter", rp_filter)
    is_old_session_alive = open_tcp_session(topology.admin, topology.branch_outer)

    def assert_admin_access_without_leaks():
        assert is_old_session_alive()
        assert can_transfer_tcp(topology.admin, topology.branch_outer)
        assert can_exchange_udp(topology.admin, topology.branch_outer)
        assert can_ping(topology.admin, topology.branch_outer)
        assert not leaks_cleartext(topology.router, a, topology.admin.inner, bound=False)
        assert not leaks_cleartext(topology.router, a, topology.admin.inner)
        assert not leaks_cleartext(topology.router, topology.branch_outer, topology.admin.inner)

    # With one address, the hub's own traffic to it is tunnelled too.
    sprat.start_daemon(topology.hub, sprat.make_responder_tunnel(topology.hub, a))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, topology.hub, psk=PSK[::-1]))
    assert "authentication" in left.wait_for_error()
    assert_admin_access_without_leaks()
    left.process.stop()
    left = sprat.start_daemon(a, sprat.make_tunnel(a, topology.hub)).wait_until_up()
    assert can_transfer_tcp(a, topology.hub)
    assert can_transfer_tcp(topology.hub, a)
    assert_admin_access_without_leaks()
    left.process.kill()
    wait_for_daemon_exit(left)
    assert_admin_access_without_leaks()


def test_spoofed_packet_does_not_move_flow_outside_tunnel(lab):
    topology = build_topology(lab)
    a = replace(topology.branch_outer, subnet=f"{topology.branch.outer}/32")
    sprat.start_pair(a, topology.hub)
    for first, second in ((a, topology.hub), (topology.hub, a)):
        sender, receiver = open_udp_socket(first), open_udp_socket(second)
        sender.sendto(b"real", receiver.getsockname())
        assert receiver.recv(9) == b"real"
        branch_socket, hub_socket = (sender, receiver) if first is a else (receiver, sender)
        spoofing_socket = topology.router.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
        spoofing_socket.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        spoofing_socket.bind(hub_socket.getsockname())
        spoofing_socket.sendto(b"forged", branch_socket.getsockname())
        branch_socket.sendto(b"real", hub_socket.getsockname())
        assert hub_socket.recv(9) == b"real"
        hub_socket.sendto(b"real", branch_socket.getsockname())
        assert branch_socket.recv(9) == b"real"


@parametrize_ip_version
def test_lan_neither_leaks_nor_accepts_spoofed_packets(lab, version):
    topology = build_topology(lab, version)
    lan = lab.add_lan_host(topology.branch)
    topology.router.run_ip(f"route add {lan.subnet} via {topology.branch.outer}")
    gateway = replace(
        topology.branch, inner=str(ipaddress.ip_network(lan.subnet)[ROUTER_HOST_NUMBER])
    )
    wait_until("the LAN", lambda: can_ping(lan, gateway))
    assert leaks_cleartext(topology.router, lan, topology.admin.inner)
    assert accepts_spoofed_packet(topology.router, topology.admin.inner, lan)
    # `accepts_spoofed_packet` needs the router's own datagram to arrive.
    router_address = str(
        ipaddress.ip_network(OUTER_NETWORKS[version][0].format(ROUTER_HOST_NUMBER))
    )
    sprat.start_daemon(topology.hub, sprat.make_responder_tunnel(topology.hub, topology.branch))
    left = sprat.start_daemon(
        topology.branch, sprat.make_tunnel(topology.branch, topology.hub, exclude=[router_address])
    )
    left.wait_until_up()
    assert can_transfer_tcp(lan, topology.hub)
    for _ in range(2):
        assert not leaks_cleartext(topology.router, lan, topology.admin.inner)
        assert not accepts_spoofed_packet(topology.router, topology.admin.inner, lan)
        assert not accepts_spoofed_packet(topology.router, topology.admin.inner, topology.branch)
        assert can_transfer_tcp(gateway, lan)
        left.process.kill()


def test_split_subnet_inside_full_tunnel_rejects_spoofed_packets(lab):
    topology = build_topology(lab)
    subnets = ["0.0.0.0/1", "128.0.0.0/1", "10.2.0.0/24"]
    sprat.start_daemon(
        topology.branch, sprat.make_tunnel(topology.branch, topology.hub, remote_subnets=subnets)
    )
    assert not accepts_spoofed_packet(topology.router, "10.2.0.1", topology.branch_outer)
    assert accepts_spoofed_packet(topology.router, "10.3.0.1", topology.branch_outer)


def test_host_without_inner_address_sends_no_cleartext(lab):
    topology = build_topology(lab)
    single_host = replace(topology.branch, subnet="10.11.0.0/24")
    sprat.start_pair(single_host, topology.hub)
    capture = Capture(topology.router, "port1")
    client = single_host.host.open_socket(socket.AF_INET, socket.SOCK_STREAM)
    client.setblocking(False)
    client.connect_ex((topology.admin.inner, 80))
    single_host.host.run_unchecked("ping", "-c1", "-W0.1", topology.admin.inner)
    assert not leaks_cleartext(topology.router, single_host, topology.admin.inner, bound=False)
    assert not any(
        socket.inet_aton(topology.admin.inner) == packet[16:20]
        for packet in capture.get_captured_packets()
    )


@parametrize_ip_version
def test_exclude_lets_a_subnet_bypass_the_tunnel(lab, version):
    topology = build_topology(lab, version)
    a, lan = topology.branch, lab.add_lan_host(topology.branch)
    topology.router.run_ip(f"route add {lan.subnet} via {a.outer}")
    sprat.start_daemon(topology.hub, sprat.make_responder_tunnel(topology.hub, a))
    excluded = {4: "203.0.113.0/24", 6: "2001:db8:2::/64"}[version]
    left = sprat.start_daemon(
        a, sprat.make_tunnel(a, topology.hub, exclude=[excluded])
    ).wait_until_up()
    assert "dev wan" in get_route(a, topology.admin.inner)
    assert can_transfer_tcp(lan, topology.admin)
    assert can_transfer_tcp(lan, topology.hub)
    left.process.stop()
    assert can_transfer_tcp(topology.admin, lan)
    assert not leaks_cleartext(topology.router, lan, topology.hub.inner)


@pytest.mark.parametrize("subnet", ["0.0.0.0/0", "203.0.113.0/24"])
@pytest.mark.parametrize("rp_filter", [0, 1])
def test_peer_name_lookup_bypasses_guard(lab, subnet, rp_filter):
    topology = build_topology(lab)
    a, hub = topology.branch, replace(topology.hub, subnet=subnet)
    a.host.set_sysctl("ipv4/conf/all/rp_filter", rp_filter)
    server = open_udp_socket(topology.admin, 53)

    def serve_dns():
        while True:
            datagram, client = server.recvfrom(512)
            query = DNS(datagram)
            is_ipv4 = query.qd[0].qtype == 1
            answers = [DNSRR(rrname=query.qd[0].qname, rdata=hub.outer)] if is_ipv4 else []
            server.sendto(bytes(DNS(id=query.id, qr=1, qd=query.qd, an=answers)), client)
            if not is_ipv4:
                return

    sprat.start_daemon(hub, sprat.make_responder_tunnel(hub, a))
    left = Sprat.configure(
        a, [sprat.make_tunnel(a, hub, remote="hub.example", remote_id=hub.outer)]
    )
    resolv_conf = a.host.write_file("resolv.conf", f"nameserver {topology.admin.inner}\n")
    resolv_conf.chmod(0o644)
    script = f'mount --bind {resolv_conf} /etc/resolv.conf && exec "$@"'
    left.wrapper = ["unshare", "--mount", "sh", "-c", script, "-"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(serve_dns)
        left.start().wait_until_up()
    # Only the daemon's sockets pass: the server's address is not exempt, and nor is the peer's.
    assert not leaks_cleartext(topology.router, topology.branch_outer, topology.admin.inner)
    assert leaks_cleartext(topology.router, topology.branch_outer, hub.outer) == (
        subnet != "0.0.0.0/0"
    )


@parametrize_ip_version
def test_full_tunnel_blocks_the_other_ip_version_unless_excluded(lab, version):
    other_version = {4: 6, 6: 4}[version]
    topology = build_topology(lab, other_version)
    a, lan = topology.branch, lab.add_lan_host(topology.branch)
    wait_until("the LAN", lambda: leaks_cleartext(topology.router, lan, topology.admin.inner))
    local = {4: "10.1.0.0/24", 6: "fd00:1::/64"}[version]

    def start_gateway(**settings):
        subnets = {"local_subnets": [local], "remote_subnets": [DEFAULT_PREFIXES[version]]}
        return sprat.start_daemon(a, sprat.make_tunnel(a, topology.hub, **subnets | settings))

    left = start_gateway()
    for _ in range(2):
        assert not leaks_cleartext(topology.router, lan, topology.admin.inner)
        assert not leaks_cleartext(topology.router, a, topology.admin.inner)
        assert can_transfer_tcp(topology.admin, topology.branch_outer)
        left.process.kill()
    message = f"IPv{other_version} is blocked outside the tunnel"
    assert message in left.start().get_status_text()
    assert message in left.process.read_log()
    assert message in run_sprat(a.host, "check", "--config", left.config_path)
    left.process.stop()

    left = start_gateway(
        local_subnets=[local, a.subnet], remote_subnets=[*DEFAULT_PREFIXES.values()]
    )
    assert message not in left.get_status_text()
    left.process.stop()
    left = start_gateway(exclude=[DEFAULT_PREFIXES[other_version]])
    assert message not in left.get_status_text()
    assert leaks_cleartext(topology.router, lan, topology.admin.inner)


def test_full_tunnel_starts_on_a_host_that_has_disabled_ipv6(lab):
    topology = build_topology(lab)
    topology.branch.host.set_sysctl("ipv6/conf/all/disable_ipv6", 1)
    topology.branch.host.set_sysctl("ipv6/conf/default/disable_ipv6", 1)
    sprat.start_pair(topology.branch, topology.hub)
    assert can_transfer_tcp(topology.branch, topology.hub)


@parametrize_ip_version
def test_guards_installed_before_network_allow_it_to_start(lab, version):
    topology = build_topology(lab, version)
    a = topology.branch
    [default_route] = a.host.run("ip", f"-{version}", "route", "show", "default").splitlines()
    a.host.run_ip("link set wan down", "addr flush dev wan")
    left = Sprat.configure(a, [sprat.make_tunnel(a, topology.hub)])
    run_sprat(a.host, "guard", "--config", left.config_path)
    prefix = {4: 24, 6: 64}[version]
    a.host.run_ip(
        "link set wan up", f"addr add {a.outer}/{prefix} dev wan", f"route add {default_route}"
    )

    wait_until("the administrator", lambda: can_ping(topology.admin, topology.branch_outer))
    assert can_transfer_tcp(topology.admin, topology.branch_outer)
    capture = Capture(topology.router, "port1")
    a.host.run_unchecked("ping", "-c1", "-W0.1", topology.admin.inner)
    assert capture.get_captured_packets() == []
    sprat.start_pair(a, topology.hub)
    assert can_ping(a, topology.hub)


def test_dhcp_server_on_gateway_receives_and_replies(lab):
    topology = build_topology(lab)
    lan = lab.add_lan_host(topology.branch)
    sprat.start_daemon(topology.branch, sprat.make_tunnel(topology.branch, topology.hub))
    lan.host.run_ip("addr flush dev lan")
    sockets = [
        site.host.open_socket(socket.AF_INET, socket.SOCK_DGRAM) for site in (lan, topology.branch)
    ]
    for dhcp_socket, port in zip(sockets, (68, 67), strict=True):
        dhcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        dhcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lan")
        dhcp_socket.bind(("", port))
    client, server = sockets
    client.sendto(b"discover", ("255.255.255.255", 67))
    assert server.recvfrom(9) == (b"discover", ("0.0.0.0", 68))
    server.sendto(b"offer", ("255.255.255.255", 68))
    assert client.recv(9) == b"offer"
