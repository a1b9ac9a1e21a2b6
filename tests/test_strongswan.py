"""sprat against strongSwan, with each of them as the initiator."""

import pytest

from harness.interop import (
    establish_tunnel,
    rekey_child_from_strongswan,
    wait_for_matching_child_sa,
)
from harness.marks import parametrize_initiator
from harness.middleboxes import drop_fragments
from harness.polling import wait_until
from harness.strongswan import SHARED_SUITES, StrongSwan
from harness.traffic import can_ping, can_transfer_tcp, wait_until_reachable

GROUPS = {
    "x25519": "CURVE_25519",
    "ecp256": "ECP_256",
    "ecp384": "ECP_384",
    **{f"modp{bits}": f"MODP_{bits}" for bits in (1024, 1536, 2048, 3072, 4096)},
}
IKE_CIPHERS = [
    "aes128gcm16-prfsha256",
    "aes192gcm16-prfsha384",
    "aes256gcm16-prfsha512",
    "chacha20poly1305-prfsha256",
    "aes128-sha1",
    "aes128-sha256",
    "aes192-sha384",
    "aes256-sha512",
    "aes128ctr-sha256",
    "3des-sha1",
    "3des-md5",
]


@parametrize_initiator
@pytest.mark.parametrize("suite", SHARED_SUITES)
def test_each_esp_suite_interoperates(lab, initiator, suite):
    a, b = lab.add_two_sites()
    gateway, _ = establish_tunnel(a, b, initiator, {"esp": suite}, esp=[suite])
    assert gateway.wait_for_child_sa()["esp"] == suite
    assert can_transfer_tcp(a, b, size=30_000)


@parametrize_initiator
@pytest.mark.parametrize("group", GROUPS)
def test_each_ike_group_interoperates(lab, initiator, group):
    a, b = lab.add_two_sites()
    ike = f"aes128-sha256-{group}"
    _, strongswan = establish_tunnel(a, b, initiator, {"ike": ike}, ike=[ike])
    assert [sa["dh-group"] for sa in strongswan.list_ike_sas()] == [GROUPS[group]]
    assert can_ping(a, b)


@parametrize_initiator
@pytest.mark.parametrize("cipher", IKE_CIPHERS)
def test_each_ike_cipher_interoperates(lab, initiator, cipher):
    a, b = lab.add_two_sites()
    ike = f"{cipher}-x25519"
    establish_tunnel(a, b, initiator, {"ike": ike}, ike=[ike])
    assert can_ping(a, b)


@parametrize_initiator
def test_default_proposals_interoperate(lab, initiator):
    a, b = lab.add_two_sites()
    establish_tunnel(a, b, initiator, {"ike": "default", "esp": "default"})
    assert can_transfer_tcp(a, b)


@parametrize_initiator
@pytest.mark.parametrize(("outer_version", "inner_version"), [(4, 6), (6, 4), (6, 6)])
def test_ipv6_interoperates(lab, initiator, outer_version, inner_version):
    a, b = lab.add_two_sites(outer_version, inner_version)
    establish_tunnel(a, b, initiator)
    wait_until_reachable(a, b)
    assert can_transfer_tcp(a, b)


def test_sprat_retries_with_group_that_strongswan_requests(lab):
    a, b = lab.add_two_sites()
    _, strongswan = establish_tunnel(a, b, "sprat", {"ike": "aes128gcm16-prfsha256-ecp384"})
    assert "N(INVAL_KE)" in strongswan.process.read_log()
    assert can_ping(a, b)


def test_sprat_requests_another_group_from_strongswan(lab):
    a, b = lab.add_two_sites()
    strongswan_settings = {"ike": "aes128gcm16-prfsha256-ecp256-x25519"}
    _, strongswan = establish_tunnel(
        a, b, "strongswan", strongswan_settings, ike=["aes128gcm16-prfsha256-x25519"]
    )
    assert "N(INVAL_KE)" in strongswan.process.read_log()
    assert can_ping(a, b)


@pytest.mark.parametrize("delete", [StrongSwan.delete_child, StrongSwan.delete_ike])
def test_strongswan_reinitiates_after_its_delete(lab, delete):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, "strongswan")
    delete(strongswan)
    wait_until("sprat to drop the child", lambda: not gateway.get_tunnel_status()["children"])
    assert gateway.get_tunnel_status()["state"] != "up"
    strongswan.initiate()
    gateway.wait_until_up()
    assert can_ping(a, b)


@pytest.mark.parametrize("delete", [StrongSwan.delete_child, StrongSwan.delete_ike])
def test_sprat_reinitiates_after_peer_delete(lab, delete):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, "sprat")
    old_child = wait_for_matching_child_sa(gateway, strongswan)
    delete(strongswan)
    assert wait_for_matching_child_sa(gateway, strongswan)["spi-in"] != old_child["spi-in"]
    assert can_ping(a, b)


@parametrize_initiator
def test_sprat_sends_delete_on_stop(lab, initiator):
    gateway, strongswan = establish_tunnel(*lab.add_two_sites(), initiator)
    assert gateway.process.stop() == 0
    wait_until("strongSwan to drop the IKE SA", lambda: not strongswan.list_ike_sas())
    assert "received DELETE for IKE_SA" in strongswan.process.read_log()


@parametrize_initiator
@pytest.mark.parametrize("outer_version", [4, 6])
def test_long_messages_are_delivered_when_ip_fragments_are_dropped(lab, initiator, outer_version):
    a, b = lab.add_two_sites(outer_version)
    for site in (a, b):
        drop_fragments(site.host)
    # A selector takes 16 bytes.
    subnets = [a.subnet, *(f"172.16.{2 * n}.0/24" for n in range(120))]
    strongswan_settings = {"child": {"remote_ts": subnets}}
    gateway, strongswan = establish_tunnel(
        a, b, initiator, strongswan_settings, local_subnets=subnets
    )
    assert len(gateway.wait_for_child_sa()["local_selectors"]) == len(subnets)
    rekey_child_from_strongswan(gateway, strongswan)
    assert can_ping(a, b)
    log = strongswan.process.read_log()
    assert log.count("splitting IKE message") >= 2
    assert log.count("reassembled fragmented IKE message") >= 2
