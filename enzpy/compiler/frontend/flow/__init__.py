"""Branches, loops and recursion over traced values."""
