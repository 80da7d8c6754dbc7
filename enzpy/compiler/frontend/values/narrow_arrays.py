"""An array made from tagged numbers has one dtype here, where on some paths NumPy's holds narrower integers.

The two agree while every element fits. One that NumPy would truncate or wrap is an error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from enzpy.compiler.frontend.values.cases import NumberType, Tagged
from enzpy.compiler.frontend.values.numbers import as_bool, cases_of, kind_of, promote
from enzpy.compiler.frontend.values.objects import Known, Object, is_number
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import FALSE, TRUE, Value

Integers = dict[NumberType, Value]  # each integer type that something may have, and when

_OF_THE_FIRST = (
    *("array", "asarray", "copy", "stack", "vstack", "hstack", "concatenate", "sort", "roll", "tile", "repeat", "diag"),
    *("zeros_like", "ones_like", "empty_like", "reshape", "ravel", "flatten", "__getitem__"),
)
_BEFORE_DTYPE = {  # how many arguments come first
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray", "astype"), 1),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like"), 1),
    **dict.fromkeys(("full", "full_like"), 2),
}
_PROBLEM = (
    "on this path the array was made from numbers that give it the dtype {}, in which NumPy truncates or wraps this; "
    "give it a `dtype`, or convert the number with `float` or `int` first"
)


def follow_integers(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], result: Object) -> None:
    """After a call of the library."""
    owner, _, short = name.rpartition(".")
    if not isinstance(result, View) or owner not in ("numpy", "ndarray") or t.in_library or t.numba or t.in_kernel:
        return
    if "dtype" in kwargs or len(args) > _BEFORE_DTYPE.get(short, len(args)):
        t.narrow_arrays.pop(result.pointer, None)  # NumPy would have made a copy
        return
    if "out" in kwargs and not result.is_float:
        require_fit(t, result, result)
    if kwargs.keys() - {"axis"} or not any(_varies(t, x) for x in args):
        return
    if short in (*_OF_THE_FIRST, "full", "full_like"):
        found = _as_array(t, _integers(t, args[-1 if short == "full" else 0]))
    elif short in ("where", "clip") or {"ll->l", "l->l"}.intersection(getattr(vars(np).get(short), "types", ())):
        found = _combined(t, [_integers(t, x) for x in args[short == "where" :] if x is not None])
    else:
        return
    if narrow := {type_: when for type_, when in found.items() if type_[0] != result.dtype}:
        t.narrow_arrays.setdefault(result.pointer, narrow)
        if short == "full_like" or (short not in _OF_THE_FIRST and any(dtype.itemsize < 8 for dtype, _ in narrow)):
            require_fit(t, result, result)


def require_fit(t: Tracer, array: View, values: Object) -> None:
    """Of what is put in the array."""

    def fits(dtype: np.dtype) -> list[Value]:
        narrowed = t.call(Known("ndarray.astype"), t.call(Known("numpy.asarray"), values), dtype)
        return [as_bool(t, t.call(Known("numpy.all"), t.call(Known("numpy.equal"), narrowed, values)))]

    for (dtype, _), when in t.narrow_arrays.get(array.pointer, {}).items() if not t.in_library else ():
        if not (dtype.itemsize == 8 and is_number(values) and kind_of(values) != "f"):
            (holds,) = t.b.branch(when, partial(fits, dtype), lambda: [TRUE])
            t.b.check(holds, Failure("ValueError", _PROBLEM.format(dtype)))


def _varies(t: Tracer, x: Object) -> bool:
    if isinstance(x := contents_of(x), tuple):
        return any(_varies(t, item) for item in x)
    if isinstance(x, Series):
        return bool(getattr(x.item, "forms", ()))
    return isinstance(x, Tagged) or (isinstance(x, View) and x.pointer in t.narrow_arrays)


def _integers(t: Tracer, x: Object) -> Integers:
    b, x = t.b, contents_of(x)
    if is_number(x):
        return {case.form.type: case.when for case in cases_of(x) if case.form.dtype.kind in "iu"}
    if isinstance(x, View):
        narrow = t.narrow_arrays.get(x.pointer, {})
        own = b.not_(reduce(b.or_, [FALSE, *narrow.values()]))
        return {**narrow, (x.dtype, False): own} if x.dtype.kind in "iu" else narrow
    if isinstance(x, Series):
        types = [form.type for form in getattr(x.item, "forms", ()) if form.dtype.kind in "iu"]

        def all_alike(k: Value, so_far: Sequence[Value]) -> list[Value]:
            item = _integers(t, x.item_at(t, k))
            return [b.and_(flag, item[type_]) for flag, type_ in zip(so_far, types, strict=True)]

        flags = b.loop(x.length, [b.lt(0, x.length)] * len(types), all_alike) if types else ()
        return _as_array(t, dict(zip(types, flags, strict=True)))
    return _combined(t, [_as_array(t, _integers(t, item)) for item in x]) if isinstance(x, tuple) and x else {}


def _as_array(t: Tracer, integers: Integers) -> Integers:
    return _gathered(t, [((dtype, False), when) for (dtype, _), when in integers.items()])


def _combined(t: Tracer, operands: Sequence[Integers]) -> Integers:
    def both(one: Integers, other: Integers) -> Integers:
        return _gathered(t, [(promote(x, y), t.b.and_(one[x], other[y])) for x, y in product(one, other)])

    return reduce(both, operands)


def _gathered(t: Tracer, cases: Sequence[tuple[NumberType, Value]]) -> Integers:
    found: Integers = {}
    for type_, when in cases:
        if type_[0].kind in "iu":
            found[type_] = t.b.or_(found.get(type_, FALSE), when)
    return found
