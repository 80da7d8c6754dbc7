"""The shapes that a launch may have, whether Python configures it or compiled code does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

OLDEST_GPU = 75
MOST_THREADS = 1024
LARGEST_GRID = (2**31 - 1, 65535, 65535)  # the first also bounds their product
GRID_RULE = "a grid has from 0 to 2**31 - 1 blocks, and at most 65535 along y and z, but this one is ({}, {}, {})"
# The bytes that one block may have, on each family of devices.
SHARED_LIMITS = (64 << 10, 99 << 10, 163 << 10, 227 << 10)


class LaunchShape(NamedTuple):
    """What a kernel's code is specialised on."""

    x: int
    y: int
    z: int
    shared_bytes: int
    checked: int


def extents(given: Any, what: str, as_index: Callable[[Any], T]) -> tuple[T, ...]:
    sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"the {what} of a launch must be an integer or a tuple of one to three, not of {len(sizes)}")
    try:
        return tuple(map(as_index, sizes))
    except TypeError:
        raise TypeError(f"the {what} of a launch must be an integer or a tuple of them, not {given!r}") from None


def grid_problem(grid: Sequence[int]) -> str | None:
    grid = (*grid, 1, 1)[:3]
    fits = all(0 <= size <= most for size, most in zip(grid, LARGEST_GRID, strict=True))
    return None if fits and math.prod(grid) <= LARGEST_GRID[0] else GRID_RULE.format(*grid)


def launch_shape(threads: Sequence[int], shared_bytes: int, checked: bool) -> LaunchShape:
    x, y, z = (*threads, 1, 1)[:3]
    if min(threads) < 1 or x * y * z > MOST_THREADS or z > 64:
        raise ValueError(
            f"a block has from 1 to {MOST_THREADS} threads, and at most 64 along z, but this one is {x, y, z}"
        )
    if shared_bytes < 0:
        raise ValueError(f"a launch cannot have {shared_bytes} bytes of shared memory")
    return LaunchShape(x, y, z, shared_bytes, int(checked))


def too_much_shared_memory(name: str, wanted: int, limit: int) -> ValueError:
    return ValueError(f"`{name}` asks for {wanted} bytes of shared memory, but a block can have at most {limit}")
