from bench import layout, packet_memory, serial_card
from bench.simulator import run_bench

COMPACT = {"Config": layout.DESCRIPTION.get_config_index("compact")}


def test_the_accelerator_against_bus_models(tmp_path):
    run_bench("accelerator", "sprat_accelerator", COMPACT, tmp_path)


def test_the_boards_packet_memory_against_a_bus_model(tmp_path):
    run_bench("packet_memory", "sprat_packet_memory", {"Bytes": packet_memory.SIZE}, tmp_path)


def test_the_board_through_its_uart(tmp_path):
    parameters = {"CyclesPerBit": serial_card.CYCLES_PER_BIT}
    run_bench("serial_card", "sprat_serial_card", COMPACT | parameters, tmp_path)
