"""Invalid datagrams are dropped and counted by reason, and the tunnel keeps working."""

import random
import socket
from dataclasses import replace

import pytest

from harness import sprat
from harness.capture import Capture
from harness.esp_fixture import EspFixture
from harness.keys import make_manual_keys
from harness.packets import decrement_ttl, make_ip_header
from harness.traffic import can_ping, can_transfer_tcp, open_udp_socket

NON_ESP_MARKER = bytes(4)

# Packets with a valid ICV: a function that builds each, and the expected drop reason.
AUTHENTIC_INVALID_PACKETS = {
    "padding-bytes": (
        lambda esp_fixture: esp_fixture.peer.seal(
            esp_fixture.make_inbound_packet(), padding=bytes(11)
        ),
        "bad_padding",
    ),
    "padding-too-long": (
        lambda esp_fixture: esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), padlen=255),
        "bad_padding",
    ),
    "dummy": (
        lambda esp_fixture: esp_fixture.peer.seal(
            esp_fixture.make_inbound_packet(), nh=socket.IPPROTO_NONE
        ),
        "dummy",
    ),
    "transport-mode": (
        lambda esp_fixture: esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), nh=17),
        "bad_inner",
    ),
    "wrong-version": (
        lambda esp_fixture: esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), nh=41),
        "bad_inner",
    ),
    "short-header": (
        lambda esp_fixture: esp_fixture.peer.seal(esp_fixture.make_inbound_packet()[:19]),
        "bad_inner",
    ),
    "short-payload": (
        lambda esp_fixture: esp_fixture.peer.seal(esp_fixture.make_inbound_packet()[:-1]),
        "bad_inner",
    ),
    "not-ip": (lambda esp_fixture: esp_fixture.peer.seal(bytes(60)), "bad_inner"),
}

parametrize_transport = pytest.mark.parametrize(
    ("outer_version", "encapsulation"), [(4, "udp"), (4, "raw"), (6, "udp"), (6, "raw")]
)


def flip_bit(datagram, index):
    return datagram[:index] + bytes([datagram[index] ^ 0x80]) + datagram[index + 1 :]


def send_and_count_drops(gateway, send, datagrams):
    """Returns the drop counters. Sends 50 datagrams at a time, so that no queue overflows."""
    expected_count = sum(gateway.get_drops().values())
    for start in range(0, len(datagrams), 50):
        for datagram in datagrams[start : start + 50]:
            send(datagram)
            expected_count += 1
        drops = gateway.wait_for_drops(expected_count)
    assert sum(drops.values()) == expected_count
    return drops


def make_foreign_port_sender(site, gateway, port):
    """Returns a function that sends to `gateway` from a port that is not the tunnel's."""
    sender = open_udp_socket(replace(site, inner=site.outer))
    return lambda datagram: sender.sendto(datagram, (gateway.outer, port))


@parametrize_transport
def test_every_truncation_is_dropped(lab, outer_version, encapsulation):
    esp_fixture = EspFixture(lab, outer_version, encapsulation=encapsulation)
    datagram = esp_fixture.peer.seal(esp_fixture.make_inbound_packet())
    truncated = [datagram[:length] for length in range(8, len(datagram))]
    # Only the two truncations that leave whole cipher blocks reach the ICV check.
    expected = {"truncated": len(truncated) - 2, "auth_failed": 2}
    assert send_and_count_drops(esp_fixture.sprat, esp_fixture.peer.send, truncated) == expected
    assert esp_fixture.delivers_only_new_traffic()


def test_datagrams_shorter_than_header_are_dropped(esp_fixture):
    datagrams = [b"\x01" * length for length in range(8)]
    assert send_and_count_drops(esp_fixture.sprat, esp_fixture.peer.send, datagrams) == {
        "truncated": 8
    }
    assert esp_fixture.delivers_only_new_traffic()


@parametrize_transport
def test_flipped_bit_in_any_byte_is_dropped(lab, outer_version, encapsulation):
    esp_fixture = EspFixture(lab, outer_version, encapsulation=encapsulation)
    packet = esp_fixture.make_inbound_packet()
    datagram = esp_fixture.peer.seal(packet)
    forgeries = [flip_bit(datagram, index) for index in range(len(datagram))]
    expected = {"unknown_spi": 4, "auth_failed": len(datagram) - 4}
    assert send_and_count_drops(esp_fixture.sprat, esp_fixture.peer.send, forgeries) == expected
    # The forgeries, some with huge sequence numbers, have not moved the window.
    esp_fixture.peer.send(datagram)
    assert esp_fixture.receive_on_lan() == decrement_ttl(packet)
    assert esp_fixture.delivers_only_new_traffic()


@pytest.mark.parametrize(
    ("make_datagram", "reason"), AUTHENTIC_INVALID_PACKETS.values(), ids=AUTHENTIC_INVALID_PACKETS
)
def test_authentic_packet_with_invalid_contents_is_dropped(esp_fixture, make_datagram, reason):
    assert send_and_count_drops(
        esp_fixture.sprat, esp_fixture.peer.send, [make_datagram(esp_fixture)]
    ) == {reason: 1}
    assert esp_fixture.delivers_only_new_traffic()


def test_nat_keepalive_is_not_counted_as_drop(esp_fixture):
    esp_fixture.peer.send(b"\xff")
    assert esp_fixture.delivers_only_new_traffic()
    assert esp_fixture.sprat.get_drops() == {}


def test_duplicate_within_one_batch_is_dropped(esp_fixture):
    packet = esp_fixture.make_inbound_packet()
    esp_fixture.peer.send_gso_batch([esp_fixture.peer.seal(packet)] * 10)
    assert esp_fixture.sprat.wait_for_drops(9) == {"replayed": 9}
    assert esp_fixture.receive_on_lan() == decrement_ttl(packet)
    assert esp_fixture.delivers_only_new_traffic()


def test_reordering_by_1000_packets_drops_only_duplicates(esp_fixture):
    packet = esp_fixture.make_inbound_packet()
    expected = decrement_ttl(packet)
    datagrams = [esp_fixture.peer.seal(packet) for _ in range(1100)]
    for datagram in datagrams[1000:] + datagrams[:1000]:
        esp_fixture.peer.send(datagram)
        assert esp_fixture.receive_on_lan() == expected
    assert esp_fixture.sprat.get_drops() == {}
    assert send_and_count_drops(esp_fixture.sprat, esp_fixture.peer.send, datagrams[::11]) == {
        "replayed": 100
    }
    assert esp_fixture.delivers_only_new_traffic()


def test_replay_window_accepts_4096_packets_and_drops_older(esp_fixture):
    packet = esp_fixture.make_inbound_packet()
    for sequence in (1_000_000, 1_000_000 - 4095):
        esp_fixture.peer.send(esp_fixture.peer.seal(packet, sequence))
        assert esp_fixture.receive_on_lan() == decrement_ttl(packet)
    assert send_and_count_drops(
        esp_fixture.sprat, esp_fixture.peer.send, [esp_fixture.peer.seal(packet, 5)]
    ) == {"too_old": 1}


@pytest.mark.parametrize(
    ("source", "destination"),
    [("10.9.0.1", "10.1.0.3"), ("10.2.0.1", "10.9.0.1"), ("10.2.0.200", "10.1.0.3")],
    ids=["foreign-source", "foreign-destination", "another-tunnels-source"],
)
def test_inner_addresses_outside_selectors_are_dropped(esp_fixture, source, destination):
    other_site = replace(esp_fixture.remote, outer="192.0.2.3", subnet="10.2.0.128/25")
    narrow_tunnel = sprat.make_manual_tunnel(
        esp_fixture.gateway, other_site, make_manual_keys(first_spi=0x2001), name="narrow"
    )
    esp_fixture.sprat.process.stop()
    gateway = sprat.start_daemon(esp_fixture.gateway, esp_fixture.tunnel, narrow_tunnel)
    datagram = esp_fixture.peer.seal(bytes(make_ip_header(source, destination) / b"spoofed"))
    assert send_and_count_drops(gateway, esp_fixture.peer.send, [datagram]) == {
        "selector_mismatch": 1
    }
    assert gateway.get_tunnel_status()["last_rejected"] == {
        "source": source,
        "destination": destination,
    }
    assert esp_fixture.delivers_only_new_traffic()


@pytest.mark.parametrize("backend", ["software", "simd"])
@pytest.mark.parametrize("suite", ["aes128gcm16-esn", "aes256gcm16-noesn", "chacha20poly1305"])
def test_replays_and_forgeries_on_negotiated_sa_are_dropped(lab, suite, backend):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, {"crypto": {"backend": backend}}, esp=[suite])
    capture = Capture(a.host, "wan")
    assert can_ping(a, b)
    datagram = capture.get_captured_packets()[-1][28:]
    send = make_foreign_port_sender(b, a, 4500)
    assert send_and_count_drops(left, send, [datagram]) == {"replayed": 1}

    renumbered = datagram[:4] + (1000).to_bytes(4) + datagram[8:]
    forgeries = [renumbered, flip_bit(renumbered, 30), flip_bit(renumbered, len(datagram) - 1)]
    assert send_and_count_drops(left, send, forgeries) == {"replayed": 1, "auth_failed": 3}
    assert left.wait_for_child_sa()["peer"] == f"{b.outer}:4500"
    assert can_transfer_tcp(a, b)


@pytest.mark.parametrize(
    ("port", "prefix", "expected_reasons"),
    [
        (4500, b"", {"truncated", "unknown_spi"}),
        (4500, NON_ESP_MARKER, {"ike_malformed"}),
        (500, b"", {"ike_malformed"}),
    ],
    ids=["esp", "ike-4500", "ike-500"],
)
def test_random_datagrams_are_dropped(lab, port, prefix, expected_reasons):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    spi = left.wait_for_child_sa()["inbound_spi"]
    rng = random.Random(port + len(prefix))
    datagrams = [
        prefix + rng.randbytes(rng.choice((3, 7, 28, 29, 300, 1400, 9000))) for _ in range(500)
    ]
    assert (
        set(send_and_count_drops(left, make_foreign_port_sender(b, a, port), datagrams))
        == expected_reasons
    )
    assert left.wait_for_child_sa()["inbound_spi"] == spi
    assert can_transfer_tcp(a, b)


def test_corrupted_ike_requests_are_dropped(lab):
    a, b = lab.add_two_sites()
    capture = Capture(b.host, "wan")
    _, right = sprat.start_pair(a, b)
    spi = right.wait_for_child_sa()["inbound_spi"]
    request = capture.get_captured_packets()[-1][28:].removeprefix(NON_ESP_MARKER)
    send = make_foreign_port_sender(a, b, 500)

    truncated = [request[:length] for length in range(1, len(request))]
    assert send_and_count_drops(right, send, truncated) == {"ike_malformed": len(truncated)}

    assert send_and_count_drops(right, send, [flip_bit(request, 15)])["ike_unknown_sa"] == 1

    message_id = (int.from_bytes(request[20:24]) + 1).to_bytes(4)
    next_request = request[:20] + message_id + request[24:]
    assert send_and_count_drops(right, send, [next_request])["ike_auth_failed"] == 1

    assert right.wait_for_child_sa()["inbound_spi"] == spi
    assert right.wait_for_child_sa()["peer"] == f"{a.outer}:4500"
    assert can_transfer_tcp(a, b)
