"""Loops that find a point by comparing, and what becomes of that point. `passes/compared_roots.py` asks."""
