"""The top level against cocotbext-axi's bus models, with every channel stalling at random."""

import random
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiResp, AxiSlave

from bench import layout, signals
from bench.driver import RINGS, Driver
from bench.jobs import Key, Suite

PAGE = 4096
BASE = 0xA_BCDE_FFFF_C000  # packet memory straddles a multiple of 4 GiB
SIZE = 16 * PAGE
RING_ORDER = 3

DES_MD5 = Suite("des", 24, "cbc", "md5", 12)
AES_GCM = Suite("aes", 16, "gcm", "none", 16)
SUITES_AND_LENGTHS = [
    (DES_MD5, 136),
    (Suite("des", 8, "ecb", "none", 0), 24),
    (Suite("idea", 16, "cbc", "sha1", 12), 48),
    (Suite("aes", 32, "cbc", "sha256", 16), 80),
    (Suite("aes", 24, "ctr", "sha1", 20), 44),
    (AES_GCM, 141),
    (Suite("none", 0, "none", "sha256", 32), 60),
]


class PacketMemory:
    """The backing store of the AXI slave model, which converts an exception to SLVERR."""

    def __init__(self) -> None:
        self.data = bytearray(random.randbytes(SIZE))
        self.faulty_range = range(0)
        self.access_count = 0
        self.out_of_range_addresses: list[int] = []

    async def read(self, address: int, length: int) -> bytes:
        return bytes(self.data[self._get_slice(address, length)])

    async def write(self, address: int, data: bytes) -> None:
        self.data[self._get_slice(address, len(data))] = data

    def _get_slice(self, address: int, length: int) -> slice:
        self.access_count += 1
        offset = address - BASE
        if not 0 <= offset <= SIZE - length:
            self.out_of_range_addresses.append(address)
            raise IndexError(address)
        if offset in self.faulty_range:
            raise OSError(address)
        return slice(offset, offset + length)


class Buses:
    def __init__(self, dut: Any) -> None:
        self.memory = PacketMemory()
        ports = signals.Ports(dut)
        self.registers = AxiLiteMaster(AxiLiteBus.from_prefix(ports, "s_axil"), dut.clk_i)
        slave = AxiSlave(AxiBus.from_prefix(ports, "m_axi"), dut.clk_i, target=self.memory)
        signals.stall_at_random(self.registers)
        signals.stall_at_random(slave)

    async def read_register(self, offset: int) -> int:
        assert not self.memory.out_of_range_addresses
        response = await self.registers.read(offset, 4)
        assert response.resp == AxiResp.OKAY
        return int.from_bytes(response.data, "little")

    async def write_register(self, offset: int, value: int) -> None:
        response = await self.registers.write(offset, value.to_bytes(4, "little"))
        assert response.resp == AxiResp.OKAY

    async def read_memory(self, offset: int, length: int) -> bytes:
        return bytes(self.memory.data[offset : offset + length])

    async def write_memory(self, offset: int, data: bytes) -> None:
        self.memory.data[offset : offset + len(data)] = data


async def reset_dut(dut: Any) -> tuple[Buses, Driver]:
    await signals.start_clock_in_reset(dut)
    buses = Buses(dut)
    await signals.release_reset(dut)
    return buses, Driver(buses, BASE, SIZE, RING_ORDER)


async def start_with_key(dut: Any, suite: Suite) -> tuple[PacketMemory, Driver, Key]:
    buses, driver = await reset_dut(dut)
    await driver.start()
    key = Key(suite, slot=random.randrange(layout.CONSTANTS["slots"]))
    await driver.run([key.install()])
    return buses.memory, driver, key


@signals.test
async def registers_describe_image_and_retain_written_values(dut: Any) -> None:
    buses, driver = await reset_dut(dut)
    hardware = layout.DESCRIPTION
    for name in "identity", "version", "slots", "rings", "max_length":
        assert await driver.read(name) == layout.CONSTANTS[name]
    image = hardware.images["compact"]
    assert await driver.read("lanes") == image["lanes"]
    for name, cores in ("ciphers", hardware.ciphers), ("hashes", hardware.hashes):
        expected_mask = sum(2 << index for index, core in enumerate(cores) if core in image)
        assert await driver.read(name) & ~1 == expected_mask

    mapped_registers: list[tuple[Any, int | None]] = [(r, None) for r in hardware.registers]
    mapped_registers += [(r, ring) for ring in range(RINGS) for r in hardware.ring_registers]
    written = {
        (register, ring): random.getrandbits(32)
        for register, ring in mapped_registers
        if register.access != "r" and register.name != "enable"
    }
    # Issued concurrently, so that the master overlaps one access with the next.
    writes = [cocotb.start_soon(driver.write(r.name, written[r, n], n)) for r, n in written]
    for write in writes:
        await write
    reads = {(r, ring): cocotb.start_soon(driver.read(r.name, ring)) for r, ring in written}
    for (register, ring), read in reads.items():
        assert await read == written[register, ring] & 2**register.bits - 2**register.align

    await driver.write("ring_order", 1)
    one_byte = await buses.registers.write(layout.get_register_offset("ring_order"), b"\x02")
    assert (one_byte.resp, await driver.read("ring_order")) == (AxiResp.SLVERR, 1)

    await driver.write("identity", 0)
    assert await driver.read("identity") == layout.CONSTANTS["identity"]


@signals.test
async def every_suite_seals_and_opens_on_every_ring(dut: Any) -> None:
    _, driver = await reset_dut(dut)
    await driver.start()
    slots = random.sample(range(layout.CONSTANTS["slots"]), len(SUITES_AND_LENGTHS))
    keys = {Key(suite, slots.pop()): length for suite, length in SUITES_AND_LENGTHS}
    await driver.run([key.install() for key in keys])

    jobs = [key.seal(length) for key, length in keys.items()]
    jobs += [key.open(length) for key, length in keys.items()]
    stale_jobs = [key.make_stale_job(length) for key, length in keys.items()]
    jobs += stale_jobs
    jobs += [key.seal(n, extended=True) for key, n in keys.items() if key.suite.hash != "none"]
    random.shuffle(jobs)
    batches = [await driver.submit(jobs[ring::RINGS], ring) for ring in range(RINGS)]
    for ring, batch in enumerate(batches):
        await driver.check(batch, ring)
    assert await driver.read("jobs") == len(keys) + len(jobs)
    assert await driver.read("stale_descriptors") == len(stale_jobs)

    key, length = next(iter(keys.items()))
    job_after_release = key.seal(length)
    job_after_release.status = "no_key"
    await driver.run([key.seal(length), key.release(), job_after_release])


@signals.test
async def no_burst_crosses_4_kib(dut: Any) -> None:
    """The slave model fails the test if one does."""
    _, driver, key = await start_with_key(dut, AES_GCM)
    length, batch = 200, []
    # The boundary falls in the source, in the destination, and in the middle of the tag.
    for page, bytes_before_boundary in enumerate(
        [8, 72, length + 8, length + 136, 2 * length + 8], start=2
    ):
        driver.next_buffer = page * PAGE - bytes_before_boundary
        batch.append(await driver.prepare(key.seal(length)))
    await driver.ring_doorbell()
    await driver.check(batch)


@signals.test
async def a_bus_error_fails_only_its_own_job(dut: Any) -> None:
    memory, driver, key = await start_with_key(dut, DES_MD5)
    length = 160
    for fault_offset in 136, length + 8:
        fault = driver.next_buffer + fault_offset
        memory.faulty_range = range(fault, fault + 8)
        failing_job = key.seal(length)
        failing_job.status = "bus_error"
        await driver.run([failing_job, key.open(length)])
    assert await driver.read("bus_errors") == 2


@signals.test
async def interrupt_stays_asserted_until_completions_are_acknowledged(dut: Any) -> None:
    _, driver, key = await start_with_key(dut, AES_GCM)

    async def is_interrupt_asserted() -> bool:
        await signals.wait_cycles(10)
        return bool(dut.interrupt_o.value)

    assert not await is_interrupt_asserted(), "ring 0 has a completion, but its interrupt is off"
    await driver.write("interrupt_enable", 1, ring=2)
    assert not await is_interrupt_asserted()
    batch = await driver.submit([key.seal(16), key.seal(16)], ring=2)
    await RisingEdge(dut.interrupt_o)
    await driver.check(batch, ring=2)
    await driver.write("acknowledged", 1, ring=2)
    assert await is_interrupt_asserted()
    await driver.write("acknowledged", 2, ring=2)
    assert not await is_interrupt_asserted()


@signals.test
async def stop_idles_bus_and_erases_keys(dut: Any) -> None:
    memory, driver, key = await start_with_key(dut, DES_MD5)
    await driver.write("memory_size", 0)
    assert await driver.read("memory_size") == SIZE

    target_access_count = memory.access_count + 300
    await driver.submit([key.seal(1408) for _ in range(6)])
    while memory.access_count < target_access_count:
        await signals.wait_cycles(10)
    assert await driver.read("completed", ring=0) == 1, "the jobs must still be in the engine"
    await driver.stop()
    access_count = memory.access_count
    await signals.wait_cycles(200)
    assert memory.access_count == access_count
    assert await driver.read("jobs") == 0

    await driver.start()
    keyless = key.seal(64)
    keyless.status = "no_key"
    await driver.run([keyless, key.install(), key.seal(64)])
