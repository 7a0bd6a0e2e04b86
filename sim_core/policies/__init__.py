"""The policy interface and the built-in policies. Every file here is searched for policies."""
