"""What the functions of Python, `math`, NumPy and enzpy itself mean in compiled code. Importing it registers them."""

from enzpy.library import arrays, builtins, containers, creation, cuda, elementwise, markers, math, transforms

__all__ = ["arrays", "builtins", "containers", "creation", "cuda", "elementwise", "markers", "math", "transforms"]
