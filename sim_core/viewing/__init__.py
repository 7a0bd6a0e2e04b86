"""The live view: the report, served on loopback from a folder that a sweep may be writing."""
