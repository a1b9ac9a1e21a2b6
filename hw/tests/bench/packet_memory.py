"""The ECP5 board's packet memory against cocotbext-axi's master."""

import random
from typing import Any

import cocotb
from cocotb.triggers import FallingEdge
from cocotbext.axi import AxiBurstType, AxiBus, AxiMaster, AxiResp

from bench import signals

SIZE = 4096


async def reset_and_fill(dut: Any) -> tuple[Any, bytearray]:
    for port in dut.host_write_i, dut.host_read_i, dut.host_address_i, dut.host_data_i:
        port.value = 0
    await signals.start_clock_in_reset(dut)
    master = AxiMaster(AxiBus.from_prefix(signals.Ports(dut), "m_axi"), dut.clk_i)
    await signals.release_reset(dut)
    contents = bytearray(random.randbytes(SIZE))
    assert (await master.write(0, contents)).resp == AxiResp.OKAY
    return master, contents


async def access_as_host(dut: Any, request: Any, offset: int, value: int = 0) -> int:
    await FallingEdge(dut.clk_i)
    dut.host_address_i.value = offset // 4
    dut.host_data_i.value = value
    request.value = 1
    await FallingEdge(dut.clk_i)
    request.value = 0
    while not dut.host_done_o.value:
        await FallingEdge(dut.clk_i)
    return int(dut.host_data_o.value)


@signals.test
async def bus_and_host_access_memory_concurrently(dut: Any) -> None:
    master, contents = await reset_and_fill(dut)
    signals.stall_at_random(master)

    async def run_host_accesses() -> None:
        for offset in random.sample(range(SIZE // 2, SIZE, 4), 20):
            value = random.getrandbits(32)
            contents[offset : offset + 4] = value.to_bytes(4, "little")
            await access_as_host(dut, dut.host_write_i, offset, value)
            assert await access_as_host(dut, dut.host_read_i, offset) == value

    host_task = cocotb.start_soon(run_host_accesses())
    for _ in range(12):
        offset, data = random.randrange(0, 1024, 8), random.randbytes(random.randint(1, 200))
        contents[offset : offset + len(data)] = data
        assert (await master.write(offset, data)).resp == AxiResp.OKAY
        assert (await master.read(offset, 208)).data == contents[offset : offset + 208]
    await host_task
    assert (await master.read(0, SIZE)).data == contents


@signals.test
async def invalid_burst_fails_and_writes_nothing(dut: Any) -> None:
    master, contents = await reset_and_fill(dut)
    bursts: list[tuple[int, dict[str, Any]]] = [
        (SIZE, {}),
        (2**51, {}),
        (4, {}),
        (0, {"size": 2}),
        (0, {"burst": AxiBurstType.FIXED}),
    ]
    for address, burst_options in bursts:
        assert (await master.write(address, bytes(32), **burst_options)).resp == AxiResp.SLVERR
        assert (await master.read(address, 32, **burst_options)).resp == AxiResp.SLVERR
    response = await master.read(0, 64)
    assert (response.resp, response.data) == (AxiResp.OKAY, contents[:64])
