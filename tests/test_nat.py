"""NATs and stateful firewalls between the two peers."""

import socket
import time

import pytest
from scapy.layers.inet import IP, UDP

from harness import sprat
from harness.capture import Capture
from harness.flows import NumberedFlows
from harness.interop import establish_tunnel, rekey_child_from_strongswan
from harness.middleboxes import (
    enable_source_nat,
    enable_stateful_firewall,
    set_udp_conntrack_timeout,
)
from harness.polling import DEFAULT_TIMEOUT, wait_until
from harness.traffic import can_ping, can_transfer_tcp, wait_until_reachable

KEEPALIVE = b"\xff"
KEEPALIVE_INTERVAL = 20
NON_ESP_MARKER = bytes(4)
NEW_PORTS = "41000-41999"


def read_datagrams(capture):
    """Returns the source port and payload of each datagram received on port 4500."""
    packets = (IP(packet) for packet in capture.get_captured_packets())
    udp = (packet[UDP] for packet in packets if UDP in packet and packet[UDP].dport == 4500)
    return [(datagram.sport, datagram.original[8:]) for datagram in udp]


def test_sprat_behind_nat_connects_and_rekeys(lab):
    private, public, nat_address = lab.add_sites_across_nat()
    gateway, strongswan = establish_tunnel(private, public, "sprat")
    assert [sa["remote-host"] for sa in strongswan.list_ike_sas()] == [nat_address]
    rekey_child_from_strongswan(gateway, strongswan)
    assert can_transfer_tcp(public, private)


def test_strongswan_behind_nat_connects_and_rekeys(lab):
    private, public, nat_address = lab.add_sites_across_nat()
    gateway, _ = establish_tunnel(public, private, "strongswan", rekey_after="1s")
    assert gateway.wait_for_child_sa()["peer"].startswith(f"{nat_address}:40")
    wait_until("a rekey through the NAT", lambda: gateway.get_tunnel_status()["rekeys"])
    assert can_transfer_tcp(public, private)


def test_sprat_behind_nat_sends_keepalives(lab):
    private, public, _ = lab.add_sites_across_nat()
    capture = Capture(public.host, "wan")
    _, strongswan = establish_tunnel(private, public, "sprat", dpd_delay="1h")
    keepalive = (int(strongswan.list_ike_sas()[0]["remote-port"]), KEEPALIVE)
    wait_until(
        "a keepalive",
        lambda: keepalive in read_datagrams(capture),
        KEEPALIVE_INTERVAL + DEFAULT_TIMEOUT,
    )
    assert can_ping(public, private)


def test_strongswan_keepalives_are_not_counted_as_drops(lab):
    private, public, _ = lab.add_sites_across_nat()
    capture = Capture(public.host, "wan")
    gateway, _ = establish_tunnel(public, private, "strongswan", {"charon": {"keep_alive": "1s"}})
    wait_until("a keepalive", lambda: KEEPALIVE in dict(read_datagrams(capture)).values())
    assert can_ping(public, private)
    assert gateway.get_drops() == {}


def initiate_from_behind_nat(private, public, peer):
    """Returns the sprat daemon on the public side."""
    if peer == "strongswan":
        return establish_tunnel(public, private, "strongswan", dpd_delay="1h")[0]
    return sprat.start_pair(private, public, dpd_delay="1h")[1]


parametrize_peer = pytest.mark.parametrize("peer", ["sprat", "strongswan"])


@parametrize_peer
def test_port_change_during_traffic_is_followed(lab, peer):
    private, public, nat_address = lab.add_sites_across_nat()
    gateway = initiate_from_behind_nat(private, public, peer)
    before = gateway.wait_for_child_sa()
    with NumberedFlows(private, public) as flows:
        flows.wait_for_more_packets()
        enable_source_nat(lab.get_host("router"), NEW_PORTS)
        wait_until(
            "the new port",
            lambda: gateway.wait_for_child_sa()["peer"].startswith(f"{nat_address}:41"),
        )
    assert gateway.wait_for_child_sa()["inbound_spi"] == before["inbound_spi"]
    assert can_transfer_tcp(public, private)
    # The IKE SA uses the new port too.
    gateway.run_control_command("rekey", "site")
    assert can_ping(public, private)


@parametrize_peer
def test_port_change_in_replayed_or_forged_packet_is_ignored(lab, peer):
    private, public, nat_address = lab.add_sites_across_nat()
    capture = Capture(public.host, "wan")
    gateway = initiate_from_behind_nat(private, public, peer)
    assert can_ping(private, public)
    before = gateway.wait_for_child_sa()["peer"]
    payloads = [payload for _, payload in read_datagrams(capture)]
    ike = [payload for payload in payloads if payload.startswith(NON_ESP_MARKER)][-1]
    esp = next(payload for payload in payloads if not payload.startswith(NON_ESP_MARKER))
    next_request = ike[:24] + (int.from_bytes(ike[24:28]) + 1).to_bytes(4) + ike[28:]
    fresh_esp = esp[:4] + (1000).to_bytes(4) + esp[8:]

    other_port_socket = lab.get_host("router").open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    other_port_socket.bind((nat_address, 0))
    for payload in (KEEPALIVE, ike, next_request, esp, fresh_esp):
        other_port_socket.sendto(payload, (public.outer, 4500))
    expected_reasons = {"replayed", "auth_failed", "ike_auth_failed"}
    wait_until("the drops", lambda: expected_reasons <= set(gateway.get_drops()))

    assert gateway.wait_for_child_sa()["peer"] == before
    assert can_ping(public, private)
    gateway.run_control_command("rekey", "site")


def test_strongswan_learns_new_port_from_liveness_check(lab):
    private, public, _ = lab.add_sites_across_nat()
    _, strongswan = establish_tunnel(private, public, "sprat", dpd_delay="1s")
    assert can_ping(private, public)
    enable_source_nat(lab.get_host("router"), NEW_PORTS)
    wait_until_reachable(private, public)
    assert [sa["remote-port"][:2] for sa in strongswan.list_ike_sas()] == ["41"]
    assert strongswan.process.read_log().count("parsed IKE_AUTH") == 1


def test_rekey_passes_stateful_firewall_during_raw_esp_traffic(lab):
    router, (private, public) = lab.add_routed_sites(2)
    enable_stateful_firewall(router)
    # Longer than the keepalive interval, and Linux's default for a flow with few packets.
    conntrack_timeout = 30
    set_udp_conntrack_timeout(router, conntrack_timeout)
    _, hub = sprat.start_pair(private, public, encapsulation="raw")
    assert hub.wait_for_child_sa()["encapsulation"] == "raw"
    assert can_ping(private, public)
    with NumberedFlows(private, public, interval=0.02) as flows:
        time.sleep(conntrack_timeout + 1)
        assert "dport=" in router.run("conntrack", "--dump", "--proto", "udp"), (
            "no IKE conntrack entry"
        )
        hub.run_control_command("rekey", "site")
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert hub.get_tunnel_status()["rekeys"] == 1
