"""The built-in modules. Every file here is searched for modules."""
