"""Optimisations. Each is a pure function from IR to IR."""
