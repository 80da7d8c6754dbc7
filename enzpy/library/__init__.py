"""What the functions of Python, `math`, NumPy and enzpy itself mean in compiled code. Importing it registers them."""

from enzpy.library import (
    builtins,
    containers,
    cuda,
    linalg,
    markers,
    math,
    numpy,
    objects,
    operations,
    special,
    transforms,
)

__all__ = [
    "builtins",
    "containers",
    "cuda",
    "linalg",
    "markers",
    "math",
    "numpy",
    "objects",
    "special",
    "operations",
    "transforms",
]
