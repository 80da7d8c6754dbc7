"""Differentiation, from IR to IR. It knows no target."""
