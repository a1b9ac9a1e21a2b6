"""A state_dir that is full, unwritable or corrupt."""

import errno
import re
from pathlib import Path

import pytest

from harness import sprat
from harness.keys import make_manual_keys
from harness.polling import wait_until
from harness.sprat import Sprat
from harness.traffic import can_ping, ping


def configure_manual_gateway(a, b):
    return Sprat.configure(a, [sprat.make_manual_tunnel(a, b, make_manual_keys())])


def mount_private_state_dir(gateway, options, setup_script="true"):
    """Gives state_dir a tmpfs that only the daemon sees."""
    directory = gateway.state_dir
    directory.mkdir()
    script = f'mount -t tmpfs -o {options} disk {directory} && ({setup_script}); exec "$@"'
    gateway.wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    return gateway


def fill_disk(path):
    with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
        path.write_bytes(bytes(1 << 20))


def test_full_disk_fails_startup_with_manual_keys(lab):
    gateway = configure_manual_gateway(*lab.add_two_sites())
    mount_private_state_dir(
        gateway, "size=64k", f"head -c 64k /dev/zero > {gateway.state_dir}/filler"
    )
    expected = f"cannot write {gateway.state_dir}/manual-keys.json: No space left .*free some space"
    assert re.search(expected, gateway.start_expecting_failure())


def test_full_disk_is_reported_until_space_is_freed(lab):
    a, b = lab.add_two_sites()
    left = mount_private_state_dir(configure_manual_gateway(a, b), "size=64k").start()
    sprat.start_daemon(b, sprat.make_manual_tunnel(b, a, make_manual_keys().swap_directions()))
    state_directory = Path(f"/proc/{left.process.pid}/root{left.state_dir}")
    fill_disk(state_directory / "filler")
    # The reply's sequence number cannot be reserved.
    assert not ping(a, b, "-c1", "-W0.5")
    assert re.search("No space left .*free some space", left.wait_for_error())
    assert "No space left" in left.process.read_log()
    expected = {"filler", "guards.json", "lock", "manual-keys.json"}
    wait_until(
        "no temporary file", lambda: {path.name for path in state_directory.iterdir()} == expected
    )

    (state_directory / "filler").unlink()
    wait_until(
        "the error to clear", lambda: can_ping(a, b) and not left.get_tunnel_status()["last_error"]
    )


def test_full_disk_causes_only_warning_on_hub(lab):
    a, b = lab.add_two_sites()
    hub = Sprat.configure(a, [sprat.make_responder_tunnel(a, b)])
    mount_private_state_dir(
        hub, "size=64k", f"head -c 64k /dev/zero > {hub.state_dir}/filler"
    ).start()
    sprat.start_daemon(b, sprat.make_tunnel(b, a)).wait_until_up()
    wait_until(
        "a warning", lambda: re.search("WARN.*peers.json: No space left", hub.process.read_log())
    )
    assert can_ping(a, b)


def test_log_on_full_disk_does_not_stop_daemon(lab):
    a, b = lab.add_two_sites()
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    left = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    left.wrapper = ["sh", "-c", 'exec "$@" 2>/dev/full', "sh"]
    left.start().wait_until_up()
    assert can_ping(a, b)
    assert left.process.stop() == 0


def test_read_only_state_dir_is_rejected(lab):
    a, b = lab.add_two_sites()
    gateway = mount_private_state_dir(Sprat.configure(a, [sprat.make_tunnel(a, b)]), "ro")
    assert re.search(
        f"state_dir {gateway.state_dir}: Read-only .*mount it", gateway.start_expecting_failure()
    )


def test_unwritable_state_dir_is_rejected(lab):
    a, b = lab.add_two_sites()
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    gateway.state_dir.mkdir(0o500)
    (gateway.state_dir / "lock").touch()
    gateway.wrapper = ["setpriv", "--bounding-set=-dac_override"]
    expected = f"state_dir {gateway.state_dir}: Permission denied.*that you can write"
    assert re.search(expected, gateway.start_expecting_failure())


def test_regular_file_as_state_dir_is_rejected(lab):
    gateway = configure_manual_gateway(*lab.add_two_sites())
    gateway.state_dir.touch()
    assert re.search(
        f"state_dir {gateway.state_dir}: .*a file is in the way", gateway.start_expecting_failure()
    )


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "outb', bytes(range(256))], ids=len)
def test_corrupt_sequence_file_fails_startup_and_is_kept(lab, content):
    a, b = lab.add_two_sites()
    gateway, before = configure_manual_gateway(a, b), a.host.get_network_state()
    gateway.state_dir.mkdir()
    (file := gateway.state_dir / "manual-keys.json").write_bytes(content)
    assert f"{file} is damaged; give both ends new manual keys" in gateway.start_expecting_failure()
    assert file.read_bytes() == content
    assert a.host.get_network_state() == before


def test_corrupt_peer_address_cache_is_replaced(lab):
    a, b = lab.add_two_sites()
    hub = Sprat.configure(a, [sprat.make_responder_tunnel(a, b)])
    hub.state_dir.mkdir()
    (file := hub.state_dir / "peers.json").write_text("{")
    assert f"{file} is damaged" in hub.start().process.read_log()
    sprat.start_daemon(b, sprat.make_tunnel(b, a))
    wait_until("a new file", lambda: b.outer in file.read_text())
