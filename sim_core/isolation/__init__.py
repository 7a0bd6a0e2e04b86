"""Runs a policy in a process of its own."""
