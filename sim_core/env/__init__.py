"""The module interface, and the world that modules make up."""
