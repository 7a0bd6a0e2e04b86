"""Prefect tasks: run a pack as a Ray job, compact the tables, publish the summary."""
