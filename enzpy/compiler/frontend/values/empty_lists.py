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


def has_no_rows(t: Tracer, x: Object) -> Value:
    made = t.listed_rows.get(x.pointer) if isinstance(x, View) else None
    return t.b.eq(x.shape[0], 0) if made and made.shape == x.shape else FALSE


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
    for x in (*args, *list(t.listed_rows.values())[known:]):
        if isinstance(x, View) and t.b.home(x.pointer).active and has_no_rows(t, x) is not FALSE:
            if result.ndim < x.ndim:
                require_rows(t, x)
            elif result.shape == x.shape:
                t.listed_rows[result.pointer] = result
