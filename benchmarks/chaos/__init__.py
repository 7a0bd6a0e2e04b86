"""Kills sweeps at random moments, and counts what that cost: `python -m benchmarks.chaos`."""
