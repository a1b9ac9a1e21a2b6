"""Runs the README's commands on two gateways that cannot access the work tree."""

import os
import re

import pytest

from harness import sprat
from harness.capture import Capture
from harness.marks import saturates_cpu
from harness.polling import wait_until
from harness.system import LIST_RULES_COMMAND, SystemdContainer, find_package

README = (sprat.ROOT / "README.md").read_text()
# scripts/test runs these before the tests: they make the program and the package under test.
BUILD_COMMANDS = ("scripts/build-deb", "cargo install ")
NAT_T_PORT_BYTES = (4500).to_bytes(2)


def get_code_blocks(heading):
    section = README.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [
        "\n".join(line for line in block.splitlines() if not line.startswith(BUILD_COMMANDS))
        for block in re.findall(r"(?s)```sh\n(.*?)```", section)
    ]


def swap_sites(commands):
    replacements = {"office": "branch", "10.1.": "10.2.", "10.2.": "10.1."}
    return re.sub(r"office|10\.[12]\.", lambda match: replacements[match[0]], commands)


@pytest.fixture
def gateways(lab):
    """Two gateways, each with a LAN host that has no route beyond its subnet."""
    office, branch = lab.add_host("office"), lab.add_host("branch")
    lab.add_link((office, "wan", "192.0.2.1"), (branch, "wan", "192.0.2.2"))
    for number, gateway in enumerate((office, branch), 1):
        host = lab.add_host(f"lan{number}")
        lab.add_link((gateway, "lan", f"10.{number}.0.1"), (host, "lan", f"10.{number}.0.2"))
    return SystemdContainer(office), SystemdContainer(branch)


def make_configs(office, branch):
    office.run(get_code_blocks("Join two sites")[0])
    branch.copy_file(office.home / "branch.toml")


def wait_for_tunnel(office):
    ping = "ping -c1 -W0.2 10.2.0.1"
    wait_until("the tunnel", lambda: office.run_unchecked(ping).returncode == 0)


def test_every_code_block_is_tested():
    assert README.count("```") == 2 * 11, "add each new block of commands to a test below"


def test_readme_opens_with_demo_and_test_scripts():
    """test_demo_script.py covers the first script, and the second runs these tests."""
    first_block = README.split("```")[1].removeprefix("sh\n")
    commands = [line.partition("#")[0].strip() for line in first_block.splitlines()]
    assert commands == ["scripts/demo", "scripts/test"]
    assert all(os.access(sprat.ROOT / command, os.X_OK) for command in commands)


@saturates_cpu
def test_walk_through_with_package_works(lab, gateways):
    office, branch = gateways
    _, install_script = get_code_blocks("Install")
    _, start_script = get_code_blocks("Join two sites")
    forward_script, ping_script = get_code_blocks("Reach the hosts behind them")
    reload_script, stop_script = get_code_blocks("Change or stop it")
    initial_rules = office.run(LIST_RULES_COMMAND)

    for gateway in gateways:
        gateway.copy_file(find_package(), f"target/{find_package().name}")
        gateway.run(install_script)
    assert re.search(r"(?m)^throughput", office.run("sudo sprat demo"))

    make_configs(office, branch)
    assert "branch" in office.run(start_script)
    assert "office" in branch.run(swap_sites(start_script))
    wait_for_tunnel(office)

    for gateway in gateways:
        gateway.run(forward_script)
    office_lan, branch_lan = (
        SystemdContainer(lab.get_host("lan1")),
        SystemdContainer(lab.get_host("lan2")),
    )
    capture = Capture(branch.host, "wan")
    branch_lan.run(swap_sites(ping_script).splitlines()[0])
    assert " 0% packet loss" in office_lan.run(ping_script)
    packets = capture.get_captured_packets()
    assert len(packets) >= 3
    assert {packet[22:24] for packet in packets} == {NAT_T_PORT_BYTES}

    office.run('sed -i \'s/"branch"/"renamed"/\' /etc/sprat/sprat.toml')
    office.run(reload_script)
    assert "renamed" in office.run("sprat status")

    office.run(stop_script)
    assert office.run(LIST_RULES_COMMAND) == initial_rules


@saturates_cpu
def test_walk_through_without_package_works(gateways):
    office, branch = gateways
    install_script, run_script, install_units_script = get_code_blocks("Without the package")
    for gateway in gateways:
        gateway.copy_file(sprat.get_binary(), ".cargo/bin/sprat")
    assert re.search(r"(?m)^throughput", office.run(install_script))
    branch.run(install_script.replace("sudo sprat demo", ":"))

    make_configs(office, branch)
    office.run(f"{run_script} &>log &")
    branch.run(swap_sites(install_units_script))
    wait_for_tunnel(office)
    assert branch.get_unit_property("ActiveState", "sprat-guard") == "active"
    assert branch.get_unit_property("Before", "sprat-guard").count("network-pre.target") == 1
    branch.run("sprat install-units")
