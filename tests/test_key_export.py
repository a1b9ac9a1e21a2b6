"""tshark decrypts a capture with the keys that `sprat export-keys` writes."""

import stat
import struct

import pytest

from harness import sprat
from harness.capture import Capture
from harness.config_reload import reload_config
from harness.keys import PSK, make_manual_keys
from harness.traffic import open_udp_pair, wait_until_reachable

EXPORT_SETTINGS = {"allow_key_export": True}
LINKTYPE_RAW = 101
IKE_AUTH = 35


class TsharkCapture:
    """Both directions of the link between two sites."""

    def __init__(self, a, b):
        self._host = a.host
        self._captures = [Capture(site.host, "wan") for site in (a, b)]
        self._records = b""
        self.key_directory = a.host.directory / "keys"

    def export_keys(self, daemon):
        return daemon.run_control_command("export-keys", str(self.key_directory))

    def read_field(self, display_filter, field):
        for packet in (
            packet for capture in self._captures for packet in capture.get_captured_packets()
        ):
            self._records += struct.pack("<4I", 0, 0, len(packet), len(packet)) + packet
        path = self._host.directory / "wire.pcap"
        header = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 17, LINKTYPE_RAW)
        path.write_bytes(header + self._records)
        tshark = [
            "env",
            f"WIRESHARK_CONFIG_DIR={self.key_directory}",
            "tshark",
            "-n",
            "-r",
            str(path),
        ]
        return self._host.run(
            *tshark, "-Y", display_filter, "-Tfields", "-e", field, timeout=60
        ).split()

    def read_messages(self):
        payloads = self.read_field('esp && data.data contains "secret"', "data.data")
        return sorted(bytes.fromhex(payload).decode() for payload in payloads)


def exchange_messages(a, b, text):
    wait_until_reachable(a, b)
    socket_a, socket_b = open_udp_pair(a, b)
    messages = [f"secret {text} back", f"secret {text} there"]
    for sender, receiver, message in (
        (socket_b, socket_a, messages[0]),
        (socket_a, socket_b, messages[1]),
    ):
        sender.send(message.encode())
        receiver.recv(100)
    return messages


@pytest.mark.parametrize("outer_version", [4, 6])
def test_capture_decrypts_across_rekeys(lab, outer_version):
    a, b = lab.add_two_sites(outer_version)
    capture = TsharkCapture(a, b)
    left = sprat.start_with_default_peer(a, b, EXPORT_SETTINGS)
    sent = exchange_messages(a, b, "1")
    left.run_control_command("rekey", "site")
    left.run_control_command("rekey", "site", "--ike")
    sent += exchange_messages(a, b, "2")
    left.run_control_command("down", "site")
    assert capture.read_messages() == []

    assert "4 ESP SAs and 2 IKE SAs" in capture.export_keys(left)
    assert capture.read_messages() == sent
    identities = capture.read_field(
        f"isakmp.exchangetype == {IKE_AUTH}", f"isakmp.id.data.ipv{outer_version}_addr"
    )
    assert set(",".join(identities).split(",")) == {a.outer, b.outer}
    assert "exported the session keys" in left.process.read_log()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in capture.key_directory.iterdir()}
    assert (stat.S_IMODE(capture.key_directory.stat().st_mode), modes) == (0o700, {0o600})


def test_every_suite_that_wireshark_supports_decrypts(lab):
    a, b = lab.add_two_sites()
    capture = TsharkCapture(a, b)
    suites = [
        ("aes256gcm16", "aes256gcm16-prfsha256"),
        ("aes128-sha256", "aes128-sha256"),
        ("aes192ctr-sha384", "aes192ctr-sha384"),
        ("3des-md5", "3des-md5"),
        ("des-sha1", "aes256-sha1"),
        ("cast128-sha512", "aes192-sha512"),
        ("blowfish128-sha256_96", "aes128-sha256"),
        ("twofish256-sha256", "aes128-sha256"),
        ("chacha20poly1305", "chacha20poly1305-prfsha256"),
        ("idea-sha1", "aes128-sha256"),
    ]

    def make_tunnel_pair(esp, ike):
        settings = {"esp": [esp], "ike": [f"{ike}-x25519"], "local_id": f"{esp}.example"}
        peer_settings = {**settings, "local_id": None, "remote_id": settings["local_id"]}
        return sprat.make_tunnel(a, b, **settings), sprat.make_responder_tunnel(
            b, a, **peer_settings
        )

    keys = make_manual_keys()
    right = sprat.start_daemon(
        b, sprat.make_manual_tunnel(b, a, keys.swap_directions(), encapsulation="raw")
    )
    left = sprat.start_daemon(
        a, sprat.make_manual_tunnel(a, b, keys, encapsulation="raw"), **EXPORT_SETTINGS
    )
    sent = exchange_messages(a, b, "manual")
    for esp, ike in suites:
        local_tunnel, peer_tunnel = make_tunnel_pair(esp, ike)
        reload_config(right, [peer_tunnel])
        reload_config(left, [local_tunnel], **EXPORT_SETTINGS)
        sent += exchange_messages(a, b, esp)

    output = capture.export_keys(left)
    assert "cannot decrypt idea-sha1 in ESP" in output
    assert "cannot decrypt chacha20poly1305 in IKE" in output

    def exclude_matching(texts, *excluded_words):
        return sorted(text for text in texts if not any(word in text for word in excluded_words))

    # Whether Wireshark decrypts ChaCha20 depends on its version.
    assert exclude_matching(capture.read_messages(), "chacha") == exclude_matching(
        sent, "chacha", "idea"
    )
    initiator_ids = capture.read_field(f"isakmp.exchangetype == {IKE_AUTH}", "isakmp.id.data.fqdn")
    assert sorted(set(initiator_ids)) == exclude_matching(
        (f"{esp}.example" for esp, _ in suites), "chacha"
    )


def test_failed_handshake_decrypts(lab):
    a, b = lab.add_two_sites()
    capture = TsharkCapture(a, b)
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, psk=PSK[::-1]))
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b), **EXPORT_SETTINGS)
    left.wait_for_error()
    capture.export_keys(left)
    assert capture.read_field("isakmp.notify.msgtype == 24", "frame.number")


def test_export_is_disabled_by_default_and_retains_no_keys_while_disabled(lab):
    a, b = lab.add_two_sites()
    capture = TsharkCapture(a, b)
    left, _ = sprat.start_pair(a, b)
    socket = ["--socket", str(left.control_socket)]
    result = a.host.run_unchecked(
        sprat.get_binary(), "export-keys", str(capture.key_directory), *socket
    )
    assert (result.returncode, capture.key_directory.exists()) == (1, False)
    assert "allow_key_export" in result.stderr

    def reconnect():
        left.run_control_command("down", "site")
        left.run_control_command("up", "site")

    reconnect()
    reload_config(left, [sprat.make_tunnel(a, b)], **EXPORT_SETTINGS)
    assert "of 2 ESP SAs" in capture.export_keys(left)
    reconnect()
    assert "of 4 ESP SAs" in capture.export_keys(left)
    reload_config(left, [sprat.make_tunnel(a, b)])
    reload_config(left, [sprat.make_tunnel(a, b)], **EXPORT_SETTINGS)
    assert "of 2 ESP SAs and 1 IKE SAs" in capture.export_keys(left)
    assert len((capture.key_directory / "esp_sa").read_text().splitlines()) == 4
