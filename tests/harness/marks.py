"""pytest marks. In a parallel run, the tests of one xdist group run sequentially."""

import pytest

# A simulated board or QEMU needs enough CPU time to respond before the daemon's watchdog expires.
uses_simulator = pytest.mark.xdist_group("simulates")
# The test's traffic uses every available core.
saturates_cpu = pytest.mark.xdist_group("saturates")

parametrize_initiator = pytest.mark.parametrize("initiator", ["sprat", "strongswan"])
