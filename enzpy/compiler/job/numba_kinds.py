"""What Numba's objects declare, read without importing Numba."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

_SCALARS = ("Float", "Integer", "Boolean")
_frozen: weakref.WeakKeyDictionary[Any, list[tuple[str, Any]]] = weakref.WeakKeyDictionary()


def numba_kind(x: Any) -> tuple[Any, ...]:
    """The kind of an object whose class is Numba's."""
    name = type(x).__name__
    if name == "_LaunchConfiguration":
        return ("configured", *x.blockdim, x.sharedmem)
    if name in _SCALARS:
        return ("numba_type", x.name)
    if name == "DUFunc":
        return ("numba_ufunc", tuple(x.types), x._frozen)
    if isinstance(x, type) or not hasattr(x, "py_func"):
        return ("opaque", name, getattr(x, "__name__", None) if callable(x) else None)
    variables = tuple((key, _declared(type_)) for key, type_ in (getattr(x, "locals", None) or {}).items())
    in_python = bool(getattr(x, "targetoptions", {}).get("forceobj"))
    return ("dispatcher", "cuda" in type(x).__module__, in_python, _signatures(x), variables, _changed_global(x))


def _signatures(x: Any) -> tuple[tuple[Any, ...], ...]:
    """Those that it is limited to: the type of each argument, and then of the result."""
    signatures = () if getattr(x, "_can_compile", True) else getattr(x, "nopython_signatures", ())
    return tuple(tuple(map(_declared, (*each.args, each.return_type))) for each in signatures)


def _declared(type_: Any) -> Any:
    """A number's dtype, an array's with `[]` before it, a tuple of these, or None."""
    name = type(type_).__name__
    if name in ("Tuple", "UniTuple"):
        return tuple(map(_declared, type_))
    if name == "Optional":
        return _declared(type_.type)
    return type_.name if name in _SCALARS else f"[]{type_.dtype}" if name == "Array" else None


def _changed_global(x: Any) -> str | None:
    """A global or captured variable that no longer has the value that Numba compiled in."""
    function = x.py_func
    free = function.__code__.co_freevars
    for compiled in getattr(x, "overloads", {}).values():
        for name, old in _frozen_values(getattr(compiled, "type_annotation", None)):
            if name in free:
                new = function.__closure__[free.index(name)].cell_contents
            else:
                new = function.__globals__.get(name, old)
            if new is not old and name in (*free, *function.__code__.co_names) and not _equal(new, old):
                return name
    return None


def _frozen_values(annotation: Any) -> list[tuple[str, Any]]:
    if not hasattr(annotation, "blocks"):
        return []
    if annotation not in _frozen:
        values = [x for x in _assigned(annotation.blocks) if type(x).__name__ in ("Global", "FreeVar")]
        _frozen[annotation] = [(x.name, x.value) for x in values if _is_data(x.value) or _code(x.value)]
    return _frozen[annotation]


def _assigned(blocks: Any) -> Iterator[Any]:
    for stmt in (stmt for block in blocks.values() for stmt in block.body):
        if type(stmt).__name__ == "Assign":
            yield stmt.value
        elif type(stmt).__name__ == "Parfor":
            yield from _assigned({**stmt.loop_body, None: stmt.init_block})


def _is_data(x: Any) -> bool:
    return all(map(_is_data, x)) if isinstance(x, tuple) else isinstance(x, int | float | str | np.generic | np.ndarray)


def _code(x: Any) -> tuple[Any, ...] | None:
    """What one of Numba's functions does, wherever it is written."""
    code = x.py_func.__code__ if type(x).__name__ == "CPUDispatcher" else None
    return code and (code.co_code, code.co_names, [c for c in code.co_consts if _is_data(c)])


def _equal(new: Any, old: Any) -> bool:
    if isinstance(old, tuple):
        return isinstance(new, tuple) and len(new) == len(old) and all(map(_equal, new, old))
    if not _is_data(old):
        return _code(new) == _code(old)
    return new is old or (_is_data(new) and np.array_equal(new, old))
