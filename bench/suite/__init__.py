"""The parts of bench/cpu.py."""
