"""An array made from a list of rows is a matrix here even if the list is empty, where NumPy's is a vector.

Both have no elements, so most uses agree. Those that would not are an error, and Python gets NumPy's shape.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import FALSE, Value

_NO_ROWS = Failure(
    "ValueError",
    "this array was made from an empty list, so NumPy gives it one dimension; test for that, or `reshape(-1, columns)`",
)
_RESHAPING = ("reshape", "ravel", "flatten", "__getitem__")


def is_listed(t: Tracer, x: Object) -> bool:
    return isinstance(x, View) and x.pointer in t.listed_rows and t.listed_rows[x.pointer][0] == x.shape


def has_no_rows(t: Tracer, x: Object) -> Value:
    return t.listed_rows[x.pointer][1] if is_listed(t, x) else FALSE


def require_last_extent(t: Tracer, items: Sequence[Object]) -> None:
    """Where the last of a tuple is asked for, which may be such an array's shape."""
    for pointer, (shape, no_rows) in t.listed_rows.items():
        if len(items) == len(shape) and getattr(items[0], "ir", None) is shape[0] and t.b.home(pointer).active:
            t.b.check(t.b.not_(no_rows), _NO_ROWS)


def require_rows(t: Tracer, x: Object) -> None:
    if not t.in_library:
        t.b.check(t.b.not_(has_no_rows(t, x)), _NO_ROWS)


def follow_rows(t: Tracer, name: str, args: Sequence[Object], known: int, result: Object) -> None:
    """After a call of the library, before which so many such arrays were `known`."""
    if not (t.listed_rows and isinstance(result, View)) or t.in_library:
        return
    if name.endswith(_RESHAPING):
        t.listed_rows.pop(result.pointer, None)  # it may have the same extents, and they are now NumPy's too
        return
    for pointer in (*(x.pointer for x in args if is_listed(t, x)), *list(t.listed_rows)[known:]):
        shape, no_rows = t.listed_rows[pointer]
        if t.b.home(pointer).active and result.ndim < len(shape):
            t.b.check(t.b.not_(no_rows), _NO_ROWS)
        elif t.b.home(pointer).active and result.shape == shape:
            t.listed_rows[result.pointer] = shape, no_rows
