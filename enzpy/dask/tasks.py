"""What runs on the workers."""

from __future__ import annotations

import contextlib
import functools
import pickle
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.dask.generators import refusing_draws
from enzpy.dask.shipping import Whole, unpack
from enzpy.dask.variables import install
from enzpy.runtime import variants
from enzpy.runtime.calls import parse
from enzpy.structures import is_array, leaves, tree_map
from enzpy.transforms import value_and_grad

_CAPTURED_STATE = threading.Lock()


@functools.lru_cache(8)
def _differentiated(packed: bytes) -> tuple[Callable[..., Any], list[Any], list[Any]]:
    f, values, generators = unpack(packed)
    return value_and_grad(f), values, generators


def differentiate(shard: Any, function: bytes, params: bytes) -> Any:
    """Both arrive pickled, since Dask would take some tuples and strings in them for tasks."""
    g, values, generators = _differentiated(function)
    args = pickle.loads(params), shard.value if isinstance(shard, Whole) else shard
    install(values)
    call = parse(None, (g, *args))
    interface = variants.obtain(call.job, call.arguments)[0].interface
    # The worker's threads share what `f` captures, such as a scratch array.
    writes = interface.outcomes[0].updates or any(parameter.written for parameter in interface.parameters)
    with refusing_draws(generators), _CAPTURED_STATE if writes else contextlib.nullcontext():
        return g(*args)


def add(*terms: Any) -> Any:
    """The sum, leaf by leaf and in order, of structures that are alike."""
    columns = zip(*map(leaves, terms), strict=True)

    def total(_: Any) -> Any:
        first, *others = next(columns)
        return sum(others, first) if is_array(first) or isinstance(first, float | np.floating) else first

    return tree_map(total, terms[0])
