"""Model calls: transports, faults, prices, the journal's use, and reading replies."""
