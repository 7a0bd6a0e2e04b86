"""Reading results: a sweep's status, SQL over its tables, outcomes, statistics and exports."""
