"""The experiment file: reading it, its schema, sweep designs, run specs and their ids."""
