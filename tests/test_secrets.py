"""World-readable secrets and weak pre-shared keys are rejected."""

import re

import pytest

from harness import sprat
from harness.certificates import CertificateEntity, make_sprat_credentials
from harness.keys import PSK, make_manual_keys
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping


def run_check(gateway):
    return gateway.host.run_unchecked(
        sprat.get_binary(), "check", "--config", str(gateway.config_path)
    )


def make_certificate_tunnel(a, b):
    ca = CertificateEntity.create_root()
    return sprat.make_tunnel(
        a, b, **make_sprat_credentials(a, ca.issue_gateway("a", [a.outer]), ca)
    )


@pytest.mark.parametrize("secret", ["psk", "manual", "psk_file", "private_key"])
def test_world_readable_secret_is_rejected_with_working_chmod_command(lab, secret):
    a, b = lab.add_two_sites()
    key_file = a.host.write_file("the site's key", PSK)
    tunnel = {
        "psk": sprat.make_tunnel(a, b),
        "manual": sprat.make_manual_tunnel(a, b, make_manual_keys()),
        "psk_file": sprat.make_tunnel(a, b, psk=None, psk_file=str(key_file)),
        "private_key": make_certificate_tunnel(a, b),
    }[secret]
    gateway = Sprat.configure(a, [tunnel])
    # Only the file that contains the secret needs restricted permissions.
    for path in a.host.directory.iterdir():
        path.chmod(0o644)

    error_log, result = gateway.start_expecting_failure(), run_check(gateway)
    (chmod_command,) = re.findall(rf"{secret}: .* run `(chmod 600 .*)`", error_log)
    assert result.returncode == 1
    assert chmod_command in result.stderr
    assert PSK not in error_log + result.stderr
    a.host.run("sh", "-c", chmod_command)
    gateway.start()


def test_group_readable_secret_is_accepted(lab):
    a, b = lab.add_two_sites()
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    gateway.config_path.chmod(0o640)
    assert run_check(gateway).returncode == 0


def test_private_key_made_world_readable_later_is_reported(lab):
    a, b = lab.add_two_sites()
    gateway = sprat.start_daemon(a, make_certificate_tunnel(a, b))
    key = a.host.directory / "private_key"
    key.chmod(0o644)
    assert (
        f"chmod 600 {key}"
        in wait_until("a warning", lambda: gateway.get_tunnel_status()["warnings"])[0]
    )
    key.chmod(0o600)
    wait_until("the warning to clear", lambda: not gateway.get_tunnel_status()["warnings"])


@pytest.mark.parametrize("key", ["Tr0ub4dor", "SuperSecretVPNKey2024!"])
@pytest.mark.parametrize("setting", ["psk", "psk_file"])
def test_weak_psk_is_rejected_without_being_quoted(lab, setting, key):
    a, b = lab.add_two_sites()
    value = key if setting == "psk" else str(a.host.write_file("key", key))
    error_log = Sprat.configure(
        a, [sprat.make_tunnel(a, b, **{"psk": None, setting: value})]
    ).start_expecting_failure()
    assert re.search(rf"{setting}: .*sprat genkey.*allow_weak_psk = true", error_log)
    assert key not in error_log


def test_allow_weak_psk_accepts_weak_psk(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, psk="abc123", allow_weak_psk=True)
    assert can_ping(a, b)
    assert "# warning: the key is shorter" in run_check(left).stdout
