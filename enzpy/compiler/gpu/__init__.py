"""Kernels: from one thread's code to loops that any pass understands, and from those loops to PTX."""
