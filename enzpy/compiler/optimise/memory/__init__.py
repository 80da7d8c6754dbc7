"""Optimisations of arrays and their accesses."""
