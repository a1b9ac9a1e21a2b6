"""A flood of IKE_SA_INIT. `benches/keying flood` sends a larger one."""

import pytest

from harness.flood import FLOOD_TYPES, run_flood
from harness.marks import saturates_cpu


@saturates_cpu
@pytest.mark.parametrize("flood_type", FLOOD_TYPES)
def test_flood_blocks_no_peer_and_keeps_memory_bounded(lab, flood_type):
    result = run_flood(lab, rate=4000, seconds=4, flood_type=flood_type)
    assert result.lost == 0
    assert result.rekeys >= 1
    # The requests were valid, so the hub answered them until it began to require cookies.
    assert result.handshakes > 0
    assert result.cookies > 100
    assert result.handshakes <= 1024 or flood_type == "returning-cookies"
    assert result.peak_mb - result.peak_mb_before < 6
    assert result.log_lines < 100
