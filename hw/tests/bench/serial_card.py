"""The ECP5 board, without its PLL, driven through the UART protocol of hw/boards/README.md."""

import struct
from typing import Any

import cocotb
from cocotb.queue import Queue
from cocotb.triggers import FallingEdge

from bench import layout, signals
from bench.driver import Driver
from bench.jobs import Key, Suite

CYCLES_PER_BIT = 4
MEMORY_BYTES = 32768

READ_REGISTER, WRITE_REGISTER, READ_MEMORY, WRITE_MEMORY = range(4)
DONE, REJECTED = 0, 3
REPLY = struct.Struct("<BI")


class Serial:
    def __init__(self, dut: Any) -> None:
        self._dut = dut
        self._received: Queue[int] = Queue()
        cocotb.start_soon(self._receive_bytes())

    async def read_register(self, offset: int) -> int:
        return (await self._exchange_checked([(READ_REGISTER, offset, 0)]))[0]

    async def write_register(self, offset: int, value: int) -> None:
        await self._exchange_checked([(WRITE_REGISTER, offset, value)])

    async def read_memory(self, offset: int, length: int) -> bytes:
        words = await self._exchange_checked(
            [(READ_MEMORY, offset + n, 0) for n in range(0, length, 4)]
        )
        return struct.pack(f"<{len(words)}I", *words)

    async def write_memory(self, offset: int, data: bytes) -> None:
        words = enumerate(struct.unpack(f"<{len(data) // 4}I", data))
        await self._exchange_checked([(WRITE_MEMORY, offset + 4 * n, word) for n, word in words])

    async def exchange(self, requests: list[tuple[int, int, int]]) -> list[tuple[int, int]]:
        """Sends requests back to back, and returns the status and the data of each reply."""
        for command, address, data in requests:
            await self.send(struct.pack("<II", command | address << 8, data))
        replies = bytes([await self._received.get() for _ in range(REPLY.size * len(requests))])
        return list(REPLY.iter_unpack(replies))

    async def send(self, data: bytes) -> None:
        for byte in data:
            await self.drive([0, *(byte >> bit & 1 for bit in range(8)), 1])

    async def drive(self, levels: list[int]) -> None:
        for level in levels:
            self._dut.uart_i.value = level
            await signals.wait_cycles(CYCLES_PER_BIT)

    async def _exchange_checked(self, requests: list[tuple[int, int, int]]) -> list[int]:
        replies = await self.exchange(requests)
        assert all(status == DONE for status, _ in replies)
        return [data for _, data in replies]

    async def _receive_bytes(self) -> None:
        line = self._dut.uart_o
        while True:
            await FallingEdge(line)
            await signals.wait_cycles(CYCLES_PER_BIT // 2)
            levels = 0
            for bit in range(9):
                await signals.wait_cycles(CYCLES_PER_BIT)
                levels |= int(line.value) << bit
            assert levels >> 8, "no stop bit"
            self._received.put_nowait(levels & 0xFF)


async def reset_dut(dut: Any) -> Serial:
    dut.uart_i.value = 1
    await signals.start_clock_in_reset(dut)
    await signals.release_reset(dut)
    await signals.wait_cycles(CYCLES_PER_BIT)
    return Serial(dut)


@signals.test
async def a_job_runs_and_raises_the_interrupt(dut: Any) -> None:
    driver = Driver(await reset_dut(dut), base=0, size=MEMORY_BYTES, ring_order=1)
    await driver.start()
    await driver.write("interrupt_enable", 1, ring=0)
    assert not dut.interrupt_o.value
    driver.next_buffer = MEMORY_BYTES - 256
    key = Key(Suite("des", 24, "cbc", "md5", 12), slot=5)
    await driver.run([key.install(), key.seal(24)])
    assert dut.interrupt_o.value


@signals.test
async def invalid_requests_are_rejected_and_break_drops_partial_request(dut: Any) -> None:
    serial = await reset_dut(dut)
    invalid_requests = [(4, 0, 0), (READ_REGISTER, 4096, 0), (READ_MEMORY, 2, 0)]
    invalid_requests += [(WRITE_MEMORY, MEMORY_BYTES, 0)]
    assert await serial.exchange(invalid_requests) == [(REJECTED, 0)] * len(invalid_requests)

    await serial.send(bytes([WRITE_MEMORY, 0, 0]))
    await serial.drive([0] * 25 + [1])
    assert (
        await serial.read_register(layout.get_register_offset("identity"))
        == layout.CONSTANTS["identity"]
    )
