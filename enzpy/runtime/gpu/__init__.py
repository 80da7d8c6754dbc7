"""Runs compiled code on the GPU, through CuPy. It is imported only for a program that has arrays there."""
