"""Resolving an experiment against worlds and plug-ins, and running it step by step."""
