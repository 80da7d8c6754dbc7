"""Python's containers, seen as trees whose leaves are arrays and numbers."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Ref(Generic[T]):
    """A mutable box, for a float that a function changes or whose derivative is to be added in place."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __class_getitem__(cls, item: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, item)

    def __repr__(self) -> str:
        return f"Ref({self.value!r})"


class Leaf:
    """Marks a structure that `tree_map` does not take apart."""

    __slots__ = ()


class FloatBox(Ref[Any], Leaf):  # type: ignore[misc]
    """Holds a float of an argument of `vjp`, so that it can have a shadow."""

    __slots__ = ()


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or hasattr(x, "__cuda_array_interface__")


def field_names(x: object) -> tuple[str, ...] | None:
    """The attributes that make up a `Ref` or a dataclass; None for anything else."""
    if isinstance(x, Ref):
        return ("value",)
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return tuple(field.name for field in dataclasses.fields(x))
    return None


def is_closure(x: object) -> bool:
    return isinstance(x, types.FunctionType) and x.__closure__ is not None


def is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True


def with_cells(function: Any, cells: tuple[types.CellType, ...]) -> types.FunctionType:
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def tree_map(transform: Callable[[Any], Any], tree: Any) -> Any:
    """A structure like `tree`, with `transform` applied to its leaves. What was shared in it is shared again."""
    return _Mapper(transform).visit(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def make_zero(x: Any) -> Any:
    """A shadow of `x`: its structure and its aliasing, with every float and every array zero."""
    return tree_map(_zero, x)


def _zero(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf, subok=False)
    if is_array(leaf):
        import cupy

        return cupy.zeros_like(cupy.asarray(leaf))
    return type(leaf)(0) if isinstance(leaf, float | np.floating) else leaf


class _Mapper:
    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self.transform = transform
        self.made: dict[int, Any] = {}

    def visit(self, x: Any) -> Any:
        if id(x) in self.made:
            return self.made[id(x)]
        if isinstance(x, tuple):
            return tuple.__new__(type(x), [self.visit(item) for item in x])
        if isinstance(x, types.MethodType):
            return types.MethodType(x.__func__, self.visit(x.__self__))
        if isinstance(x, list | dict):
            new = self.made[id(x)] = copy.copy(x)
            for key in x if isinstance(x, dict) else range(len(x)):
                new[key] = self.visit(x[key])
        elif (names := field_names(x)) is not None and not isinstance(x, Leaf):
            new = self.made[id(x)] = copy.copy(x)
            for name in names:
                object.__setattr__(new, name, self.visit(getattr(x, name)))
        elif is_closure(x):
            new = self.closure(x)
        else:
            new = self.transform(x)
            if is_array(x):
                self.made[id(x)] = new
        return new

    def closure(self, function: Any) -> Any:
        fresh = [cell for cell in function.__closure__ if id(cell) not in self.made]
        self.made.update((id(cell), types.CellType()) for cell in fresh)
        new = self.made[id(function)] = with_cells(function, tuple(self.made[id(c)] for c in function.__closure__))
        for cell in fresh:
            if is_filled(cell):
                self.made[id(cell)].cell_contents = self.visit(cell.cell_contents)
        return new
