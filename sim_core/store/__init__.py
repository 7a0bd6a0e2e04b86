"""Commits, checkpoints, the reply journal, shards and their compaction into Parquet."""
