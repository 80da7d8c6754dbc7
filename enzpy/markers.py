"""Functions that tell the compiler something, and are harmless in plain Python."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def prange(*bounds: int) -> range:
    """`range`, for a loop whose iterations are independent but for `+=` reductions."""
    return range(*bounds)


def stop_gradient(x: T) -> T:
    """`x` itself, treated as a constant by every derivative."""
    return x
