"""What a framework's `function` returns."""

from __future__ import annotations

import abc
import functools
import sys
import types
from collections.abc import Callable
from typing import Any


class Wrapper(abc.ABC):
    """It is an object, so that a copy of a model gets one that calls the copy's own method."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._function = f

    @abc.abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    @property
    def py_func(self) -> Callable[..., Any]:
        """Compiled code that calls the wrapper calls this."""
        return self._function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"function({self._function!r})"

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        home: Any = sys.modules.get(self.__module__)
        if functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), home) is self:
            return name  # as a decorator it has taken the name by which `f` would be pickled
        return type(self), self._arguments()

    def _arguments(self) -> tuple[Any, ...]:
        return (self._function,)
