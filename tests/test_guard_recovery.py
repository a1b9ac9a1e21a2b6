"""The guards after a boot with an invalid config, a restart, or on a kernel without a feature."""

import json
import signal
from pathlib import Path

import pytest

from harness import sprat
from harness.cleartext import accepts_spoofed_packet, build_network, leaks_cleartext, run_sprat
from harness.guest import Guest
from harness.keys import PSK
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_transfer_tcp, ping, wait_until_reachable


def run_guard(daemon):
    return daemon.host.run_unchecked(
        sprat.get_binary(), "guard", "--config", str(daemon.config_path)
    )


@pytest.mark.parametrize("command_name", ["guard", "run"])
@pytest.mark.parametrize("corruption", ["typo", "syntax", "subnet"])
def test_last_valid_guards_apply_when_the_config_is_invalid(lab, corruption, command_name):
    router, a, b, lan = build_network(lab)
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b))
    left.process.stop()
    run_sprat(a.host, "clear")
    text = left.config_path.read_text()
    corrupt_configs = {
        "typo": f'{text}rekey_aftr = "1h"\n',
        "syntax": text.replace("[[tunnel]]", "[[tunnel]"),
        "subnet": text.replace(b.subnet, "10.2.0.0/244"),
    }
    left.config_path.write_text(corrupt_configs[corruption])
    if command_name == "guard":
        result = run_guard(left)
        assert result.returncode == 1
        assert "the guards of the last valid config are installed" in result.stderr
    else:
        assert "the guards stay" in left.start_expecting_failure()
    assert not leaks_cleartext(router, lan, b.inner)
    assert not accepts_spoofed_packet(router, b.inner, lan)


def test_readable_tunnels_are_guarded_when_no_config_was_ever_valid(lab):
    router, a, b, lan = build_network(lab)
    left = Sprat.configure(a, [sprat.make_tunnel(a, b, rekey_aftr="1h")])
    assert "rekey_aftr" in run_guard(left).stderr
    assert not leaks_cleartext(router, lan, b.inner)


def test_corrupt_state_is_reported_and_kept_and_config_is_still_guarded(lab):
    router, a, b, lan = build_network(lab)
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.state_dir.mkdir()
    state_path = left.state_dir / "guards.json"
    state_path.write_text('{"version": 2}')
    assert "format version 2" in left.start_expecting_failure()
    assert "format version 2" in run_guard(left).stderr
    assert state_path.read_text() == '{"version": 2}'
    assert not leaks_cleartext(router, lan, b.inner)


@pytest.mark.parametrize("offload", [True, False], ids=["offload", "plain"])
@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
def test_shared_interface_keeps_its_index_rules_and_qdisc(lab, signal_number, offload):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, {"offload": offload})

    def get_index_and_qdisc():
        [link] = json.loads(a.host.run("ip", "-json", "link", "show", "sprat0"))
        return link["ifindex"], link["qdisc"]

    a.host.run(
        "tc",
        "qdisc",
        "add",
        "dev",
        "sprat0",
        "root",
        "tbf",
        "rate",
        "1gbit",
        "burst",
        "1m",
        "limit",
        "1m",
    )
    rules = "chain input { type filter hook input priority 0; iif sprat0 ip protocol icmp drop; }"
    a.host.run("nft", f"add table inet operator {{ {rules}; }}")
    before = get_index_and_qdisc()
    left.process.stop(signal_number)
    left.start().wait_until_up()
    assert get_index_and_qdisc() == before
    assert can_transfer_tcp(a, b)
    assert not ping(b, a, "-c1", "-W0.3")
    assert left.get_drops() == {}


def test_restart_may_change_the_shared_interface(lab):
    a, b = lab.add_two_sites()
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    for offload, name, address in [
        (False, "sprat0", "10.1.0.7"),
        (True, "sprat0", "10.1.0.8"),
        (False, "sprat0", "10.1.0.9"),
        (True, "office", "10.1.0.9"),
    ]:
        tunnel = sprat.make_tunnel(a, b, tunnel_address=address)
        left = sprat.start_daemon(a, tunnel, offload=offload, interface=name)
        wait_until_reachable(a, b)
        assert can_transfer_tcp(a, b)
        assert left.get_status()["offloads"]["tun"] == offload
        links = json.loads(a.host.run("ip", "-json", "addr", "show", "type", "tun"))
        addresses = {
            link_info["ifname"]: [address["local"] for address in link_info["addr_info"]]
            for link_info in links
            if link_info
        }
        assert addresses == {name: [address]}
        left.process.stop()


def test_startup_fails_when_another_program_owns_the_table(lab):
    _, a, b, _ = build_network(lab)
    hold_table_script = (
        "(echo 'add table inet sprat { flags owner; }'; sleep 60) | nft --interactive"
    )
    a.host.spawn("sh", "-c", hold_table_script)
    wait_until("the table", lambda: a.host.run("nft", "list tables"))
    before = a.host.get_network_state()
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    assert "another program owns" in left.start_expecting_failure()
    assert a.host.get_network_state() == before
    doctor = a.host.run_unchecked(sprat.get_binary(), "doctor", "--config", str(left.config_path))
    assert "problem  kernel" in doctor.stdout


def build_older_kernel_wrapper(host, macro):
    source, library = Path(__file__).parent / "harness/older_kernel.c", host.directory / "kernel.so"
    flags = ("-std=gnu23", "-Wall", "-Werror", "-shared", "-fPIC", f"-D{macro}")
    host.run("cc", *flags, "-o", str(library), str(source))
    return ["env", f"LD_PRELOAD={library}"]


def test_kernel_without_routing_rules_runs_only_unguarded_tunnels(lab):
    a, b = lab.add_two_sites()
    wrapper = build_older_kernel_wrapper(a.host, "WITHOUT_ROUTING_RULES")
    before = a.host.get_network_state()
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.wrapper = wrapper
    guard = a.host.run_unchecked(
        *wrapper, sprat.get_binary(), "guard", "--config", str(left.config_path)
    )
    for error in (left.start_expecting_failure(), guard.stderr):
        assert "CONFIG_IP_MULTIPLE_TABLES" in error
        assert "guard = false" in error
    assert a.host.get_network_state() == before
    assert a.host.run("nft", "list tables") == ""

    Sprat.configure(a, [sprat.make_tunnel(a, b, guard=False)])
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left.start().wait_until_up()
    assert can_transfer_tcp(a, b)
    left.process.stop()
    assert a.host.get_network_state() == before


@pytest.mark.parametrize("modules", [[], ["nf_tables"]], ids=["no_nftables", "no_inet_family"])
def test_kernel_without_nftables_runs_only_unguarded_tunnels(lab, modules):
    """Debian's user-mode Linux has nftables as a module, and lacks its `inet` family."""
    guest = Guest(lab.add_site(1, "192.0.2.1"), terminates_esp=False)
    guest.load_modules("tun", *modules)

    def write_config(**settings):
        tunnel = {"name": "site", "remote": "any", "remote_id": "a.example", "psk": PSK}
        tunnel |= {"local_subnets": guest.subnet, "remote_subnets": "10.9.0.0/24"}
        text = 'state_dir = "/run/state"\n' + sprat.format_tunnel_tables([tunnel | settings])
        guest.run("umask 077", f"cat >/run/sprat.toml <<'END'\n{text}END")

    list_state_commands = ("ip -brief link", "ip rule", "ip -4 route show table all")
    before = guest.run(*list_state_commands)
    write_config()
    for name in ("run", "guard"):
        error = guest.run(f"! timeout 10 {sprat.get_binary()} {name} --config /run/sprat.toml")
        assert "CONFIG_NF_TABLES" in error
        assert "guard = false" in error
    assert guest.run(*list_state_commands) == before
    write_config(guard=False)
    guest.run(f"{sprat.get_binary()} run --config /run/sprat.toml >/run/log 2>&1 &")
    wait_until("the route", lambda: "dev sprat0" in guest.run("ip route get 10.9.0.1 || true"))


@pytest.mark.parametrize(
    "nft_command",
    [
        "flush ruleset",
        "flush chain inet sprat forward",
        "flush set inet sprat split_tunnel4",
        "insert rule inet sprat forward accept",
        "add table inet sprat { flags dormant; }",
    ],
)
def test_filter_has_no_gap_and_is_repaired_on_a_kernel_without_the_persist_flag(lab, nft_command):
    router, a, b, lan = build_network(lab)
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.wrapper = build_older_kernel_wrapper(a.host, "WITHOUT_PERSIST_FLAG")
    left.start()
    a.host.run("nft", "add table inet other")
    with left.process.suspend():
        a.host.run("nft", nft_command)
        assert not accepts_spoofed_packet(router, b.inner, lan)
    wait_until("the repair", lambda: "has been restored" in left.process.read_log())
    assert not accepts_spoofed_packet(router, b.inner, lan)
    guards = left.get_status()["guards"]
    assert (guards["filter"], guards["repairs"], guards["cleartext_in"]) == (True, 1, 2)

    a.host.run("nft", "--interactive", stdin="flush ruleset\n" * 200)
    wait_until("the repair", lambda: left.get_status()["guards"]["filter"])
    left.process.kill()
    wait_until("the owner's exit", lambda: a.host.run("nft", "list tables") == "table inet sprat\n")
    assert not accepts_spoofed_packet(router, b.inner, lan)
