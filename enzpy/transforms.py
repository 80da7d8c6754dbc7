"""The convenience layer: functions that return functions, as in JAX."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.runtime.calls import code_of, parse
from enzpy.runtime.dispatch import Form, site_for
from enzpy.runtime.shortcuts import MISS
from enzpy.wrappers import Decorating, Transformed

Argnums = int | tuple[int, ...]


class Compiled(Transformed, Decorating):
    """A function under a transform, which is compiled for the types of each call."""

    __slots__ = ("_site",)

    def __init__(self, function: Any, transform: str, argnums: Argnums = 0) -> None:
        if not callable(function):
            raise TypeError(f"{transform} takes a function, not a `{type(function).__name__}`")
        positions = tuple(argnums) if isinstance(argnums, tuple | list) else (argnums,)
        if not all(isinstance(position, int | np.integer) for position in positions):
            raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
        super().__init__(
            function, transform, tuple(map(int, argnums)) if isinstance(argnums, tuple | list) else int(argnums)
        )
        # Shared, so that `grad(f)(x)` in a loop is as quick as can be.
        self._site = site_for((id(code_of(function) or function), transform, self._options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        keywords = None
        if kwargs:
            keywords, args = tuple(kwargs), (*args, *kwargs.values())
        f = self._function if self._transform == "jit" else self
        for shortcut in self._site.shortcuts:
            result = shortcut(keywords, f, args)
            if result is not MISS:
                return result
        return self._site.run(parse(None, (f, *args), keywords=keywords or ()), Form(keywords, (f, *args)))

    def __reduce__(self) -> str | tuple[Any, ...]:
        argnums = () if self._transform == "jit" else (self._options,)
        return self._taken_name() or (globals()[self._transform], (self._function, *argnums))

    def __repr__(self) -> str:
        return f"{self._transform}({self._function!r})"


def _wrap(f: Any, transform: str, argnums: Argnums = 0) -> Callable[..., Any]:
    return functools.update_wrapper(Compiled(f, transform, argnums), f, updated=())


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled. It takes `Val`s, and changes its arguments as `f` does."""
    return _wrap(f, "jit")


def grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of `f` with respect to the chosen arguments, which it never changes."""
    return _wrap(f, "grad", argnums)


def value_and_grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """Like `grad`, but the function returns `(value, gradient)`."""
    return _wrap(f, "value_and_grad", argnums)


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the Jacobian of `f`, with the result's axes first. The shapes choose the mode."""
    return _wrap(f, "jacobian", argnums)


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`."""
    return _wrap(f, "hessian", argnums)


def jvp(f: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`(y, dy)`: the result of `f(*primals)`, and its derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes the primals and the tangents as tuples, with an entry for each argument")
    return Compiled(f, "jvp")(tuple(primals), tuple(tangents))


def hvp(f: Callable[..., Any], x: Any, v: Any) -> Any:
    """The product of the Hessian of `f` at `x` with `v`."""
    return Compiled(f, "hvp")(x, v)
