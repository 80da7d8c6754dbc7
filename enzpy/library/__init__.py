"""What the functions of Python, `math`, NumPy and enzpy itself mean in compiled code. Importing it registers them."""

from enzpy.library import (
    builtins,
    containers,
    conversions,
    cuda,
    folds,
    iterators,
    linalg,
    markers,
    math,
    numba,
    numpy,
    objects,
    operations,
    special,
    strings,
    transforms,
)

__all__ = [
    "builtins",
    "containers",
    "conversions",
    "cuda",
    "folds",
    "iterators",
    "linalg",
    "markers",
    "math",
    "numba",
    "numpy",
    "objects",
    "operations",
    "special",
    "strings",
    "transforms",
]
