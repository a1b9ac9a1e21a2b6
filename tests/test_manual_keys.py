"""The sequence numbers of manually keyed SAs persist across restarts."""

import json
import signal
import time

import pytest

from harness.packets import decrement_ttl
from harness.polling import wait_until

# Seconds without a packet after which no inbound sequence number is reserved ahead, plus a margin.
IDLE_SECONDS = 3


def exchange_packets(esp_fixture, count=20):
    """Returns the inbound datagrams, and the sequence numbers of the outbound packets."""
    packet = esp_fixture.make_inbound_packet()
    datagrams = [esp_fixture.peer.seal(packet) for _ in range(count)]
    esp_fixture.peer.send(*datagrams)
    assert [esp_fixture.receive_on_lan() for _ in datagrams] == [decrement_ttl(packet)] * count
    esp_fixture.send_from_lan(*[esp_fixture.make_outbound_packet()] * count)
    return datagrams, [esp_fixture.peer.receive().sequence for _ in range(count)]


@pytest.mark.parametrize(
    ("signal_number", "idle_seconds"),
    [(signal.SIGTERM, 0), (signal.SIGKILL, IDLE_SECONDS)],
    ids=["stop", "kill"],
)
def test_restart_resumes_traffic_and_rejects_replays(esp_fixture, signal_number, idle_seconds):
    old_datagrams, old_numbers = exchange_packets(esp_fixture)
    time.sleep(idle_seconds)
    esp_fixture.sprat.process.stop(signal_number)
    esp_fixture.sprat.start()

    esp_fixture.peer.send(*old_datagrams)
    assert set(esp_fixture.sprat.wait_for_drops(len(old_datagrams))) <= {"replayed", "too_old"}
    assert esp_fixture.delivers_only_new_traffic()
    _, new_numbers = exchange_packets(esp_fixture)
    assert min(new_numbers) > max(old_numbers)


def read_inbound_limit(esp_fixture):
    state = json.loads((esp_fixture.sprat.state_dir / "manual-keys.json").read_text())
    assert state["version"] == 1
    [entry] = state["inbound"].values()
    return entry["sequence"]


def deliver_sequences(esp_fixture, sequences):
    """Sends one packet for each sequence number, checks their order, and returns the datagrams."""
    packets = [esp_fixture.make_inbound_packet(b"%d" % sequence) for sequence in sequences]
    datagrams = list(map(esp_fixture.peer.seal, packets, sequences, strict=True))
    esp_fixture.peer.send(*datagrams)
    delivered = [esp_fixture.receive_on_lan() for _ in packets]
    assert delivered == list(map(decrement_ttl, packets))
    return datagrams


@pytest.mark.parametrize(("first", "count"), [(1, 1), (1, 300), (1 << 21, 20)])
def test_no_delivered_packet_is_accepted_again_after_a_crash(esp_fixture, first, count):
    datagrams = deliver_sequences(esp_fixture, range(first, first + count))
    esp_fixture.sprat.process.kill()
    limit, last = read_inbound_limit(esp_fixture), first + count - 1
    esp_fixture.sprat.start()

    esp_fixture.peer.send(*datagrams)
    # A replay that was accepted would arrive ahead of this packet.
    deliver_sequences(esp_fixture, [max(limit, last) + 1])
    assert esp_fixture.sprat.get_drops() == {"replayed": count}
    assert last <= limit <= last + 8 * count


def test_status_reports_the_packets_to_skip_after_a_crash(esp_fixture):
    deliver_sequences(esp_fixture, [1])
    esp_fixture.sprat.process.kill()
    esp_fixture.sprat.start()
    esp_fixture.peer.send(esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), 2))
    expected = "traffic resumes after 7 more packets"
    assert (
        expected
        in wait_until("the warning", lambda: esp_fixture.sprat.get_tunnel_status()["warnings"])[0]
    )
    wait_until("the log line", lambda: expected in esp_fixture.sprat.process.read_log())

    # A crash with no accepted packet reserves nothing more.
    esp_fixture.sprat.process.kill()
    esp_fixture.sprat.start()
    esp_fixture.peer.send(esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), 9))
    deliver_sequences(esp_fixture, [10])
    assert not esp_fixture.sprat.get_tunnel_status()["warnings"]


def test_forged_packet_does_not_move_reservation(esp_fixture):
    esp_fixture.peer.send(
        esp_fixture.peer.seal(esp_fixture.make_inbound_packet(), 1 << 30)[:-16] + bytes(16)
    )
    assert esp_fixture.sprat.wait_for_drops(1) == {"auth_failed": 1}
    deliver_sequences(esp_fixture, [1])
    assert read_inbound_limit(esp_fixture) == 9
    wait_until("the idle reservation to shrink", lambda: read_inbound_limit(esp_fixture) == 1)


def test_no_sequence_number_is_reused_after_repeated_kills(esp_fixture):
    numbers = []
    for _ in range(4):
        esp_fixture.send_from_lan(*[esp_fixture.make_outbound_packet()] * 20)
        numbers += [esp_fixture.peer.receive().sequence for _ in range(20)]
        esp_fixture.sprat.process.kill()
        esp_fixture.sprat.start()
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: json.dumps({**json.loads(text), "version": 999}),
    ],
    ids=["empty", "truncated", "unknown-version"],
)
def test_corrupt_state_file_is_rejected_and_kept(esp_fixture, corrupt):
    exchange_packets(esp_fixture)
    esp_fixture.sprat.process.stop()
    state = esp_fixture.sprat.state_dir / "manual-keys.json"
    corrupt_text = corrupt(state.read_text())
    state.write_text(corrupt_text)
    before = esp_fixture.gateway.host.get_network_state()

    assert str(state) in esp_fixture.sprat.start_expecting_failure()
    assert state.read_text() == corrupt_text
    assert esp_fixture.gateway.host.get_network_state() == before


def test_state_file_contains_no_key(esp_fixture):
    exchange_packets(esp_fixture)
    esp_fixture.sprat.process.stop()
    state = (esp_fixture.sprat.state_dir / "manual-keys.json").read_text()
    for sa in (esp_fixture.keys.inbound, esp_fixture.keys.outbound):
        assert sa.encryption_key.hex() not in state
        assert sa.integrity_key.hex() not in state


def test_nothing_unreserved_is_delivered_while_the_state_cannot_be_written(esp_fixture):
    blocking_directory = esp_fixture.sprat.state_dir / "manual-keys.new"
    blocking_directory.mkdir()
    esp_fixture.send_from_peer(*[esp_fixture.make_inbound_packet()] * 20)
    assert "cannot write" in wait_until(
        "the error", lambda: esp_fixture.sprat.get_tunnel_status()["last_error"]
    )
    assert esp_fixture.sprat.wait_for_drops(20) == {"unreserved": 20}
    blocking_directory.rmdir()
    assert esp_fixture.delivers_only_new_traffic()
    wait_until(
        "the error to clear", lambda: esp_fixture.sprat.get_tunnel_status()["last_error"] is None
    )
