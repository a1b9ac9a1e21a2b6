"""The configs that `sprat init` writes work without changes."""

import subprocess
import tomllib

import pytest

from harness import sprat
from harness.sprat import Sprat
from harness.strongswan import StrongSwan
from harness.traffic import can_ping, can_transfer_tcp, wait_until_reachable

SITE_A, SITE_B = "a,192.0.2.1,10.1.0.0/24", "b,192.0.2.2,10.2.0.0/24"


def run_init(directory, *arguments):
    argv = [sprat.get_binary(), "init", *arguments]
    return subprocess.run(argv, cwd=directory, capture_output=True, text=True, check=False, umask=0)


def format_site_argument(name, site, address=None):
    return f"{name},{address or site.outer},{site.subnet}"


def start_from_file(site, path):
    return Sprat(site.host, path.read_text()).start()


def read_psks(path):
    return [tunnel["psk"] for tunnel in tomllib.loads(path.read_text())["tunnel"]]


@pytest.mark.parametrize("version", [4, 6])
def test_two_site_configs_establish_tunnel(lab, tmp_path, version):
    a, b = lab.add_two_sites(version, version)
    result = run_init(
        tmp_path, format_site_argument("Office", a), format_site_argument("branch", b)
    )
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert read_psks(tmp_path / "office.toml")[0] not in result.stdout + result.stderr
    start_from_file(a, tmp_path / "office.toml")
    start_from_file(b, tmp_path / "branch.toml").wait_until_up("office")
    wait_until_reachable(a, b)
    assert can_transfer_tcp(a, b)


def test_hub_and_branch_configs_establish_tunnels(lab, tmp_path):
    _, (hub, east, west) = lab.add_routed_sites(3)
    second_subnet = hub.add_inner_address("10.9.0.1")
    sites = [format_site_argument("east", east, "any"), format_site_argument("west", west)]
    run_init(
        tmp_path,
        f"{format_site_argument('hub', hub)},{second_subnet.subnet}",
        *sites,
        "--dir",
        "new",
    )
    assert len(set(read_psks(tmp_path / "new/hub.toml"))) == 2
    for name, site in (("hub", hub), ("east", east), ("west", west)):
        start_from_file(site, tmp_path / f"new/{name}.toml")
    for branch in (east, west):
        wait_until_reachable(branch, hub)
        assert can_ping(second_subnet, branch)


@pytest.mark.parametrize("dynamic_peer", ["neither", "sprat", "strongswan"])
def test_swanctl_config_interoperates_with_sprat(lab, tmp_path, dynamic_peer):
    a, b = lab.add_two_sites()
    sites = [
        format_site_argument(name, site, "any" if name == dynamic_peer else None)
        for name, site in (("sprat", a), ("strongswan", b))
    ]
    run_init(tmp_path, *sites, "--swanctl", "strongswan")
    swanctl_path = tmp_path / "strongswan.swanctl.conf"
    assert set(tmp_path.iterdir()) == {tmp_path / "sprat.toml", swanctl_path}
    assert swanctl_path.stat().st_mode & 0o777 == 0o600
    gateway = start_from_file(a, tmp_path / "sprat.toml")
    StrongSwan(b, a, text=swanctl_path.read_text())
    gateway.wait_until_up()
    wait_until_reachable(a, b)
    gateway.run_control_command("rekey", "strongswan")
    assert can_transfer_tcp(a, b)


def test_each_run_generates_new_key_and_overwrites_nothing(tmp_path):
    run_init(tmp_path, SITE_A, SITE_B)
    first_psks = read_psks(tmp_path / "b.toml")
    (tmp_path / "a.toml").unlink()
    result = run_init(tmp_path, SITE_A, SITE_B)
    assert result.returncode == 1
    assert "b.toml" in result.stderr
    assert not (tmp_path / "a.toml").exists()
    assert read_psks(tmp_path / "b.toml") == first_psks
    run_init(tmp_path, SITE_A, SITE_B, "--dir", "again")
    assert read_psks(tmp_path / "again/b.toml") != first_psks


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([SITE_A, "b,192.0.2.2"], "NAME,ADDRESS,SUBNET"),
        ([SITE_A, "../b,192.0.2.2,10.2.0.0/24"], "cannot name a site"),
        ([SITE_A, "A,192.0.2.2,10.2.0.0/24"], "two sites are named a"),
        ([SITE_A, "b,192.0.2.1,10.2.0.0/24"], "two sites are at"),
        ([SITE_A, "b,192.0.2.2,10.2.0.1/24"], "host bits"),
        ([SITE_A, "b,192.0.2.2,fd00::/64"], "IP version"),
        ([SITE_A, "b,2001:db8::2,10.2.0.0/24"], "cannot reach"),
        ([SITE_A, SITE_B, "c,any,10.2.0.0/24"], "its own subnets"),
        (["a,any,10.1.0.0/24", "b,any,10.2.0.0/24"], "can initiate to"),
        ([SITE_A, SITE_B, "--swanctl", "c"], "not one of the sites"),
    ],
)
def test_invalid_arguments_are_reported_and_write_nothing(tmp_path, arguments, expected_error):
    result = run_init(tmp_path, *arguments)
    assert result.returncode in (1, 2)
    assert expected_error in result.stderr
    assert not list(tmp_path.iterdir())
