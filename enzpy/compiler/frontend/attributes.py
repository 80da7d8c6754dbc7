"""Reading and writing attributes."""

from __future__ import annotations

import numpy as np

from enzpy.compiler.frontend import registry
from enzpy.compiler.frontend.control import require
from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.importer import GLOBAL
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import (
    UNBOUND,
    Annotated,
    Container,
    Function,
    Host,
    Known,
    Namespace,
    Object,
    Partial,
    Range,
    Record,
    is_number,
)
from enzpy.compiler.frontend.views import View
from enzpy.errors import CompileError
from enzpy.modes import Mode


def class_of(t: Tracer, x: Object) -> Namespace | None:
    """The user's class that the value is an instance of, if any."""
    cls = x.cls if isinstance(x, Record) else t.importer.classes.get(type(x)) if isinstance(x, tuple) else None
    return cls if isinstance(cls, Namespace) else None


def class_attribute(t: Tracer, cls: Namespace, name: str) -> Object:
    return t.importer.load(Host(cls.object, cls.step), "class attr", name, GLOBAL)


def _bind(t: Tracer, found: Object, x: Object, cls: Namespace) -> Object:
    transformed = isinstance(found, Partial) and getattr(found.function, "name", "").startswith("enzpy.apply_")
    if (isinstance(found, Function) or transformed) and x is not None:
        return Partial(found, (x,))
    if isinstance(found, Annotated) and found.activity == "property":
        return t.call(found.value, x)
    if isinstance(found, Annotated):
        return Partial(found.value, (cls,)) if found.activity == "classmethod" else found.value
    return found


def find_method(t: Tracer, x: Object, name: str) -> Object:
    """A method that the user's class defines in Python, bound to `x`; else None."""
    cls = class_of(t, x)
    found = cls and class_attribute(t, cls, name)
    return Partial(found, (x,)) if isinstance(found, Function) else None


def get_attribute(t: Tracer, x: Object, name: str) -> Object:
    x = require(t, x)
    found = lookup(t, x, name)
    if found is UNBOUND:
        if owner := _library_type(x):
            raise registry.unknown(f"{owner}.{name}")
        raise CompileError(f"{describe(x)} has no attribute `{name}`")
    return require(t, found, name)


def lookup(t: Tracer, x: Object, name: str) -> Object:
    """The attribute, or UNBOUND."""
    if isinstance(x, Record) and (cell := x.cell(name)):
        return cell.value
    if isinstance(x, tuple) and name in getattr(x, "_fields", ()):
        return x[x._fields.index(name)]  # type: ignore[attr-defined]
    if (cls := class_of(t, x)) and not (isinstance(x, tuple) and f"tuple.{name}" in registry.FUNCTIONS):
        return _bind(t, class_attribute(t, cls, name), x, cls)
    if isinstance(x, Namespace):
        if isinstance(x.object, type):
            return _bind(t, class_attribute(t, x, name), None, x)
        return t.importer.load(Host(x.object, x.step), "attr", name, GLOBAL)
    if isinstance(x, Known):
        return _of_library(t, x, name)
    if isinstance(x, Range | slice) and name in ("start", "stop", "step"):
        return getattr(x, name)
    if isinstance(x, Annotated) and name in ("value", "shadows", "shadow"):
        return x.shadows[0] if name == "shadow" else getattr(x, name)
    qualified = f"{_library_type(x)}.{name}"
    if qualified in registry.ATTRIBUTES:
        return registry.ATTRIBUTES[qualified](t, x)
    if qualified in registry.FUNCTIONS:
        return Partial(Known(qualified), (x,))
    if isinstance(x, np.dtype | np.finfo | np.iinfo | Mode) and not callable(getattr(x, name, lookup)):
        return t.importer.own(getattr(x, name))
    return t.importer.own(x.type) if isinstance(x, np.dtype) and name == "type" else UNBOUND


def _of_library(t: Tracer, x: Known, name: str) -> Object:
    qualified = f"{x.name}.{name}"
    if qualified in registry.ATTRIBUTES:
        return registry.ATTRIBUTES[qualified](t, x)
    if qualified in registry.FUNCTIONS:
        return Known(qualified, getattr(x.object, name, None))
    return t.importer.own(getattr(x.object, name)) if hasattr(x.object, name) else UNBOUND


def _library_type(x: Object) -> str | None:
    if isinstance(x, View):
        return x.sequence.__name__ if x.sequence else "ndarray"
    if isinstance(x, Container):
        return x.cls.__name__
    if isinstance(x, tuple | str | Mode):
        return "tuple" if isinstance(x, tuple) else type(x).__name__
    return "ndarray" if is_number(x) else None


def set_attribute(t: Tracer, x: Object, name: str, value: Object) -> None:
    x = require(t, x)
    cls = class_of(t, x)
    if not isinstance(x, Record) or x.frozen:
        raise CompileError(f"cannot set an attribute of {describe(x)}", remedy="use a mutable dataclass or a `Ref`")
    is_property = cls and isinstance(class_attribute(t, cls, name), Annotated)
    if is_property or find_method(t, x, "__setattr__") is not None:
        raise CompileError(f"cannot set `{name}`: properties with setters and `__setattr__` are not supported")
    cell = x.cell(name)
    if cell is None:
        if x.born < 0:
            raise CompileError(f"{describe(x)} has no attribute `{name}` yet", remedy="give it one before the call")
        cell = x.attributes[name] = t.cell(UNBOUND, name)
        cell.born = x.born
    t.mutate(cell, value)
