"""Loops that find a point by comparing, and what becomes of that point. `checks/compared_roots.py` asks."""
