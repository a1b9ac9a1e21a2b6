"""ML-KEM-768 after X25519 (RFC 9242, 9370), against strongSwan 6."""

import pytest

from harness.flows import NumberedFlows
from harness.interop import (
    establish_tunnel,
    rekey_child_from_strongswan,
    start_sprat_and_strongswan,
    wait_for_matching_child_sa,
)
from harness.marks import parametrize_initiator
from harness.middleboxes import drop_fragments
from harness.polling import wait_until
from harness.strongswan import VERSION_6
from harness.traffic import can_ping, can_transfer_tcp

HYBRID_KEY_EXCHANGE = "x25519-ke1_mlkem768"
# strongSwan requires ML-KEM in every exchange, so a test cannot pass by falling back.
HYBRID_ONLY = {
    "release": VERSION_6,
    "ike": f"aes128gcm16-prfsha256-{HYBRID_KEY_EXCHANGE}",
    "esp": f"aes128gcm16-{HYBRID_KEY_EXCHANGE}",
}


def is_hybrid(sa):
    return (sa["dh-group"], sa.get("ake1")) == ("CURVE_25519", "ML_KEM_768")


def wait_for_new_ike_sa(strongswan, old_sa):
    def find_new_ike_sa():
        sas = strongswan.list_ike_sas()
        return len(sas) == 1 and sas[0]["initiator-spi"] != old_sa["initiator-spi"] and sas[0]

    return wait_until("a new IKE SA", find_new_ike_sa)


@parametrize_initiator
@pytest.mark.parametrize("cipher", ["aes256gcm16-prfsha384", "aes128-sha256"])
def test_default_proposals_negotiate_ml_kem(lab, initiator, cipher):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(
        a, b, initiator, HYBRID_ONLY | {"ike": f"{cipher}-{HYBRID_KEY_EXCHANGE}"}
    )
    assert [is_hybrid(sa) for sa in strongswan.list_ike_sas()] == [True]
    tunnel = gateway.get_tunnel_status()
    assert (tunnel["key_exchange"], tunnel["post_quantum"]) == ("x25519+mlkem768", True)
    assert can_transfer_tcp(a, b)


@parametrize_initiator
def test_ml_kem_is_preferred_when_optional(lab, initiator):
    a, b = lab.add_two_sites()
    gateway, _ = establish_tunnel(
        a, b, initiator, HYBRID_ONLY | {"ike": HYBRID_ONLY["ike"] + "-ke1_none"}
    )
    assert gateway.get_tunnel_status()["post_quantum"]
    assert can_ping(a, b)


@parametrize_initiator
@pytest.mark.parametrize("rekey_initiator", ["sprat", "strongswan"])
def test_rekeys_use_ml_kem(lab, initiator, rekey_initiator):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, initiator, HYBRID_ONLY)
    [sa] = strongswan.list_ike_sas()
    with NumberedFlows(a, b) as flows:
        for _ in range(2):
            if rekey_initiator == "sprat":
                gateway.run_control_command("rekey", "site", "--ike")
            else:
                strongswan.rekey_ike()
            sa = wait_for_new_ike_sa(strongswan, sa)
            assert is_hybrid(sa)
            if rekey_initiator == "sprat":
                gateway.run_control_command("rekey", "site")
            else:
                rekey_child_from_strongswan(gateway, strongswan)
            assert is_hybrid(wait_for_matching_child_sa(gateway, strongswan))
            flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert strongswan.process.read_log().count("parsed IKE_FOLLOWUP_KE") >= 4
    assert strongswan.process.read_log().count("parsed IKE_AUTH") == 1


@parametrize_initiator
def test_fragmented_ml_kem_exchange_authenticates(lab, initiator):
    a, b = lab.add_two_sites(outer_version=6)
    for site in (a, b):
        site.host.run_ip("link set wan mtu 1280")
        drop_fragments(site.host)
    gateway, strongswan = establish_tunnel(
        a, b, initiator, HYBRID_ONLY | {"charon": {"fragment_size": 576}}
    )
    assert "splitting IKE message" in strongswan.process.read_log()
    rekey_child_from_strongswan(gateway, strongswan)
    assert can_ping(a, b)


@parametrize_initiator
@pytest.mark.parametrize(
    "strongswan_settings", [{}, {"release": VERSION_6}], ids=["version5", "version6"]
)
def test_peer_without_ml_kem_connects(lab, initiator, strongswan_settings):
    a, b = lab.add_two_sites()
    gateway, _ = establish_tunnel(a, b, initiator, strongswan_settings)
    tunnel = gateway.get_tunnel_status()
    assert (tunnel["key_exchange"], tunnel["post_quantum"]) == ("x25519", False)
    gateway.run_control_command("rekey", "site", "--ike")
    gateway.run_control_command("rekey", "site")
    assert can_ping(a, b)


@parametrize_initiator
def test_tunnel_that_requires_ml_kem_rejects_peer_without_it(lab, initiator):
    gateway, strongswan = start_sprat_and_strongswan(
        *lab.add_two_sites(), initiator, ike=[HYBRID_ONLY["ike"]]
    )
    if initiator == "strongswan":
        strongswan.initiate_without_waiting()
    assert "mlkem768" in gateway.wait_for_error()
    assert strongswan.list_ike_sas() == []
