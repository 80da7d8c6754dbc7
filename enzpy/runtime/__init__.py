"""Finds or builds the code for a call, runs it, and keeps it in memory and on disk."""
