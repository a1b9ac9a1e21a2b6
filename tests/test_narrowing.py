"""Traffic selector narrowing against strongSwan, with two subnets on each side."""

import itertools

import pytest

from harness.interop import start_sprat_and_strongswan
from harness.marks import parametrize_initiator
from harness.polling import wait_until
from harness.traffic import can_ping, can_transfer_tcp, ping


@pytest.fixture
def site_pairs(lab):
    """Every combination of a sprat subnet and a strongSwan subnet."""
    a, b = lab.add_two_sites()
    return list(
        itertools.product(
            (a, a.add_inner_address("10.11.0.1")), (b, b.add_inner_address("10.12.0.1"))
        )
    )


def establish_children(site_pairs, initiator, children, **sprat_settings):
    """sprat lists every subnet. strongSwan has a child for each list of pairs in `children`."""

    def list_subnets(site_pairs, side):
        return sorted({pair[side].subnet for pair in site_pairs})

    sections = {
        f"net{n}": {
            "local_ts": list_subnets(child_pairs, 1),
            "remote_ts": list_subnets(child_pairs, 0),
            "esp_proposals": "aes128gcm16",
        }
        for n, child_pairs in enumerate(children)
    }
    strongswan_settings = {"connection": {"children": {"lan": None, **sections}}}
    sprat_settings |= {
        "local_subnets": list_subnets(site_pairs, 0),
        "remote_subnets": list_subnets(site_pairs, 1),
    }
    gateway, strongswan = start_sprat_and_strongswan(
        *site_pairs[0], initiator, strongswan_settings, **sprat_settings
    )
    if initiator == "strongswan":
        for name in sections:
            strongswan.initiate(name)
    wait_until("every child", lambda: len(list_sending_children(gateway)) == len(children))
    return gateway, strongswan


def list_sending_children(gateway):
    return [child for child in gateway.get_tunnel_status()["children"] if child["sending"]]


@parametrize_initiator
def test_one_child_sa_covers_every_subnet(site_pairs, initiator):
    gateway, strongswan = establish_children(site_pairs, initiator, [site_pairs])
    assert all(can_ping(a, b) for a, b in site_pairs)
    assert len(strongswan.list_child_sas()) == 1
    assert gateway.get_tunnel_status()["uncovered"] == []


@parametrize_initiator
def test_each_subnet_pair_gets_its_own_child_sa(site_pairs, initiator):
    gateway, strongswan = establish_children(site_pairs, initiator, [[pair] for pair in site_pairs])
    assert all(can_transfer_tcp(a, b, size=30_000) for a, b in site_pairs)
    assert len(strongswan.list_ike_sas()) == 1
    assert len(strongswan.list_child_sas()) == len(site_pairs)
    assert gateway.get_tunnel_status()["uncovered"] == []


@parametrize_initiator
def test_child_sas_keep_their_selectors_after_rekeys(site_pairs, initiator):
    gateway, strongswan = establish_children(site_pairs, initiator, [[pair] for pair in site_pairs])
    gateway.run_control_command("rekey", "site", "--ike")
    gateway.run_control_command("rekey", "site")
    wait_until(
        "the old Child SAs to be deleted",
        lambda: len(strongswan.list_child_sas()) == len(site_pairs),
    )
    for n in range(len(site_pairs)):
        strongswan.rekey_child(f"net{n}")
    wait_until("the rekeys", lambda: gateway.get_tunnel_status()["rekeys"] == 2 * len(site_pairs))
    wait_until(
        "the old Child SAs to be deleted",
        lambda: len(strongswan.list_child_sas()) == len(site_pairs),
    )
    assert all(can_ping(a, b) for a, b in site_pairs)
    assert gateway.get_tunnel_status()["uncovered"] == []


@parametrize_initiator
@pytest.mark.parametrize("missing_index", [1, 3])
def test_status_reports_subnet_pair_that_peer_lacks(site_pairs, initiator, missing_index):
    a, b = site_pairs[missing_index]
    covered = [pair for pair in site_pairs if pair != (a, b)]
    gateway, _ = establish_children(site_pairs, initiator, [[pair] for pair in covered])
    assert all(can_ping(*pair) for pair in covered)
    assert not ping(a, b, "-c1", "-W0.2")
    tunnel = gateway.get_tunnel_status()
    assert tunnel["state"] == "up"
    assert tunnel["uncovered"] == [{"local": a.subnet, "remote": b.subnet}]
    [warning] = tunnel["warnings"]
    assert a.subnet in warning
    assert b.subnet in warning
    assert warning in gateway.get_status_text()


@parametrize_initiator
@pytest.mark.parametrize("wider_peer", ["sprat", "strongswan"])
def test_wider_selectors_are_narrowed(lab, initiator, wider_peer):
    a, b = lab.add_two_sites()
    wide_settings = {"child": {"local_ts": "10.2.0.0/16", "remote_ts": "10.1.0.0/16"}}
    sprat_settings = {"local_subnets": ["10.1.0.0/16"], "remote_subnets": ["10.2.0.0/16"]}
    if wider_peer == "sprat":
        gateway, strongswan = start_sprat_and_strongswan(a, b, initiator, **sprat_settings)
    else:
        gateway, strongswan = start_sprat_and_strongswan(a, b, initiator, wide_settings)
    if initiator == "strongswan":
        strongswan.initiate()
    child = gateway.wait_for_child_sa()
    assert (child["local_selectors"], child["remote_selectors"]) == ([a.subnet], [b.subnet])
    assert can_ping(a, b)
    assert len(strongswan.list_child_sas()) == 1
