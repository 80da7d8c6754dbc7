"""Addresses of the leaves of a structure, which pair it with its shadows and name its parts in messages."""

import functools
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from enzpy.structures import field_names, is_filled, is_frozen

Path = tuple[str, ...]
"""Steps from the root, each as Python spells it: `("[0]", ".mass")`."""


def is_immutable(x: Any) -> bool:
    """Whether `x` is a structure whose direct parts cannot be replaced."""
    return isinstance(x, tuple | functools.partial) or is_frozen(x)


def parts(x: Any) -> dict[str, Any] | None:
    """The direct parts of a structure by step, or None for a leaf."""
    if isinstance(x, tuple | list):
        return {f"[{i}]": item for i, item in enumerate(x)}
    if isinstance(x, dict):
        return {f"[{key!r}]": item for key, item in x.items()}
    if (names := field_names(x)) is not None:
        return {f".{name}": getattr(x, name) for name in names}
    if isinstance(x, functools.partial):
        given = {f".args[{k}]": item for k, item in enumerate(x.args)}
        return {".func": x.func} | given | {f".keywords[{key!r}]": item for key, item in x.keywords.items()}
    if isinstance(x, MethodType):
        return {".__self__": x.__self__}
    if isinstance(x, FunctionType):
        return {f".{name}": cell.cell_contents for name, cell in filled_cells(x).items()}
    return None


def filled_cells(function: FunctionType) -> dict[str, CellType]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if is_filled(cell)}


def walk(x: Any, path: Path = (), ancestors: tuple[Any, ...] = ()) -> Iterator[tuple[Path, Any, Any]]:
    """Each leaf with its path and its parent. One that is reached in two ways comes twice."""
    children = parts(x)
    if children is None:
        yield path, x, ancestors[-1] if ancestors else None
    elif not any(x is ancestor for ancestor in ancestors):  # a recursive closure holds itself
        for step, child in children.items():
            yield from walk(child, (*path, step), (*ancestors, x))
