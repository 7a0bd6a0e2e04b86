"""Measurements that are too long for the test suite, and the fake model that both use."""
