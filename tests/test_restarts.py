"""Traffic recovers after SIGKILL. `benches/keying restart` measures the outage."""

import pytest

from harness.restarts import RESTART_CASES, RestartScenario


@pytest.mark.parametrize("case", RESTART_CASES)
def test_traffic_recovers_after_each_of_two_kills(lab, case):
    scenario = RestartScenario(lab, case)
    for _ in range(2):
        assert scenario.measure_outage() > 0
