"""Names values in error messages."""

from __future__ import annotations

from enum import Enum

from enzpy.compiler.frontend.values.objects import (
    Absent,
    Annotated,
    Container,
    DictView,
    Either,
    Foreign,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Record,
    Scalar,
    Text,
    Unusable,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.views import View

_PYTHON_NAMES = {"b": "a bool", "i": "an int", "f": "a float"}


def describe(x: Object) -> str:
    match x:
        case Scalar():
            return _PYTHON_NAMES[x.dtype.kind] if x.weak else f"a number of type {x.dtype}"
        case View():
            return f"a long {x.sequence.__name__}" if x.sequence else f"a {x.ndim}-dimensional array of {x.dtype}"
        case Labelled():
            return "a pandas Series"
        case tuple():
            return f"a tuple of {len(x)}"
        case Series():
            return "a sequence whose length is known only at run time"
        case Container():
            return f"a list of {len(x.cell.value)}" if isinstance(x.cell.value, tuple) else f"a {x.cls.__name__}"
        case DictView():
            return f"a view of a dict's {x.method}"
        case Record():
            return f"a `{x.cls.object.__name__}`"
        case Function() | Known():
            return f"`{x.name}`"
        case Namespace() | Foreign():
            return f"`{x.object.__name__}`"
        case Partial(origin=Namespace(object=origin)) if hasattr(origin, "__name__"):
            return f"`{origin.__name__}`"
        case Partial():
            return "a function"
        case Annotated():
            return f"`{x.activity}(...)`"
        case Enum():
            return f"`{x}`"
        case Text() | str():
            return "a string"
        case Maybe():
            return f"{describe(x.value)} or {describe(x.absent)}"
        case Either():
            return " or ".join(dict.fromkeys(map(describe, x.options)))
        case Unusable():
            return "something that cannot be compiled"
        case None | Absent():
            return repr(x)
    name = type(x).__name__.lower()
    return f"an {name}" if name[0] in "aeio" else f"a {name}"
