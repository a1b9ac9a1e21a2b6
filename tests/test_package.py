"""The Debian package, and its units under a real systemd."""

import json
import re
import shutil

import pytest

from harness import sprat
from harness.capture import Capture
from harness.polling import wait_until
from harness.system import LIST_RULES_COMMAND, SystemdContainer, find_package
from harness.traffic import wait_until_reachable

INSTALL_COMMAND = "dpkg --install sprat_*.deb"
CONFIG_PATH = "/etc/sprat/sprat.toml"
PING_COMMAND = "ping -c1 -W0.2 -I 10.1.0.1 10.2.0.1"
ICMP = 1

# Replaces ifupdown or networkd, and pings the remote site as soon as there is a route.
NETWORK_UNIT = f"""
[Unit]
DefaultDependencies=no
After=network-pre.target
Before=network.target
Wants=network.target
[Service]
Type=oneshot
ExecStart=ip route add default via 192.0.2.2
ExecStart=-{PING_COMMAND}
[Install]
WantedBy=multi-user.target
"""


def boot_with_package(host):
    system = SystemdContainer(host)
    system.copy_file(find_package())
    system.run(INSTALL_COMMAND)
    return system


def install_config(system, site, peer):
    (system.home / "sprat.toml").write_text(
        sprat.format_tunnel_tables([sprat.make_tunnel(site, peer)])
    )
    system.run(f"install -m 600 sprat.toml {CONFIG_PATH}")


def add_drop_in(system, settings):
    system.run(
        "mkdir -p /etc/systemd/system/sprat.service.d\n"
        f"cat >/etc/systemd/system/sprat.service.d/test.conf <<'END'\n{settings}\nEND\n"
        "systemctl daemon-reload"
    )


def list_cleartext_pings(capture):
    return [
        packet
        for packet in capture.get_captured_packets()
        if packet[9] == ICMP and packet[12] == 10
    ]


@pytest.fixture
def sites(lab):
    return lab.add_two_sites()


@pytest.fixture
def gateway(sites):
    """The package at the first site, enabled, with its tunnel up."""
    a, b = sites
    a.host.run_ip(f"route add default via {b.outer}")
    sprat.start_daemon(b, sprat.make_tunnel(b, a))
    system = boot_with_package(a.host)
    install_config(system, a, b)
    system.run("systemctl enable --now sprat")
    wait_until_reachable(a, b)
    return system


def assert_links_only_to_debian_libraries(host, package_path):
    dependencies = host.run("dpkg-deb", "--field", str(package_path), "Depends").split(",")
    assert {entry.split()[0] for entry in dependencies} == {"libc6", "libgcc-s1", "passwd"}
    extracted = host.directory / "extracted"
    host.run("dpkg-deb", "--extract", str(package_path), str(extracted))
    program = str(extracted / "usr/bin/sprat")
    assert not re.search("RPATH|RUNPATH", host.run("readelf", "--dynamic", program))
    assert host.run(program, "--version").startswith("sprat ")


def test_package_links_only_to_debian_libraries(lab):
    assert_links_only_to_debian_libraries(lab.add_host("builder"), find_package())


def test_build_deb_ignores_runtime_library_of_unpackaged_gcc(lab):
    host = lab.add_host("builder")
    clone, gcc_directory = host.directory / "clone", host.directory / "gcc"
    for name in ("configs", "docs", "packaging", "scripts"):
        shutil.copytree(sprat.ROOT / name, clone / name)
    for name in ("CHANGELOG.md", "LICENSE", "README.md"):
        shutil.copy(sprat.ROOT / name, clone)
    # The stub prints one dependency for `cargo tree`, so that the clone needs no workspace.
    (clone / "target/bin").mkdir(parents=True)
    (clone / "target/bin/cargo").write_text("#!/bin/sh\necho example v1.0.0 MIT\n")
    (clone / "target/bin/cargo").chmod(0o755)

    gcc_directory.mkdir()
    multiarch = host.run("dpkg-architecture", "--query", "DEB_HOST_MULTIARCH").strip()
    shutil.copy(f"/lib/{multiarch}/libgcc_s.so.1", gcc_directory)
    program = shutil.copy(sprat.get_binary(), host.directory)
    host.run("patchelf", "--set-rpath", str(gcc_directory), program)
    assert str(gcc_directory) in host.run("ldd", program)

    environment = ("env", f"SPRAT={program}", "DPKG_DEB_COMPRESSOR_TYPE=none")
    output = host.run(*environment, str(clone / "scripts/build-deb"), timeout=120)
    assert_links_only_to_debian_libraries(host, clone / output.strip())


def test_install_adds_manuals_and_starts_nothing(lab):
    system = SystemdContainer(lab.add_host("new"))
    initial_rules = system.run(LIST_RULES_COMMAND)
    system.copy_file(find_package())
    # Container images tell dpkg to leave manuals out.
    system.run(f"rm -f /etc/dpkg/dpkg.cfg.d/*; {INSTALL_COMMAND}")
    assert system.run(LIST_RULES_COMMAND) == initial_rules
    assert system.get_unit_property("UnitFileState") == "disabled"
    assert system.get_unit_property("ActiveState") == "inactive"
    assert system.run("dpkg --verify sprat") == ""
    assert "remote_subnets" in system.run("man sprat.toml")
    assert "sprat" in system.run(". /usr/share/bash-completion/completions/sprat; complete -p")
    assert "Apache License" in system.run("zcat /usr/share/doc/sprat/notices.gz")
    system.run("test -f /usr/share/doc/sprat/examples/site-a.toml")

    assert system.run_unchecked("systemctl start sprat").returncode
    assert CONFIG_PATH in system.read_journal()


@pytest.mark.parametrize(("unit", "exposure"), [("sprat", 30), ("sprat-guard", 25)])
def test_unit_passes_systemd_verify_and_security_threshold(lab, unit, exposure):
    system = boot_with_package(lab.add_host("new"))
    assert system.run(f"systemd-analyze verify --man=no {unit}.service 2>&1") == ""
    system.run(f"systemd-analyze security --offline=yes --threshold={exposure} {unit}.service")


def test_daemon_runs_in_unit_sandbox_without_warnings(gateway):
    process_status = gateway.run(f"cat /proc/{gateway.get_unit_property('MainPID')}/status")
    assert re.findall(r"Uid:\s+(\d+)", process_status) == gateway.run("id -u sprat").split()
    status = json.loads(gateway.run("sprat status --json"))
    assert status["tunnels"][0]["warnings"] == []
    assert gateway.run("journalctl --sync; journalctl --quiet -u sprat --priority=warning") == ""


def test_systemctl_reload_applies_config_and_reports_invalid_one(gateway, sites):
    pid = gateway.get_unit_property("MainPID")
    gateway.run(f"sed -i s/site/renamed/ {CONFIG_PATH}; systemctl reload sprat")
    assert "renamed" in gateway.run("sprat status")
    assert gateway.run_unchecked(
        f"echo 'nonsense = 1' >>{CONFIG_PATH}; systemctl reload sprat"
    ).returncode
    assert "nonsense" in gateway.read_journal()
    assert gateway.get_unit_property("MainPID") == pid
    wait_until_reachable(*sites)


def test_watchdog_restarts_only_a_hung_daemon(gateway, sites):
    add_drop_in(gateway, "[Service]\nWatchdogSec=3\nRestartSec=0")
    gateway.run("systemctl restart sprat")
    pid = gateway.get_unit_property("MainPID")
    gateway.run("sleep 4")
    assert gateway.get_unit_property("MainPID") == pid

    gateway.run(f"kill -STOP {pid}")
    wait_until("a new daemon", lambda: gateway.get_unit_property("MainPID") not in (pid, "0"))
    assert "Watchdog timeout" in gateway.read_journal()
    wait_until_reachable(*sites)


@pytest.mark.parametrize("enabled", [True, False], ids=["enabled", "disabled"])
def test_guards_are_installed_before_network_at_boot(lab, sites, enabled):
    a, b = sites
    first_boot = boot_with_package(lab.add_host("before"))
    install_config(first_boot, a, b)
    (first_boot.home / "network.service").write_text(NETWORK_UNIT)
    first_boot.run("cp network.service /etc/systemd/system; systemctl enable network")
    first_boot.run(f"systemctl {'enable' if enabled else 'disable'} sprat")
    first_boot.power_off()

    capture = Capture(b.host, "wan")
    SystemdContainer(a.host, first_boot.disk)
    assert bool(list_cleartext_pings(capture)) != enabled
    if enabled:
        sprat.start_daemon(b, sprat.make_tunnel(b, a))
        wait_until_reachable(a, b)


def test_boot_with_a_typo_in_the_config_restores_the_last_valid_guards(lab, sites):
    a, b = sites
    first_boot = boot_with_package(lab.add_host("before"))
    install_config(first_boot, a, b)
    (first_boot.home / "network.service").write_text(NETWORK_UNIT)
    first_boot.run("cp network.service /etc/systemd/system; systemctl enable network sprat")
    first_boot.run(
        f"systemctl start sprat-guard; sed -i s/remote_subnets/remote_subnet/ {CONFIG_PATH}"
    )
    first_boot.power_off()

    capture = Capture(b.host, "wan")
    second_boot = SystemdContainer(a.host, first_boot.disk)
    assert list_cleartext_pings(capture) == []
    assert "the guards of the last valid config are installed" in second_boot.read_journal()


@pytest.mark.parametrize("action", ["reload", "restart"])
def test_firewall_reload_restores_the_filter_while_the_daemon_is_stopped(gateway, action):
    gateway.run("printf 'flush ruleset\\n' >/etc/nftables.conf; systemctl start nftables")
    gateway.run(f"systemctl stop sprat; systemctl {action} nftables")
    wait_until("the table", lambda: "table inet sprat" in gateway.run("nft list tables"))


@pytest.mark.parametrize("unit", ["sprat", "sprat-guard"])
def test_unit_forbids_swap(lab, unit):
    assert boot_with_package(lab.add_host("new")).get_unit_property("MemorySwapMax", unit) == "0"


def test_upgrade_restarts_daemon_without_leaks(gateway, sites):
    a, b = sites
    pid = gateway.get_unit_property("MainPID")
    capture = Capture(b.host, "wan")
    a.host.spawn("ping", "-q", "-i0.005", "-w60", "-I", a.inner, b.inner)
    gateway.run(INSTALL_COMMAND)
    assert gateway.get_unit_property("MainPID") not in (pid, "0")
    wait_until_reachable(a, b)
    assert list_cleartext_pings(capture) == []


def test_guards_persist_after_stop_and_are_removed_with_package(lab, gateway, sites):
    _, b = sites
    capture = Capture(b.host, "wan")
    gateway.run("systemctl stop sprat sprat-guard")
    assert gateway.run_unchecked(PING_COMMAND).returncode
    assert list_cleartext_pings(capture) == []

    gateway.run("systemctl start sprat; dpkg --remove sprat")
    assert gateway.run_unchecked("pgrep -x sprat").returncode
    assert gateway.run(LIST_RULES_COMMAND) == lab.add_host("new").run(
        "sh", "-c", LIST_RULES_COMMAND
    )
    gateway.run_unchecked(PING_COMMAND)
    assert list_cleartext_pings(capture)

    gateway.run("dpkg --purge sprat")
    assert gateway.run(
        "find /etc /var/lib /usr/lib/systemd -ipath '*sprat*' -type f,l"
    ).split() == [CONFIG_PATH]
