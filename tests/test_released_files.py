"""The configs, state files and image libraries that release b66a862 wrote can still be read."""

import copy
import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import sprat
from harness.keys import PSK
from harness.packets import decrement_ttl
from harness.sprat import Sprat
from harness.traffic import wait_until_reachable

RELEASED_DIRECTORY = Path(__file__).parent / "released"
RELEASED_SETTINGS = json.loads((RELEASED_DIRECTORY / "settings.json").read_text())
CONFIG_NAMES = sorted(
    str(path.relative_to(RELEASED_DIRECTORY))
    for directory in ("examples", "import", "init")
    for path in (RELEASED_DIRECTORY / directory).rglob("*.toml")
)
# The default of `guard` for these tunnels has changed from false to true; see CHANGELOG.md.
ROUTE_BASED_CONFIG_NAMES = {
    "examples/peers/aws.toml",
    "examples/peers/azure.toml",
    "examples/peers/google-cloud.toml",
    "examples/route-based.toml",
}
KEY_BYTES = {"ENCRYPTION": 16, "INTEGRITY": 32}


def run_sprat(*arguments):
    argv = [sprat.get_binary(), *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_released_file(name):
    return (RELEASED_DIRECTORY / name).read_text()


def read_effective_settings(name, directory):
    """Returns what `sprat check` prints for a config, with `directory` as /etc/sprat."""
    text = read_released_file(name)
    shutil.copytree(RELEASED_DIRECTORY / "credentials", directory)
    shutil.copytree(RELEASED_DIRECTORY / "images", directory / "images")
    for psk_file in re.findall(r"/etc/sprat/([\w-]+\.psk)", text):
        (directory / psk_file).write_text(PSK)
    text = re.sub(
        r"REPLACE-(\w+)-FROM-([AB])", lambda match: f"{match[2]}5" * KEY_BYTES[match[1]], text
    )
    (directory / "sprat.toml").write_text(text.replace("/etc/sprat", str(directory)))
    for path in directory.iterdir():
        path.chmod(0o700 if path.is_dir() else 0o600)
    output = run_sprat("check", "--config", directory / "sprat.toml")
    return tomllib.loads(output.replace(str(directory), "/etc/sprat"))


def assert_contains_settings(actual, expected, path="config"):
    """Compares recursively, and permits keys that were added after the release."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains_settings(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains_settings(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def install_state_file(gateway, name):
    gateway.state_dir.mkdir(0o700, exist_ok=True)
    shutil.copyfile(RELEASED_DIRECTORY / "state" / name, gateway.state_dir / name)


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_released_config_has_same_effective_settings(name, tmp_path):
    settings = read_effective_settings(name, tmp_path / "etc")
    expected = copy.deepcopy(RELEASED_SETTINGS[name])
    if name in ROUTE_BASED_CONFIG_NAMES:
        for tunnel in expected["tunnel"]:
            tunnel["guard"] = True
    assert_contains_settings(settings, expected)


def test_released_init_configs_establish_tunnel(lab):
    a, b = lab.add_two_sites()
    hub = Sprat(a.host, read_released_file("init/hub.toml")).start()
    Sprat(b.host, read_released_file("init/east.toml")).start().wait_until_up("hub")
    hub.wait_until_up("east")
    wait_until_reachable(a, b)
    assert [tunnel["name"] for tunnel in hub.get_status()["tunnels"]] == ["east", "west"]


def test_released_import_config_authenticates_with_its_psk(lab):
    a, b = lab.add_two_sites()
    config = read_released_file("import/strongswan.toml")
    psk = tomllib.loads(config)["tunnel"][0]["psk"]
    sprat.start_daemon(a, sprat.make_responder_tunnel(a, b, psk=psk, encapsulation="raw"))
    gateway = Sprat(b.host, config).start().wait_until_up()
    wait_until_reachable(a, b)
    assert gateway.get_tunnel_status()["name"] == "site"


def test_released_manual_keys_file_restores_sequence_numbers(esp_fixture):
    esp_fixture.sprat.process.stop()
    install_state_file(esp_fixture.sprat, "manual-keys.json")
    esp_fixture.sprat.start().wait_until_up()

    # The file records inbound sequence number 20, and outbound sequence number 30.
    old_packet, new_packet = map(esp_fixture.make_inbound_packet, (b"old", b"new"))
    peer = esp_fixture.peer
    peer.send(peer.seal(old_packet, 20), peer.seal(new_packet, 21))
    assert esp_fixture.receive_on_lan() == decrement_ttl(new_packet)
    assert esp_fixture.sprat.wait_for_drops(1) == {"replayed": 1}
    esp_fixture.send_from_lan(esp_fixture.make_outbound_packet())
    assert peer.receive().sequence == 31


def test_released_peers_file_makes_responder_initiate_to_saved_address(lab):
    a, b = lab.add_two_sites()
    # Both peers have `remote = "any"`, so only the file can supply an address to initiate to.
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    hub = Sprat.configure(a, [sprat.make_responder_tunnel(a, b)])
    install_state_file(hub, "peers.json")
    hub.start().wait_until_up()
    wait_until_reachable(a, b)
    assert hub.wait_for_child_sa()["peer"] == "192.0.2.2:4500"


@pytest.mark.parametrize("name", ["images", "images.pack"])
def test_released_image_library_lists_sizes_and_cores(name):
    output = run_sprat("fpga", "list", RELEASED_DIRECTORY / name)
    assert [line.split() for line in output.splitlines()] == [
        ["compact", "2048", "bytes", "des", "idea", "md5", "sha1"],
        ["alternative", "2048", "bytes", "des", "md5"],
    ]


def test_released_pack_unpacks_to_released_library(tmp_path):
    run_sprat("fpga", "unpack", RELEASED_DIRECTORY / "images.pack", tmp_path)
    assert read_directory_files(tmp_path) == read_directory_files(RELEASED_DIRECTORY / "images")
