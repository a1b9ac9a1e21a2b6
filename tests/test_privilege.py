"""The privileges of the daemon's two processes, as /proc shows them, and their joint exit."""

import os
import platform
import pwd
import re
import signal
import sys
from pathlib import Path

import pytest

from harness import sprat, without_syscalls
from harness.errors import UnavailableError
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp

NO_CAPABILITIES = "0" * 16
OWNER_UID, OTHER_UID = 61001, 61002
LANDLOCK_SYSCALLS = "444,445,446"
SECCOMP_SYSCALL = {"x86_64": "317", "aarch64": "277"}


def read_status_fields(task):
    lines = Path(task, "status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def get_monitor_pid(gateway):
    (pid,) = set(gateway.process.list_session_pids()) - {gateway.process.pid}
    return pid


def make_user_wrapper(uid, *capabilities):
    capability_list = ",".join(f"+{name}" for name in capabilities) or "-all"
    ids = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    return ["setpriv", *ids, f"--inh-caps={capability_list}", f"--ambient-caps={capability_list}"]


def start_connected_gateway(a, b, wrapper=(), arguments=(), **settings):
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)], **settings)
    gateway.wrapper, gateway.arguments = wrapper, arguments
    gateway.start().wait_until_up()
    assert can_transfer_tcp(a, b)
    return gateway


def assert_confined(gateway, uid):
    """Checks every thread, because the kernel keeps these attributes per thread."""
    tasks = list(Path(f"/proc/{gateway.process.pid}/task").iterdir())
    assert len(tasks) > 1
    for fields in map(read_status_fields, tasks):
        assert fields["Uid"].split() == [str(uid)] * 4
        assert {
            fields[f"Cap{capability_set}"] for capability_set in ("Inh", "Prm", "Eff", "Amb")
        } == {NO_CAPABILITIES}
        assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
        assert int(fields["Seccomp_filters"]) > int(
            read_status_fields("/proc/self")["Seccomp_filters"]
        )
    privilege = gateway.get_status()["privilege"]
    assert (privilege["uid"], privilege["capabilities"], privilege["seccomp"]) == (uid, [], True)
    for pid in gateway.process.list_session_pids():
        assert re.search(r"Max core file size +0 +0 ", Path(f"/proc/{pid}/limits").read_text())
        # Root owns the /proc files of a non-dumpable process, regardless of its UID.
        assert Path(f"/proc/{pid}/mem").stat().st_uid == 0
    assert not privilege["core_dumps"]


def get_default_uid():
    users = {user.pw_name: user.pw_uid for user in pwd.getpwall()}
    return users.get("sprat", users.get("nobody", 65534))


def test_only_monitor_keeps_root_and_it_has_no_network_socket(lab):
    a, b = lab.add_two_sites()
    gateway = start_connected_gateway(a, b, ["setpriv", "--groups=4"], workers=2)
    assert_confined(gateway, get_default_uid())
    fields = read_status_fields(f"/proc/{gateway.process.pid}")
    assert (fields["Groups"], fields["CapBnd"]) == ("", NO_CAPABILITIES)
    assert "0" not in fields["Gid"].split()

    monitor = Path(f"/proc/{get_monitor_pid(gateway)}")
    assert (read_status_fields(monitor)["Name"], read_status_fields(monitor)["NoNewPrivs"]) == (
        "sprat-monitor",
        "1",
    )
    assert "/dev/net/tun" not in [str(entry.readlink()) for entry in (monitor / "fd").iterdir()]
    assert set(re.findall(r"pid=(\d+)", a.host.run("ss", "-Hanpuw"))) == {str(gateway.process.pid)}

    privilege = gateway.get_status()["privilege"]
    if privilege["landlock"] is None:
        raise UnavailableError(privilege["warnings"][0])
    assert privilege["warnings"] == []
    assert "no capabilities, seccomp, Landlock" in gateway.get_status_text()


def test_user_option_sets_gateway_uid(lab):
    assert_confined(
        start_connected_gateway(*lab.add_two_sites(), arguments=["--user", str(OWNER_UID)]),
        OWNER_UID,
    )


@pytest.mark.parametrize(
    ("user", "wrapper", "expected_error"),
    [
        ("no-such-user", [], "there is no user"),
        ("root", [], "is root"),
        ("nobody", ["setpriv", "--bounding-set=-setuid"], "grant CAP_SETUID"),
    ],
)
def test_unusable_user_option_fails_startup(lab, user, wrapper, expected_error):
    a, b = lab.add_two_sites()
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    gateway.wrapper, gateway.arguments = wrapper, ["--user", user]
    assert expected_error in gateway.start_expecting_failure()
    assert gateway.process.list_session_pids() == []


def test_container_with_only_net_admin_runs_as_root_with_warning(lab):
    a, b = lab.add_two_sites()
    # As Docker and Podman set it.
    a.host.set_sysctl("ipv4/ip_unprivileged_port_start", 0)
    gateway = start_connected_gateway(a, b, ["setpriv", "--bounding-set=-all,+net_admin"])
    assert_confined(gateway, 0)
    assert re.search("stays uid 0.*CAP_SETUID", gateway.get_status()["privilege"]["warnings"][0])
    assert "stays uid 0" in gateway.get_status_text()
    assert "CAP_NET_RAW" in gateway.process.read_log()


@pytest.fixture
def user_gateway(lab, public_binary, monkeypatch):
    """A gateway that a user started with ambient capabilities, and whose tunnel is up."""
    monkeypatch.setenv("SPRAT", public_binary)
    a, b = lab.add_two_sites()
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    for path in (a.host.directory, gateway.config_path):
        os.chown(path, OWNER_UID, OWNER_UID)
    # Uses a private device node, because only root may have access to the host's.
    mknod_script = "mount -t tmpfs -o dev nodes /dev/net && mknod -m 666 /dev/net/tun c 10 200"
    private_tun_wrapper = ["unshare", "--mount", "sh", "-c", f'{mknod_script} && exec "$@"', "sh"]
    gateway.wrapper = [
        *private_tun_wrapper,
        *make_user_wrapper(OWNER_UID, "net_admin", "net_bind_service", "net_raw"),
    ]
    gateway.start().wait_until_up()
    assert can_ping(a, b)
    return gateway


def test_only_monitor_keeps_ambient_capabilities(user_gateway):
    assert_confined(user_gateway, OWNER_UID)
    assert read_status_fields(f"/proc/{get_monitor_pid(user_gateway)}")["CapEff"] != NO_CAPABILITIES
    assert user_gateway.process.stop() == 0


def test_control_socket_accepts_only_root_and_owner(user_gateway):
    def run_status_as(uid):
        command = [sprat.get_binary(), "status", "--socket", str(user_gateway.control_socket)]
        return user_gateway.host.run_unchecked(*make_user_wrapper(uid), *command)

    assert user_gateway.control_socket.stat().st_mode & 0o777 == 0o600
    assert "run this as root" in run_status_as(OTHER_UID).stderr
    user_gateway.control_socket.chmod(0o666)
    result = run_status_as(OTHER_UID)
    assert (result.returncode, result.stdout) == (1, "")
    assert "admits only root" in result.stderr
    assert (run_status_as(OWNER_UID).returncode, run_status_as(0).returncode) == (0, 0)


@pytest.mark.parametrize("layer", ["Landlock", "seccomp"])
def test_missing_sandbox_layer_is_tolerated_and_reported(lab, layer):
    syscalls = LANDLOCK_SYSCALLS if layer == "Landlock" else SECCOMP_SYSCALL[platform.machine()]
    gateway = start_connected_gateway(
        *lab.add_two_sites(), [sys.executable, "-I", without_syscalls.__file__, syscalls]
    )
    privilege = gateway.get_status()["privilege"]
    assert not privilege[layer.lower()]
    assert (privilege["uid"], privilege["seccomp"]) == (get_default_uid(), layer != "seccomp")
    assert f"no {layer}" in gateway.get_status_text()
    for text in (" ".join(privilege["warnings"]), gateway.process.read_log()):
        assert f"{layer} is not active" in text


def test_killing_gateway_stops_monitor_and_restart_is_immediate(lab):
    a, b = lab.add_two_sites()
    gateway = start_connected_gateway(a, b)
    killed = gateway.process
    killed.stop(signal.SIGKILL)
    gateway.start().wait_until_up()
    wait_until("the monitor to exit", lambda: not killed.list_session_pids())
    assert "the gateway's process has gone" in killed.read_log()
    assert can_ping(a, b)


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGKILL, 1), (signal.SIGTERM, 0)]
)
def test_terminating_monitor_stops_gateway(lab, signal_number, expected_status):
    gateway = start_connected_gateway(*lab.add_two_sites())
    os.kill(get_monitor_pid(gateway), signal_number)
    assert gateway.process.wait() == expected_status
    assert gateway.process.list_session_pids() == []
    assert (
        "sprat-monitor, has ended" if expected_status else "stopped"
    ) in gateway.process.read_log()


def test_signals_to_process_group_act_as_on_one_process(lab):
    a, b = lab.add_two_sites()
    gateway = start_connected_gateway(a, b)
    os.killpg(gateway.process.pid, signal.SIGHUP)
    assert can_ping(a, b)
    assert gateway.get_tunnel_status()["state"] == "up"
    os.killpg(gateway.process.pid, signal.SIGINT)
    assert gateway.process.wait() == 0
    assert not gateway.control_socket.exists()
    assert not re.search("WARN|ERROR", gateway.process.read_log().splitlines()[-1])
