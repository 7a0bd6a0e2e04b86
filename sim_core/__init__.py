"""Everything that simulates, stores and analyses. It knows nothing of Prefect."""
