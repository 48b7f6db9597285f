"""Benchmarks of OmniRoute and its peers, side by side. Linux only. See `python -m tests.bench --help`."""
