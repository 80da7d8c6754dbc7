"""NumPy, but for linear algebra. Each function is built from maps, folds and views, and so has every derivative."""

from enzpy.library.numpy import (
    broadcasting,
    creation,
    elementwise,
    joining,
    polynomials,
    rearranging,
    reductions,
    selection,
    shapes,
    signals,
    sorting,
    statistics,
    ufuncs,
)

__all__ = [
    "broadcasting",
    "creation",
    "elementwise",
    "joining",
    "polynomials",
    "rearranging",
    "reductions",
    "selection",
    "shapes",
    "signals",
    "sorting",
    "statistics",
    "ufuncs",
]
