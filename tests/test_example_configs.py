"""Every file in configs/ brings up a tunnel."""

import hashlib
import re

import pytest

from harness.board import Board
from harness.images import FakeFpgaManager, make_image_library
from harness.keys import PSK
from harness.sprat import ROOT, Sprat
from harness.traffic import can_transfer_tcp, wait_until_reachable

CONFIG_DIRECTORY = ROOT / "configs"
# The file for 192.0.2.1, and the one for 192.0.2.2.
CONFIG_PAIRS = [
    ("site-a", "site-b"),
    ("hub", "branch"),
    ("legacy-a", "legacy-b"),
    ("manual-a", "manual-b"),
    ("redundant", "site-b"),
    ("route-based", "site-b"),
    ("software", "site-b"),
    ("simd", "site-b"),
    ("auto", "site-b"),
    ("fpga", "legacy-b"),
    ("adaptive", "legacy-b"),
]
# The backend that processes the most bytes, if not simd. `auto` never selects a simulated board.
EXPECTED_BACKENDS = {"software": "software", "fpga": "fpga", "adaptive": "fpga"}
KEY_BYTES = {"encryption_key": 16, "integrity_key": 32}


def read_config_with_secrets(site, name):
    def replace_key(match):
        field, placeholder = match.groups()
        return f'{field} = "{hashlib.shake_128(placeholder.encode()).hexdigest(KEY_BYTES[field])}"'

    text = (CONFIG_DIRECTORY / f"{name}.toml").read_text()
    text = re.sub(r"/etc/sprat/[\w-]+\.psk", str(site.host.write_file("psk", PSK + "\n")), text)
    return re.sub(r'(\w+_key) *= *"(REPLACE-[^"]*)"', replace_key, text)


def substitute_simulated_board(site, text):
    if "[fpga]" not in text:
        return text
    board = Board(site.host).start()
    if "/etc/sprat/images" in text:
        manager = FakeFpgaManager(site.host, board)
        text = text.replace("/etc/sprat/images", str(make_image_library(site.host, "compact")))
        text = text.replace(
            '"fpga0"', f'"{manager.directory}"\nfirmware_dir = "{manager.firmware_dir}"'
        )
    return re.sub(r'(?m)^device = "[^"]*"', f'device = "{board.device}"', text)


def run_commands_in_comments(site, name):
    text = (CONFIG_DIRECTORY / f"{name}.toml").read_text()
    for key, value in re.findall(r"(?m)^#   sysctl net\.(\S+)=(\S+)$", text):
        site.host.set_sysctl(key.replace(".", "/"), value)
    site.host.run_ip(*re.findall(r"(?m)^#   ip (.*)$", text))


def test_every_example_config_is_tested():
    listed = {name for pair in CONFIG_PAIRS for name in pair}
    assert {path.stem for path in CONFIG_DIRECTORY.glob("*.toml")} == listed


@pytest.mark.parametrize("pair", CONFIG_PAIRS, ids="+".join)
def test_example_config_passes_traffic_on_expected_backend(lab, pair):
    a, b = lab.add_two_sites()
    gateway, _ = (
        Sprat(
            site.host, substitute_simulated_board(site, read_config_with_secrets(site, name))
        ).start()
        for site, name in zip((a, b), pair, strict=True)
    )
    run_commands_in_comments(a, pair[0])
    wait_until_reachable(a, b)
    assert can_transfer_tcp(
        a, b, size=20_000 if EXPECTED_BACKENDS.get(pair[0]) == "fpga" else 200_000
    )
    backends = gateway.get_status()["backends"]
    assert max(backends, key=lambda name: backends[name]["bytes"]) == EXPECTED_BACKENDS.get(
        pair[0], "simd"
    )
