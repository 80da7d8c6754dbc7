"""Keeps what a dataclass works out from its fields up to date while finite differences move those, as `grad` does."""

import contextlib
import dataclasses
from functools import partial
from types import FunctionType
from typing import Any

from enzpy.compiler.source import SourceUnavailable, recover
from enzpy.compiler.source.dependencies import EVERYTHING, Definition, Dependencies
from enzpy.signatures import holds_floats
from enzpy.structures import declares_float, is_library, leaves, other_attributes
from enzpy.testing.paths import Path, parts
from enzpy.testing.snapshot import Snapshot

_WRAPPED = ("fget", "fset", "func", "__func__", "__wrapped__")


class DerivedAttributes:
    def __init__(self, example: Any) -> None:
        found = ((path, _derived_names(x)) for path, x in _dataclasses(example).items())
        self.names = {path: names for path, names in found if names}

    def refresh(self, structure: Any) -> None:
        """In a copy of the example. All else that `__post_init__` does is undone."""
        objects = _dataclasses(structure) if self.names else {}
        for path, names in self.names.items():
            x = objects[path]
            before = {name: getattr(x, name) for name in _attributes(x) if name not in names}
            snapshot = Snapshot(tuple(before.values()))
            cls, floats = type(x), {name: _fixed(value) for name, value in before.items() if holds_floats(value)}
            # Constants, such as random numbers, keep their values, also for what follows from them.
            with contextlib.suppress(TypeError):
                object.__setattr__(x, "__class__", type(cls.__name__, (cls,), {"__slots__": (), **floats}))
            with contextlib.suppress(Exception):  # then `grad` cannot compute them either, and f has no use for them
                x.__post_init__(*[field.default for field in _init_variables(x)])
            object.__setattr__(x, "__class__", cls)
            snapshot.restore()
            for name, value in before.items():
                object.__setattr__(x, name, value)


def _fixed(value: Any) -> property:
    return property(lambda _: value, lambda *_: None)


def _dataclasses(x: Any, path: Path = (), ancestors: tuple[int, ...] = ()) -> dict[Path, Any]:
    """Each comes after those that it holds."""
    found: dict[Path, Any] = {}
    for step, part in (parts(x) or {}).items() if id(x) not in ancestors else ():
        found |= _dataclasses(part, (*path, step), (*ancestors, id(x)))
    is_instance = dataclasses.is_dataclass(x) and not isinstance(x, type)
    return found | {path: x} if is_instance and hasattr(x, "__post_init__") else found


def _attributes(x: Any) -> set[str]:
    return {*getattr(x, "__dict__", ()), *(field.name for field in dataclasses.fields(x) if hasattr(x, field.name))}


def _init_variables(x: Any) -> list[Any]:
    return [field for field in x.__dataclass_fields__.values() if field._field_type.name == "_FIELD_INITVAR"]


def _derived_names(x: Any) -> set[str]:
    given = {field.name for field in dataclasses.fields(x) if field.init}
    varying = {n for n in given if declares_float(type(x), n) or any(map(holds_floats, leaves(getattr(x, n))))}
    dependencies, shares = Dependencies(partial(_definitions, type(x))), other_attributes(x)
    others, sources = _attributes(x) - given, {*varying, EVERYTHING}
    return {name for name in others if shares.get(name) or dependencies.behind(name, type(x)) & sources}


def _definitions(cls: type, name: str) -> list[Definition]:
    trees = []
    for member in (vars(base).get(name) for base in cls.__mro__ if not is_library(base.__module__)):
        for function in (member, *(getattr(member, part, None) for part in _WRAPPED)):
            if isinstance(function, FunctionType) and not function.__code__.co_filename.startswith("<string>"):
                with contextlib.suppress(SourceUnavailable):
                    trees.append(recover(function.__code__, function.__globals__).tree)
    return trees
