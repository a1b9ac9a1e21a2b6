"""Isolated networks, and the programs that the system tests and benchmarks run in them.

Only the modules that use scapy, cryptography or pytest need more than the standard library.
"""
