"""Carries out a pack of runs in one process, and commits them."""
