"""Checking derivatives against finite differences."""

from enzpy.testing.check import check_gradients

__all__ = ["check_gradients"]
