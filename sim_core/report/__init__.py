"""The report: one HTML page, which works offline, with a sweep's answer and its evidence."""
