"""Lowers kernels to PTX, and the host's code that launches them."""
