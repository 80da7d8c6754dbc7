"""The variables of importable modules and classes that a function reads, which a worker would import afresh."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

from enzpy.compiler.job.classification import describe
from enzpy.rules.custom import RULES, External
from enzpy.runtime.reach import Reach
from enzpy.structures import is_in_standard_library

Place = tuple[str, str, str]  # a module, the qualified name of a class in it or nothing, and a variable
_LIBRARIES = ("enzpy", "numpy", "scipy", "numba", "pandas", "dask", "distributed", "jax", "torch")
_NOT_SENT = (types.ModuleType, External, property, staticmethod, classmethod, functools.cached_property)


class CompiledReach(Reach):
    """What is compiled: rules too, but no external, whose state is its worker's own."""

    def __init__(self, roots: Iterable[Any]) -> None:
        super().__init__(roots, is_library)

    def _parts(self, x: Any) -> Iterable[Any]:
        return (*super()._parts(x), *RULES.get(id(x), ()), *([x.py_func] if hasattr(type(x), "py_func") else []))

    def _parts_of_external(self, external: External) -> Iterable[Any]:
        return ()

    def values(self) -> dict[Place, Any]:
        found: dict[Place, Any] = {}
        for owner, name in self.variables():
            home = (owner.__module__, owner.__qualname__) if isinstance(owner, type) else (owner.__name__, "")
            value = vars(owner)[name]
            # Compiled code can only hand an opaque object, such as a generator of random numbers, to an external.
            stays = isinstance(value, _NOT_SENT) or name.startswith("__") or describe(value)[0] == "opaque"
            if home[0] != "__main__" and home[0] in sys.modules and _owner(*home) is owner and not stays:
                found[home[0], home[1], name] = value
        return dict(sorted(found.items()))


def install(values: Sequence[tuple[Place, Any]]) -> None:
    for (module, cls, name), value in values:
        try:
            owner = _owner(module, cls)
        except ImportError:  # then the function was sent whole, with its variables
            continue
        if name not in vars(owner) or vars(owner)[name] is not value:
            setattr(owner, name, value)


def _owner(module: str, cls: str) -> Any:
    owner: Any = importlib.import_module(module)
    for name in cls.split(".") if cls else ():
        owner = getattr(owner, name, None)
    return owner


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES or (module != "__main__" and is_in_standard_library(module))
