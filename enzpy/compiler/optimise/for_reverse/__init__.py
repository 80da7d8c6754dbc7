"""Rewrites of the primal that make its tape smaller."""
