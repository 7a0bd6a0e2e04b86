"""Runs the real step loop outside a sweep, with recorded or made-up replies."""
