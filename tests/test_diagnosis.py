"""The errors that `sprat status` reports when negotiation with strongSwan fails."""

import pytest

from harness.interop import start_sprat_and_strongswan
from harness.keys import PSK
from harness.marks import parametrize_initiator


def get_negotiation_error(lab, initiator, strongswan_settings, **sprat_settings):
    """Returns the error and the tunnel's status, and checks that the text status has it too."""
    gateway, strongswan = start_sprat_and_strongswan(
        *lab.add_two_sites(), initiator, strongswan_settings, **sprat_settings
    )
    if initiator == "strongswan":
        strongswan.initiate_without_waiting()
    error = gateway.wait_for_error()
    assert error in gateway.get_status_text()
    tunnel = gateway.get_tunnel_status()
    assert tunnel["state"] != "up"
    return error, tunnel


def test_ikev1_initiator_is_reported(lab):
    strongswan_settings = {"ike": "aes128-sha256-modp2048", "connection": {"version": 1}}
    error, _ = get_negotiation_error(lab, "strongswan", strongswan_settings)
    assert "IKEv1" in error


@parametrize_initiator
@pytest.mark.parametrize(
    ("protocol", "local_proposal", "peer_proposal"),
    [
        ("ike", "aes128gcm16-prfsha256-x25519", "aes256-sha384-ecp384"),
        ("esp", "aes128gcm16", "aes256-sha384"),
    ],
)
def test_proposal_mismatch_is_reported(lab, initiator, protocol, local_proposal, peer_proposal):
    error, _ = get_negotiation_error(
        lab, initiator, {protocol: peer_proposal}, **{protocol: [local_proposal]}
    )
    assert f"no {protocol.upper()} proposal" in error
    assert "aes128gcm16" in error
    # A responder that rejects a proposal does not list the proposals that it accepts.
    assert ("aes256" in error) == (initiator == "strongswan")


@parametrize_initiator
def test_wrong_psk_is_reported(lab, initiator):
    error, _ = get_negotiation_error(lab, initiator, {}, psk=PSK[::-1])
    assert "pre-shared key" in error


@parametrize_initiator
def test_wrong_identity_is_reported(lab, initiator):
    strongswan_settings = {"connection": {"local": {"id": "other.example"}}}
    error, tunnel = get_negotiation_error(
        lab, initiator, strongswan_settings, remote_id="expected.example"
    )
    assert "identity" in error
    if initiator == "strongswan":
        assert "other.example" in error
        assert "expected.example" in error
        assert tunnel["peer_id"] == "other.example"


@parametrize_initiator
def test_subnet_mismatch_is_reported(lab, initiator):
    error, _ = get_negotiation_error(lab, initiator, {"child": {"local_ts": "10.9.0.0/24"}})
    assert "10.2.0.0/24" in error
    assert ("10.9.0.0/24" in error) == (initiator == "strongswan")
