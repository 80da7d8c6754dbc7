"""Calls that are differentiated, and calls that have rules."""
