"""Objects that stand for a user's function."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Hashable
from typing import Any


class Transformed:
    """A function under `jit`, `grad` or one of their kin. Compiled code can call it, and sees through it."""

    __slots__ = ("__dict__", "__weakref__", "_function", "_options", "_transform")

    def __init__(self, function: Any, transform: str, options: Hashable) -> None:
        """The library's `apply_<transform>` is given the function and the options, such as `argnums`."""
        self._function, self._transform, self._options = function, transform, options


class Decorating:
    """Takes the place of a function that it decorates, in a class or a module."""

    __slots__ = ()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def _taken_name(self) -> str | None:
        """The name by which the function would be pickled, if that now leads here."""
        name = getattr(self, "__qualname__", "")
        home: Any = sys.modules.get(self.__module__)
        found = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), home)
        return name if found is self else None
