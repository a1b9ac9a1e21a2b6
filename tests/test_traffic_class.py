"""DSCP (RFC 4301, section 5.1.2) and ECN (RFC 6040)."""

import pytest

from harness.esp_fixture import EspFixture
from harness.packets import decrement_ttl

NOT_ECT, ECT1, ECT0, CE = range(4)
DSCP_EF, DSCP_AF11 = 46 << 2, 10 << 2
# RFC 6040, figure 4: by inner field, the result for each outer field in the order above.
DECAPSULATION = {
    NOT_ECT: (NOT_ECT, NOT_ECT, NOT_ECT, None),
    ECT1: (ECT1, ECT1, ECT1, CE),
    ECT0: (ECT0, ECT1, ECT0, CE),
    CE: (CE, CE, CE, CE),
}


@pytest.fixture(
    params=[(o, i, e) for o in (4, 6) for i in (4, 6) for e in ("udp", "raw")],
    ids=lambda param: "outside{}-inside{}-{}".format(*param),
)
def esp_fixture(lab, request):
    return EspFixture(lab, *request.param)


def test_outer_header_copies_inner_traffic_class_within_batch(esp_fixture):
    traffic_classes = [
        dscp | ecn for dscp in (DSCP_EF, 0, DSCP_AF11) for ecn in range(4) for _ in range(2)
    ]
    packets = [
        esp_fixture.make_outbound_packet(traffic_class=traffic_class)
        for traffic_class in traffic_classes
    ]
    with esp_fixture.sprat.process.suspend():
        esp_fixture.send_from_lan(*packets)
    decrypted = [esp_fixture.peer.receive() for _ in packets]
    assert [packet.outer_traffic_class for packet in decrypted] == traffic_classes
    assert [packet.inner for packet in decrypted] == [decrement_ttl(packet) for packet in packets]


def test_inner_header_inherits_congestion_marks_and_keeps_dscp(esp_fixture):
    expected = []
    with esp_fixture.sprat.process.suspend():
        for inner, results in DECAPSULATION.items():
            for outer, result in enumerate(results):
                datagram = esp_fixture.peer.seal(
                    esp_fixture.make_inbound_packet(traffic_class=DSCP_AF11 | inner)
                )
                esp_fixture.peer.send(datagram, traffic_class=DSCP_EF | outer)
                if result is not None:
                    expected.append(
                        decrement_ttl(
                            esp_fixture.make_inbound_packet(traffic_class=DSCP_AF11 | result)
                        )
                    )
    assert [esp_fixture.receive_on_lan() for _ in expected] == expected
    assert esp_fixture.sprat.wait_for_drops(1) == {"congestion": 1}
