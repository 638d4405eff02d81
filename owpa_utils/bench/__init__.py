"""Benchmarks: each times our code and its baseline side by side, in one run."""
