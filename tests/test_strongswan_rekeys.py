"""Rekeying and reauthentication between sprat and strongSwan, under traffic."""

from datetime import timedelta

import pytest

from harness.certificates import (
    CertificateEntity,
    format_subject,
    make_sprat_credentials,
    make_strongswan_credentials,
)
from harness.flows import NumberedFlows
from harness.interop import (
    establish_tunnel,
    rekey_child_from_strongswan,
    wait_for_matching_child_sa,
)
from harness.marks import parametrize_initiator
from harness.polling import wait_until
from harness.traffic import can_ping, ping

REKEY_BYTES = 200_000
# sprat's ESP proposal, strongSwan's, and the group that a rekey should use.
PFS_CASES = {
    "no-pfs": ("aes128gcm16", "aes128gcm16", None),
    "pfs": ("aes128-sha256-ecp256", "aes128-sha256-ecp256", "ECP_256"),
    "pfs-demanded-by-peer": ("aes128gcm16", "aes128gcm16-modp2048", "MODP_2048"),
}

parametrize_pfs = pytest.mark.parametrize(
    ("sprat_esp", "strongswan_esp", "group"), PFS_CASES.values(), ids=PFS_CASES
)


@parametrize_initiator
@parametrize_pfs
def test_child_rekey_by_strongswan_loses_no_packet(
    lab, initiator, sprat_esp, strongswan_esp, group
):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(
        a, b, initiator, {"esp": strongswan_esp}, esp=[sprat_esp]
    )
    with NumberedFlows(a, b) as flows:
        for _ in range(3):
            rekey_child_from_strongswan(gateway, strongswan)
            flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert gateway.get_tunnel_status()["rekeys"] == 3
    assert wait_for_matching_child_sa(gateway, strongswan).get("dh-group") == group


@parametrize_initiator
@parametrize_pfs
def test_child_rekey_by_sprat_loses_no_packet(lab, initiator, sprat_esp, strongswan_esp, group):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(
        a, b, initiator, {"esp": strongswan_esp}, esp=[sprat_esp], rekey_after="1s"
    )
    with NumberedFlows(a, b) as flows:
        wait_until("two rekeys", lambda: gateway.get_tunnel_status()["rekeys"] >= 2)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert wait_for_matching_child_sa(gateway, strongswan).get("dh-group") == group


@parametrize_initiator
def test_ike_rekey_by_strongswan_loses_no_packet(lab, initiator):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, initiator)
    [old_sa] = strongswan.list_ike_sas()
    with NumberedFlows(a, b) as flows:
        strongswan.rekey_ike()
        wait_until(
            "the old IKE SA to be deleted",
            lambda: "IKE_SA deleted" in strongswan.process.read_log(),
        )
        # The next child's keys come from the new IKE SA's.
        rekey_child_from_strongswan(gateway, strongswan)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert gateway.get_tunnel_status()["ike_rekeys"] == 1
    [new_sa] = strongswan.list_ike_sas()
    assert new_sa["initiator-spi"] != old_sa["initiator-spi"]


@parametrize_initiator
def test_ike_rekey_by_sprat_loses_no_packet(lab, initiator):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, initiator, ike_rekey_after="1s", rekey_after="2s")

    def has_rekeyed_ike_and_child():
        tunnel = gateway.get_tunnel_status()
        return tunnel["ike_rekeys"] >= 2 and tunnel["rekeys"] >= 1

    with NumberedFlows(a, b) as flows:
        wait_until("IKE and child rekeys", has_rekeyed_ike_and_child)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert strongswan.process.read_log().count("parsed IKE_AUTH") == 1


@parametrize_initiator
@pytest.mark.parametrize("limited_peer", ["sprat", "strongswan"])
def test_child_rekey_at_byte_limit_loses_no_packet(lab, initiator, limited_peer):
    a, b = lab.add_two_sites()
    if limited_peer == "sprat":
        gateway, _ = establish_tunnel(a, b, initiator, rekey_after_bytes=REKEY_BYTES)
    else:
        gateway, _ = establish_tunnel(
            a, b, initiator, {"child": {"rekey_bytes": REKEY_BYTES, "life_bytes": 0}}
        )
    with NumberedFlows(a, b, size=1000, interval=0.004) as flows:
        wait_until("two rekeys", lambda: gateway.get_tunnel_status()["rekeys"] >= 2)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    # No SA was rekeyed too early, allowing for jitter and for counting both directions.
    assert gateway.get_tunnel_status()["rekeys"] <= flows.sent * 1000 / (REKEY_BYTES / 3)


def wait_for_reauthentication(gateway, strongswan, old_sa):
    """Waits until both peers have only a new IKE SA, with one Child SA."""

    def is_ike_sa_replaced():
        spis = [sa["initiator-spi"] for sa in strongswan.list_ike_sas()]
        return len(spis) == 1 and spis != [old_sa["initiator-spi"]]

    wait_until("a new IKE SA", is_ike_sa_replaced)
    wait_for_matching_child_sa(gateway, strongswan)
    assert strongswan.process.read_log().count("] established between") >= 2
    assert gateway.get_tunnel_status()["ike_rekeys"] == 0


@parametrize_initiator
def test_make_before_break_reauthentication_loses_no_packet(lab, initiator):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(
        a, b, initiator, {"charon": {"make_before_break": "yes"}}
    )
    [old_sa] = strongswan.list_ike_sas()
    with NumberedFlows(a, b) as flows:
        strongswan.reauthenticate()
        wait_for_reauthentication(gateway, strongswan, old_sa)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []


@parametrize_initiator
def test_break_before_make_reauthentication_restores_traffic(lab, initiator):
    a, b = lab.add_two_sites()
    gateway, strongswan = establish_tunnel(a, b, initiator, {"charon": {"make_before_break": "no"}})
    [old_sa] = strongswan.list_ike_sas()
    strongswan.reauthenticate()
    wait_for_reauthentication(gateway, strongswan, old_sa)
    assert can_ping(a, b)


def test_sprat_reauthenticates_before_peer_certificate_expires(lab):
    a, b = lab.add_two_sites()
    ca = CertificateEntity.create_root()
    # sprat reauthenticates five minutes before the certificate expires.
    moon = ca.issue_gateway("moon", validity=timedelta(minutes=5, seconds=6))
    strongswan_settings = make_strongswan_credentials(
        moon, ca, format_subject("moon"), format_subject("sun")
    )
    sprat_settings = make_sprat_credentials(a, ca.issue_gateway("sun"), ca)
    gateway, strongswan = establish_tunnel(
        a, b, "sprat", strongswan_settings, **sprat_settings, remote_id=format_subject("moon")
    )
    [old_sa] = strongswan.list_ike_sas()
    with NumberedFlows(a, b) as flows:
        wait_for_reauthentication(gateway, strongswan, old_sa)
        flows.wait_for_more_packets()
    assert flows.find_lost_packets() == []
    assert "generating IKE_AUTH request" not in strongswan.process.read_log()


@parametrize_initiator
def test_rekeying_by_both_peers_every_two_seconds_loses_none_of_2500_pings(lab, initiator):
    a, b = lab.add_two_sites()
    # strongSwan's timers match sprat's, so that some rekeys collide.
    timers = {"rekey_time": "2s", "rand_time": "1s"}
    strongswan_settings = {
        "esp": "aes128gcm16-x25519",
        "connection": {**timers, "over_time": "1m"},
        "child": {**timers, "life_time": "1m"},
    }
    gateway, strongswan = establish_tunnel(
        a, b, initiator, strongswan_settings, rekey_after="2s", ike_rekey_after="2s"
    )
    assert len(ping(a, b, "-c2500", "-i0.01", "-W5", timeout=120)) == 2500
    tunnel, log = gateway.get_tunnel_status(), strongswan.process.read_log()
    assert tunnel["rekeys"] >= 5
    assert tunnel["ike_rekeys"] >= 5
    assert "generating CREATE_CHILD_SA request" in log
    assert "parsed CREATE_CHILD_SA request" in log
    assert log.count("parsed IKE_AUTH") == 1
