"""IKE between two sprats."""

import re
import signal
from dataclasses import replace

import pytest

from harness import sprat
from harness.flows import NumberedFlows
from harness.keys import PSK
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp, ping, wait_until_reachable


def wait_for_single_matching_child(left, right):
    def has_single_matching_child():
        left_spis = [
            (sa["inbound_spi"], sa["outbound_spi"]) for sa in left.get_tunnel_status()["children"]
        ]
        right_spis = [
            (sa["outbound_spi"], sa["inbound_spi"]) for sa in right.get_tunnel_status()["children"]
        ]
        return len(left_spis) == 1 and left_spis == right_spis

    wait_until("both peers to keep the same single child SA", has_single_matching_child)


def make_hosts_file_wrapper(host, hosts):
    """Returns a command prefix that resolves names only from the file `hosts`."""
    files = {"hosts": hosts, "nsswitch.conf": host.write_file("nsswitch.conf", "hosts: files\n")}
    # World-readable, as in /etc, because the gateway does not run as root.
    for path in files.values():
        path.chmod(0o644)
    mounts = "".join(f"mount --bind {path} /etc/{name} && " for name, path in files.items())
    return ["unshare", "--mount", "sh", "-c", f'{mounts} exec "$@"', "sh"]


def test_simultaneous_initiation_leaves_one_child_sa(lab):
    a, b = lab.add_two_sites()
    # While ARP is unanswered, each peer's first request stays queued in its kernel.
    for site in (a, b):
        site.host.set_sysctl("ipv4/conf/wan/arp_ignore", 8)
    left, right = (
        sprat.start_daemon(a, sprat.make_tunnel(a, b)),
        sprat.start_daemon(b, sprat.make_tunnel(b, a)),
    )
    for site, peer in ((a, b), (b, a)):
        wait_until("a request", lambda s=site, p=peer: p.outer in s.host.run_ip("neigh show"))
    with left.process.suspend(), right.process.suspend():
        for site in (a, b):
            site.host.set_sysctl("ipv4/conf/wan/arp_ignore", 0)
        wait_until_reachable(replace(a, inner=a.outer), replace(b, inner=b.outer))
    wait_for_single_matching_child(left, right)
    assert can_transfer_tcp(a, b)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
@pytest.mark.parametrize("restarted_index", [0, 1], ids=["first", "second"])
def test_tunnel_recovers_after_restart(lab, restarted_index, signal_number):
    a, b = lab.add_two_sites()
    gateways = [
        sprat.start_daemon(a, sprat.make_tunnel(a, b)),
        sprat.start_daemon(b, sprat.make_tunnel(b, a)),
    ]
    wait_for_single_matching_child(*gateways)
    gateways[restarted_index].process.stop(signal_number)
    gateways[restarted_index].start()
    wait_for_single_matching_child(*gateways)
    assert can_transfer_tcp(a, b)


def test_initiator_reconnects_to_restarted_hub(lab):
    a, b = lab.add_two_sites()
    branch, hub = sprat.start_pair(a, b)
    hub.process.stop()
    hub.start()
    wait_for_single_matching_child(branch, hub)
    assert can_ping(a, b)


def test_tunnel_follows_changed_dns_address(lab):
    router, (a, old_site, new_site) = lab.add_routed_sites(3)
    new_site = replace(new_site.add_inner_address(old_site.inner), subnet=old_site.subnet)
    for site in (old_site, new_site):
        sprat.start_daemon(site, sprat.make_responder_tunnel(site, a, local_id="hub.example"))
    names = {"remote": "hub.example", "remote_id": "hub.example"}
    branch = Sprat.configure(
        a, [sprat.make_tunnel(a, old_site, **names, dpd_delay="1s", dpd_timeout="2s")]
    )
    hosts = a.host.write_file("hosts", f"{old_site.outer} hub.example\n")
    branch.wrapper = make_hosts_file_wrapper(a.host, hosts)
    assert branch.start().wait_for_child_sa()["peer"] == f"{old_site.outer}:4500"

    hosts.write_text(f"{new_site.outer} hub.example\n")
    router.run_ip("link set port2 down")
    wait_until_reachable(a, new_site)
    assert branch.wait_for_child_sa()["peer"] == f"{new_site.outer}:4500"


@pytest.mark.parametrize("encapsulation", ["udp", "raw"])
def test_continuous_rekeying_by_both_peers_loses_no_packet(lab, encapsulation):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(
        a, b, {"workers": 2}, encapsulation=encapsulation, rekey_after="1s", ike_rekey_after="2s"
    )
    with NumberedFlows(a, b, flow_count=2) as flows:
        wait_until("child rekeys", lambda: left.get_tunnel_status()["rekeys"] >= 4)
        wait_until("an IKE rekey", lambda: left.get_tunnel_status()["ike_rekeys"] >= 1)
    assert flows.find_lost_packets() == []


@pytest.mark.parametrize(
    ("setting", "local_value", "peer_value", "expected_error"),
    [
        ("psk", PSK, PSK[::-1], "key|psk"),
        ("ike", ["aes128gcm16-prfsha256-x25519"], ["aes256-sha384-x25519"], "proposal"),
        ("esp", ["aes128gcm16"], ["aes256-sha384"], "proposal"),
    ],
    ids=["key", "ike", "esp"],
)
def test_status_reports_mismatch_on_both_peers(
    lab, setting, local_value, peer_value, expected_error
):
    a, b = lab.add_two_sites()
    right = sprat.start_daemon(b, sprat.make_tunnel(b, a, **{setting: peer_value}))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b, **{setting: local_value}))
    for gateway in (left, right):
        assert re.search(expected_error, gateway.wait_for_error(), re.IGNORECASE)
        assert re.search(expected_error, gateway.get_status_text(), re.IGNORECASE)
        assert gateway.get_tunnel_status()["state"] != "up"
    assert not ping(a, b, "-c1", "-W0.2")


def test_status_suggests_sha256_96_when_peer_truncates_icv(lab):
    a, b = lab.add_two_sites()
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, esp=["aes128-sha256"]))
    sprat.start_daemon(a, sprat.make_tunnel(a, b, esp=["aes128-sha256_96"])).wait_until_up()
    assert right.wait_until_up().get_tunnel_status()["warnings"] == []
    assert not ping(a, b, "-c20", "-i0.002", "-W0.2")
    [warning] = wait_until("a warning", lambda: right.get_tunnel_status()["warnings"])
    assert "sha256_96" in warning
