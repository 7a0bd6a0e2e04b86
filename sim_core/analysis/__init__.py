"""Reading results: a sweep's status, and SQL over its tables."""
