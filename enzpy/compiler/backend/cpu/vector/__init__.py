"""Lowers the loops whose iterations run in the lanes of vectors."""
