"""Experiments that are given as Python objects, in a notebook or a script."""
