"""Writes bundles, and replays them."""
