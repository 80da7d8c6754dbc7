"""A pickle names only public things, so that everything else may move.

Pickles of the first release also name `activities`, `cuda._unpickled`, `declarations.Declaration`, `modes.Mode`, the
two passes in `precompiled`, `signatures.ArrayType`, `structures.Ref`, `transforms._wrap` and each framework's `_Layer`.
Those keep their places and their fields.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

Reduced = tuple[Any, ...]  # what `__reduce__` returns


def as_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Reduced:
    return partial(function, **kwargs) if kwargs else function, args


def as_item(container: Any, key: Any) -> Reduced:
    return operator.getitem, (container, key)


class Deferred:
    """Stands for the result of a call, which is made when it is unpickled or indexed."""

    def __init__(self, call: Reduced) -> None:
        self._call = call

    def __reduce__(self) -> Reduced:
        return self._call

    def __getitem__(self, key: Any) -> Any:
        function, args = self._call
        return function(*args)[key]
