"""The clock, the reset, the stalls and the timeout that the benches share."""

import itertools
import logging
import os
import random
from collections.abc import Callable, Coroutine
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import Timer

PERIOD_NS = 10
TIMEOUT_CYCLES = 150_000


def test(body: Callable[[Any], Coroutine[Any, None, None]]) -> object:
    """Decorates a cocotb test, which fails after TIMEOUT_CYCLES."""
    return cocotb.test(timeout_time=TIMEOUT_CYCLES * PERIOD_NS, timeout_unit="ns")(body)


class Ports:
    """A view of the top level that exposes only its ports to the bus models.

    The models enumerate its signals, and Verilator then returns internal copies that drive nothing.
    """

    def __init__(self, dut: Any) -> None:
        self._dut = dut

    def __dir__(self) -> list[str]:
        return os.environ["PORTS"].split()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dut, name)


async def wait_cycles(count: int) -> None:
    """Unlike ClockCycles, does not wake Python in each cycle."""
    await Timer(count * PERIOD_NS, "ns")


async def start_clock_in_reset(dut: Any) -> None:
    # The bus models log every burst.
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
    dut.rst_ni.value = 0
    Clock(dut.clk_i, PERIOD_NS, "ns").start(start_high=False)
    await wait_cycles(8)


async def release_reset(dut: Any) -> None:
    await wait_cycles(2)
    dut.rst_ni.value = 1


def stall_at_random(model: Any) -> None:
    """Makes all five channels of a cocotbext-axi model pause, for short and long intervals."""
    write, read = model.write_if, model.read_if
    channels = write.aw_channel, write.w_channel, write.b_channel, read.ar_channel, read.r_channel
    for channel in channels:
        intervals = ([n % 2 == 1] * random.choice([1, 1, 1, 2, 3, 20]) for n in itertools.count())
        channel.set_pause_generator(itertools.chain.from_iterable(intervals))
