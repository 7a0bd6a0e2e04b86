"""Finds, imports and watches the classes that users write."""
