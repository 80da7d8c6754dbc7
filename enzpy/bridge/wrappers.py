"""What a framework's `function` returns."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any

from enzpy.pickling import Reduced
from enzpy.wrappers import Decorating


class Wrapper(Decorating, abc.ABC):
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

    def __repr__(self) -> str:
        return f"function({self._function!r})"

    def __reduce__(self) -> Any:
        return self._taken_name() or self._wrapping()

    def _wrapping(self) -> Reduced:
        """The public call that makes it."""
        raise NotImplementedError
