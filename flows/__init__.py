"""Prefect flows, and the Prefect server that they run against when the user names none."""
