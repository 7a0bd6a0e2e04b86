"""Steps one run."""
