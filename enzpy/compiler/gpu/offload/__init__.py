"""Turns loops and array code into launches."""
