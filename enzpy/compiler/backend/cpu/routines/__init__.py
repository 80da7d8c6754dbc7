"""The CPU's code for the ops on whole matrices: plain loops for small ones, BLAS and LAPACK for the rest.

Each routine is compiled once, apart from the functions that call it, and `runtime/blas.py` links the two.
"""
