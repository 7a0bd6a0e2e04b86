"""Sweeps that choose their next runs from their results so far."""
