"""Undoing what a function writes to the state that it captures, or gets as a constant.

That state is restored and not copied, because a copied function would not be the one that its rules were given for.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from enzpy import Ref
from enzpy.structures import as_array, is_array, is_library
from enzpy.testing.paths import filled_cells, is_immutable

_Held = tuple[Any, Callable[[Any], None] | None]
"""A value, and how to put it back in its place if it can be replaced."""


class Snapshot:
    """The arrays and numbers that can be reached from `root`, as they are now."""

    def __init__(self, root: Any) -> None:
        self.arrays: list[Any] = []
        self._undo: list[Callable[[], None]] = []
        seen, pending = {}, [root]
        while pending:
            x = pending.pop()
            if id(x) in seen:
                continue
            seen[id(x)] = x
            if is_array(x):
                self._save_array(as_array(x))
                continue
            for value, put in _held_by(x):
                if put and (is_array(value) or isinstance(value, int | float | np.number)):
                    self._undo.append(functools.partial(put, value))
                pending.append(value)

    def _save_array(self, array: Any) -> None:
        self.arrays.append(array)
        if not isinstance(array, np.ndarray) or array.flags.writeable:
            self._undo.append(functools.partial(operator.setitem, array, ..., array.copy()))

    def restore(self) -> None:
        for undo in self._undo:
            undo()


def _held_by(x: Any) -> Iterator[_Held]:
    if isinstance(x, tuple):
        yield from ((item, None) for item in x)
    elif isinstance(x, list | dict):
        for key, item in x.items() if isinstance(x, dict) else enumerate(x):
            yield item, functools.partial(operator.setitem, x, key)
    elif isinstance(x, MethodType):
        yield from ((x.__self__, None), (x.__func__, None))
    elif isinstance(x, functools.partial):
        yield from ((x.func, None), (x.args, None), (x.keywords, None))
    elif isinstance(x, FunctionType):
        yield from _held_by_function(x)
    elif isinstance(x, Ref):
        yield x.value, functools.partial(setattr, x, "value")
    elif not isinstance(x, type | ModuleType):
        yield from _held_by_object(x)


def _held_by_function(function: FunctionType) -> Iterator[_Held]:
    cells = filled_cells(function).values()
    if is_library(function.__module__):
        yield from ((cell.cell_contents, None) for cell in cells if callable(cell.cell_contents))
        return
    yield from ((cell.cell_contents, functools.partial(setattr, cell, "cell_contents")) for cell in cells)
    yield from ((function.__defaults__, None), (function.__kwdefaults__, None))
    names = _names_in(function.__code__)
    named = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [vars(x) for x in named if isinstance(x, ModuleType) and not is_library(x.__name__)]
    for namespace in (function.__globals__, *modules):
        for name in names & namespace.keys():
            yield namespace[name], functools.partial(operator.setitem, namespace, name)


def _held_by_object(x: Any) -> Iterator[_Held]:
    slots = [name for cls in type(x).__mro__ for name in vars(cls).get("__slots__", ()) if not name.startswith("__")]
    attributes = {name: getattr(x, name, None) for name in slots} | dict(getattr(x, "__dict__", {}))
    if is_library(type(x).__module__) and not isinstance(x, SimpleNamespace):
        # A library's own state is left alone, but it may wrap the user's function, as a kernel does.
        yield from ((value, None) for value in attributes.values() if callable(value))
        return
    for name, value in attributes.items():
        yield value, None if is_immutable(x) else functools.partial(setattr, x, name)
    yield from ((method, None) for cls in type(x).__mro__ for method in vars(cls).values() if callable(method))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
