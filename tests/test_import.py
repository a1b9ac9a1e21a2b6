"""`sprat import`: sprat replaces a working strongSwan, using its converted config."""

import base64
import os
import subprocess

import pytest

from harness import sprat
from harness.certificates import CertificateEntity, format_subject, make_strongswan_credentials
from harness.keys import PSK
from harness.sprat import Sprat
from harness.strongswan import StrongSwan
from harness.traffic import can_ping, can_transfer_tcp, wait_until_reachable

BINARY_KEY = bytes.fromhex("00ff0a7a91c3e5d2b8461f0e9ac7b35d28206b1c")
# Both peers use this template. The upper-case words are placeholders.
SWANCTL_TEMPLATE = """
# A template, with a part that is overridden and one that is cleared.
defaults {
    conn {
        version = 2
        proposals = camellia128-sha256-ecp521, aes256gcm128-sha384-curve25519
        remote_addrs = 203.0.113.9
        pools = none
        dpd_delay = 0x1e
        local { auth = psk }
        remote { auth = psk }
    }
    child {
        esp_proposals = aes256-sha2_256-modp2048
        rekey_time = 90 m
        life_bytes = 11G
        local_ts = OWN_SUBNET
    }
}
connections {
    site : defaults.conn {
        remote_addrs = PEER_ADDRESS  # the peer
        pools =
        local { id = "keyid:OWN_NAME" }
        remote { id = keyid:PEER_NAME }
        children { include "conf.d/*.child" }
    }
}
secrets {
    ike-peer { id-a = keyid:PEER_NAME
               secret = SECRET
    }
    ike-others { secret = "not # this \\" one" }
}
"""
CHILD_TEMPLATE = "lan : defaults.child {\n remote_ts = PEER_SUBNET\n updown = /bin/true\n}\n"


def replace_with_sprat(site, peer, strongswan, peer_strongswan):
    """Returns the gateway, and the stderr of `sprat import`."""
    strongswan.initiate()
    assert can_ping(site, peer)
    strongswan.process.stop()
    assert not peer_strongswan.list_child_sas()
    result = site.host.run_unchecked(
        sprat.get_binary(), "import", str(site.host.directory / "swanctl.conf")
    )
    assert result.returncode == 0, result.stderr
    gateway = Sprat(site.host, result.stdout).start().wait_until_up()
    wait_until_reachable(site, peer)
    assert can_transfer_tcp(site, peer)
    return gateway, result.stderr


def start_from_template(site, peer, secret):
    def fill_template(text):
        for prefix, endpoint in (("OWN", site), ("PEER", peer)):
            text = text.replace(f"{prefix}_SUBNET", endpoint.subnet)
            text = text.replace(f"{prefix}_ADDRESS", endpoint.outer)
            text = text.replace(f"{prefix}_NAME", endpoint.host.directory.name)
        return text.replace("SECRET", secret)

    files = {"conf.d/lan.child": fill_template(CHILD_TEMPLATE)}
    return StrongSwan(site, peer, text=fill_template(SWANCTL_TEMPLATE), files=files)


@pytest.mark.parametrize(
    ("secret", "key"),
    [
        ("0s" + base64.b64encode(BINARY_KEY).decode(), BINARY_KEY),
        (f'"{PSK} #}}\\"\\\n!"   two  words # no more', f'{PSK} #}}"! two words'.encode()),
    ],
    ids=["base64", "quoted"],
)
def test_references_includes_and_secrets_are_imported(lab, secret, key):
    a, b = lab.add_two_sites()
    peer_strongswan = start_from_template(b, a, "0x" + key.hex())
    gateway, notes = replace_with_sprat(a, b, start_from_template(a, b, secret), peer_strongswan)
    assert "lan.child:3: connections.site.children.lan.updown" in notes
    assert "sprat has no camellia128, ecp521" in notes
    assert notes.count("\n") == 3
    gateway.run_control_command("rekey", "site")
    assert "MODP_2048" in [child.get("dh-group") for child in peer_strongswan.list_child_sas()]


def test_one_child_per_subnet_pair_is_imported(lab):
    a, b = lab.add_two_sites()
    other_site = b.add_inner_address("10.4.0.1")

    def start_strongswan(site, peer, local_ts, remote_ts):
        second = {"local_ts": local_ts, "remote_ts": remote_ts}
        return StrongSwan(site, peer, connection={"children": {"second": second}})

    peer_strongswan = start_strongswan(b, a, other_site.subnet, a.subnet)
    replace_with_sprat(a, b, start_strongswan(a, b, a.subnet, other_site.subnet), peer_strongswan)
    wait_until_reachable(a, other_site)
    assert len(peer_strongswan.list_child_sas()) == 2


def start_with_certificates(site, peer, ca, crl):
    local_name, peer_name = site.host.directory.name, peer.host.directory.name
    settings = make_strongswan_credentials(
        ca.issue_gateway(local_name, [site.outer]), ca, "", format_subject(peer_name)
    )
    # The identity is then the subject, although the certificate also has the address.
    settings["connection"]["local"]["id"] = None
    settings["files"] |= {
        "x509crl/ca.crl": crl,
        "private/a.pem": CertificateEntity.create_root("spare").private_pem,
    }
    strongswan = StrongSwan(site, peer, **settings)
    for key in site.host.directory.glob("private/*"):
        key.chmod(0o600)
    return strongswan


def test_certificates_and_crl_are_imported(lab):
    a, b = lab.add_two_sites()
    ca = CertificateEntity.create_root()
    peer_strongswan = start_with_certificates(b, a, ca, ca.issue_crl())
    gateway, _ = replace_with_sprat(
        a, b, start_with_certificates(a, b, ca, ca.issue_crl()), peer_strongswan
    )
    assert gateway.get_tunnel_status()["peer_id"] == format_subject("site2")
    assert f'crl = ["{a.host.directory}/x509crl/ca.crl"]' in gateway.config_path.read_text()


def test_raw_public_keys_are_imported(lab):
    a, b = lab.add_two_sites()

    def start_strongswan(site, peer):
        local_entity, peer_entity = (
            CertificateEntity.create_root(endpoint.host.directory.name) for endpoint in (site, peer)
        )
        files = {"pubkey/own": local_entity.public_pem, "pubkey/peer": peer_entity.public_pem}
        connection = {
            "local": {"auth": "pubkey", "pubkeys": "own"},
            "remote": {"auth": "pubkey", "pubkeys": "peer"},
        }
        files["ecdsa/own"] = local_entity.private_pem
        strongswan = StrongSwan(site, peer, connection=connection, files=files)
        (site.host.directory / "ecdsa/own").chmod(0o600)
        return strongswan

    peer_strongswan = start_strongswan(b, a)
    replace_with_sprat(a, b, start_strongswan(a, b), peer_strongswan)


@pytest.fixture
def example_path(tmp_path):
    text = (sprat.ROOT / "configs/peers/strongswan.swanctl.conf").read_text()
    (tmp_path / "swanctl.conf").write_text(text.replace("REPLACE-WITH-THE-KEY", PSK))
    return tmp_path / "swanctl.conf"


def run_import(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(
        [sprat.get_binary(), "import", *arguments], text=True, check=False, **streams
    )


def test_output_is_private_and_overwrites_nothing(example_path, tmp_path):
    output_path, redirected_path = tmp_path / "named.toml", tmp_path / "redirected.toml"
    assert run_import(example_path, "--strict", "--output", output_path).returncode == 0
    redirected_path.touch(mode=0o644)
    with redirected_path.open("w") as output:
        assert run_import(example_path, stdout=output).returncode == 0
    assert output_path.read_text() == redirected_path.read_text()
    assert {path.stat().st_mode & 0o777 for path in (output_path, redirected_path)} == {0o600}
    output_path.write_text("mine")
    assert run_import(example_path, "--output", output_path).returncode == 1
    assert output_path.read_text() == "mine"


def test_strict_fails_on_any_note(example_path):
    example_path.write_text(example_path.read_text().replace("version = 2", "mobike = yes"))
    result = run_import(example_path, "--strict")
    assert (result.returncode, result.stdout) == (1, "")
    assert "connections.site.mobike" in result.stderr


@pytest.mark.parametrize("command", [["import"], ["check", "--config"]])
def test_file_over_size_limit_is_rejected_without_reading(example_path, command):
    example_path.chmod(0o600)
    os.truncate(example_path, 1 << 40)
    argv = [sprat.get_binary(), *command, example_path]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=20, check=False)
    assert result.returncode == 1
    assert "over the limit of 16" in result.stderr
