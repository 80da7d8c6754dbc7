"""Functions that tell the compiler something, and are harmless in plain Python."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def prange(*bounds: int) -> range:
    """`range`, for a loop whose iterations are independent but for `+=` reductions."""
    return range(*bounds)


def checkpointed(steps: range, snapshots: int) -> range:
    """The same range, for a loop whose reverse pass keeps only `snapshots` states and recomputes the others."""
    if snapshots < 1:
        raise ValueError(f"snapshots must be at least 1, not {snapshots}")
    return steps


def stop_gradient(x: T) -> T:
    """`x` itself, treated as a constant by every derivative."""
    return x
