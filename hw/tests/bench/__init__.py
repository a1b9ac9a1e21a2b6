"""cocotb benches, each run in Verilator by test_benches.py, and what they share."""
