"""Image libraries, and automatic switching of the board's image."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness import sprat
from harness.board import Board, compile_image
from harness.config_reload import reload_config
from harness.flows import NumberedFlows
from harness.images import FakeFpgaManager, make_image_library
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.sprat import ROOT, Sprat
from harness.traffic import can_ping

pytestmark = uses_simulator

IMAGE_SWITCH_TIMEOUT = 90


def get_images(gateway):
    return {image["name"]: image for image in gateway.get_status()["fpga"]["library"]["images"]}


def wait_for_image(gateway, name):
    wait_until(f"image {name}", lambda: get_images(gateway)[name]["in_use"], IMAGE_SWITCH_TIMEOUT)


def wait_for_fpga_packets(gateway):
    before = gateway.get_backend_packet_count("fpga")
    wait_until(
        "packets on the board", lambda: gateway.get_backend_packet_count("fpga") > before + 5, 30
    )


def run_fpga_command(host, *arguments):
    return host.run_unchecked(sprat.get_binary(), "fpga", *map(str, arguments))


def add_image(host, name, cores, text="sprat image compact"):
    """Adds an image to the library of `host`, and returns the library's path."""
    library = host.directory / "images"
    result = run_fpga_command(
        host, "add", library, host.write_file(f"{name}.bit", text), "--cores", cores
    )
    assert result.returncode == 0, result.stderr
    return library


def get_fpga_findings(gateway):
    argv = [sprat.get_binary(), "doctor", "--json", "--config", str(gateway.config_path)]
    findings = json.loads(gateway.host.run_unchecked(*argv).stdout)
    return [
        (finding["level"], finding["text"])
        for finding in findings
        if finding["check"] in ("fpga", "images")
    ]


@pytest.mark.parametrize("load_method", ["command and directory", "manager and pack"])
def test_board_switches_image_without_loss_when_traffic_changes_cipher(lab, load_method):
    _, (hub, des_site, twofish_site) = lab.add_routed_sites(3)
    board = Board(hub.host).start("--blank")
    library = make_image_library(hub.host, "compact")
    compile_image("alternative")
    add_image(
        hub.host, "alternative", "cast5,serpent,twofish,sha1,sha256", "sprat image alternative"
    )
    load_settings = {"library": str(library), "load_command": board.build_load_command("{file}")}
    if load_method == "manager and pack":
        manager = FakeFpgaManager(hub.host, board)
        assert (
            run_fpga_command(hub.host, "pack", library, hub.host.directory / "pack").returncode == 0
        )
        load_settings = {"library": str(hub.host.directory / "pack"), **manager.make_settings()}

    peers = {"3des-sha1": des_site, "twofish128-sha1": twofish_site}
    for suite, peer in peers.items():
        sprat.start_daemon(peer, sprat.make_responder_tunnel(peer, hub, esp=[suite]))
    tunnels = [
        sprat.make_tunnel(hub, peer, name=suite, esp=[suite]) for suite, peer in peers.items()
    ]
    settings = board.make_settings(small_packet_bytes=128, switch_after="1s", **load_settings)
    gateway = sprat.start_daemon(hub, *tunnels, **settings)
    for suite in peers:
        gateway.wait_until_up(suite)

    # Light 3DES traffic runs throughout, so that the board has jobs when it is detached.
    with NumberedFlows(hub, des_site, size=(200, 20), interval=0.05) as background_flows:
        with NumberedFlows(hub, des_site, size=600, interval=0.05) as des_flows:
            wait_for_fpga_packets(gateway)
            assert board.send_command("status")["image"] == "compact"
        with NumberedFlows(hub, twofish_site, size=(900, 20), interval=0.03) as twofish_flows:
            wait_for_image(gateway, "alternative")
            wait_for_fpga_packets(gateway)
    for flows in (background_flows, des_flows, twofish_flows):
        assert flows.find_lost_packets(timeout=60) == []
        assert flows.is_in_order()

    status, board_status = gateway.get_status()["fpga"], board.send_command("status")
    assert (board_status["image"], board_status["blank_visits"]) == ("alternative", 0)
    assert [(image["loads"], image["failures"]) for image in get_images(gateway).values()] == [
        (1, 0)
    ] * 2
    assert (status["health"], status["failovers"], status["failed_spot_checks"]) == (
        "healthy",
        0,
        0,
    )
    assert gateway.get_drops() == {}
    if load_method == "manager and pack":
        assert status["spills"]["no_device"] > 0
        assert list(manager.firmware_dir.iterdir()) == []


def test_invalid_images_are_skipped_and_reported_until_library_is_fixed(lab):
    a, b = lab.add_two_sites()
    board = Board(a.host).start("--blank")
    add_image(a.host, "altered", "des md5")
    add_image(a.host, "garbage", "des md5", "no bitstream")
    add_image(a.host, "boastful", "des md5 twofish")
    library = add_image(a.host, "honest", "des md5")
    (library / "altered.bit").write_text("sprat image compact ")
    load_settings = {"library": str(library), **FakeFpgaManager(a.host, board).make_settings()}
    settings = {**board.make_settings(**load_settings), "metrics": {}}
    gateway = sprat.start_with_default_peer(a, b, settings, esp=["3des-md5"])

    expected_errors = {"altered": "sha256", "garbage": "write error", "boastful": "lacks twofish"}
    for name, expected_error in expected_errors.items():
        assert expected_error in get_images(gateway)[name]["error"]
        assert re.search(f"image +{name}: .*{expected_error}", gateway.get_status_text())
        assert re.search(f"WARN.*image {name}: .*{expected_error}", gateway.process.read_log())
    assert can_ping(a, b, "-s1000")
    assert gateway.get_backend_packet_count("fpga") == 2
    assert board.send_command("status")["blank_visits"] == 0
    check_output = a.host.run(sprat.get_binary(), "check", "--config", str(gateway.config_path))
    assert "# warning: image altered:" in check_output
    assert [level for level, _ in get_fpga_findings(gateway)] == ["ok", "problem"]

    with (
        a.host.enter_namespace(),
        closing(HTTPConnection("127.0.0.1", 7296, timeout=5)) as connection,
    ):
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    assert 'sprat_fpga_image_in_use{image="honest"} 1\n' in page
    assert 'sprat_fpga_image_failures_total{image="garbage"} 1\n' in page
    documented = re.findall(
        r"`(sprat_fpga_\w+)", (ROOT / "docs/reference/monitoring.md").read_text()
    )
    assert set(re.findall(r"TYPE (sprat_fpga_\w+)", page)) == set(documented)

    assert run_fpga_command(a.host, "add", library, library / "altered.bit").returncode == 0
    assert "backend is now fpga" in gateway.run_control_command("reload")
    assert get_images(gateway)["altered"]["in_use"]


def test_auto_forwards_traffic_and_serves_commands_during_load(lab):
    a, b = lab.add_two_sites()
    board, gate = Board(a.host).start("--blank"), a.host.directory / "gate"
    wait_wrapper = [
        "sh",
        "-c",
        'until test -e "$0"; do touch "$0.shut"; sleep 0.05; done; exec "$@"',
        str(gate),
    ]
    load_settings = {
        "library": str(make_image_library(a.host, "compact")),
        "load_command": wait_wrapper + board.build_load_command("/dev/stdin"),
        "load_timeout": "2m",
    }
    gateway = sprat.start_with_default_peer(a, b, board.make_settings("auto", **load_settings))
    wait_until("the load to begin", gate.with_suffix(".shut").exists)
    assert can_ping(a, b, "-s1000")
    assert gateway.get_status()["fpga"]["health"] == "loading"
    assert "no tunnel changed" in gateway.run_control_command("reload")
    info_arguments = ["info", "--device", board.device]
    assert "being loaded" in run_fpga_command(a.host, *info_arguments).stderr
    assert [level for level, _ in get_fpga_findings(gateway)] == ["note", "ok"]

    gate.touch()
    wait_for_image(gateway, "compact")
    assert board.send_command("status")["blank_visits"] == 0
    assert "running" in run_fpga_command(a.host, *info_arguments).stdout
    load_arguments = ["load", "compact", "--config", gateway.config_path]
    assert "in use by another process" in run_fpga_command(a.host, *load_arguments).stderr
    reload_config(
        gateway,
        [sprat.make_tunnel(a, b)],
        **board.make_settings("auto", **load_settings, switch_after="1m"),
    )
    wait_for_image(gateway, "compact")
    assert gateway.process.stop() == 0
    board.send_command("blank")
    assert (
        run_fpga_command(a.host, *load_arguments).stdout == f"loaded compact into {board.device}\n"
    )


def test_image_is_reloaded_after_board_loses_it(lab):
    a, b = lab.add_two_sites()
    board = Board(a.host).start()
    load_settings = {"library": str(make_image_library(a.host, "compact"))}
    settings = board.make_settings(**load_settings, load_command=board.build_load_command("{file}"))
    gateway = sprat.start_with_default_peer(a, b, settings)
    with NumberedFlows(a, b, size=300, interval=0.05) as flows:
        wait_for_fpga_packets(gateway)
        board.send_command("blank")
        wait_until("a second load", lambda: get_images(gateway)["compact"]["loads"] == 2, 30)
        wait_for_fpga_packets(gateway)
    assert flows.find_lost_packets() == []
    assert board.send_command("status")["blank_visits"] == 0


def test_manager_without_firmware_file_fails_startup_and_doctor_reports_it(lab):
    a, b = lab.add_two_sites()
    board = Board(a.host).start("--blank")
    load_settings = {
        "library": str(make_image_library(a.host, "compact")),
        "manager": str(a.host.directory),
    }
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)], **board.make_settings(**load_settings))
    assert "mainline Linux lacks" in gateway.start_expecting_failure()
    [(device_level, _), (images_level, text)] = get_fpga_findings(gateway)
    assert (device_level, images_level) == ("note", "problem")
    assert "mainline Linux lacks" in text
    assert board.send_command("status")["blank_visits"] == 0


def test_pack_list_and_unpack_round_trip_and_overwrite_nothing(lab):
    host = lab.add_host("workshop")
    add_image(host, "one", "DES, sha1", "frame " * 5000)
    library = add_image(host, "two", "aes gcm", "frame " * 5001)
    pack, unpacked = host.directory / "images.pack", host.directory / "back"
    assert run_fpga_command(host, "pack", library, pack).returncode == 0
    assert pack.stat().st_size < 1000
    listing = "one      30000 bytes  des sha1\ntwo      30006 bytes  aes gcm\n"
    assert (
        run_fpga_command(host, "list", pack).stdout
        == run_fpga_command(host, "list", library).stdout
        == listing
    )
    assert run_fpga_command(host, "unpack", pack, unpacked).returncode == 0
    host.run("diff", "-r", str(library), str(unpacked))

    pack.write_bytes(pack.read_bytes()[:-9])
    for arguments, expected_error in [
        (["list", pack], "1 of 2 images"),
        (["unpack", pack, host.directory / "half"], "cut short"),
        (["unpack", library, unpacked], "not an empty directory"),
        (["pack", library, library / "one.bit"], "is no pack"),
        (["list", library / "manifest.toml"], "is no library"),
        (["add", library, host.write_file("three.bit", "3")], "--cores"),
        (["add", library, library / "one.bit", "--name", "two"], "this name or file too"),
    ]:
        result = run_fpga_command(host, *arguments)
        assert (result.returncode, expected_error in result.stderr) == (1, True), result.stderr
    assert not (host.directory / "half").exists()
    host.run("diff", "-r", str(library), str(unpacked))
