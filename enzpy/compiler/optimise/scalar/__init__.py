"""Optimisations of values and control flow."""
