"""Chooses how loops run on the CPU: in vectors and on threads."""
