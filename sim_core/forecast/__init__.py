"""Estimates a sweep's calls, cost and time, for `plan`."""
