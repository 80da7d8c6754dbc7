"""What runs on the workers."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.dask.shipping import Whole, unpack
from enzpy.structures import is_array, leaves, tree_map
from enzpy.transforms import value_and_grad


@functools.lru_cache(8)
def _differentiated(packed: bytes) -> Callable[..., Any]:
    return value_and_grad(unpack(packed))


def differentiate(shard: Any, function: bytes, params: bytes) -> Any:
    """Both arrive pickled, since Dask would take some tuples and strings in them for tasks."""
    return _differentiated(function)(pickle.loads(params), shard.value if isinstance(shard, Whole) else shard)


def add(*terms: Any) -> Any:
    """The sum, leaf by leaf and in order, of structures that are alike."""
    columns = zip(*map(leaves, terms), strict=True)

    def total(_: Any) -> Any:
        first, *others = next(columns)
        return sum(others, first) if is_array(first) or isinstance(first, float | np.floating) else first

    return tree_map(total, terms[0])
