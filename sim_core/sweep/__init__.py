"""The process that owns a sweep: packing runs, supervising jobs, granting rate and budget."""
