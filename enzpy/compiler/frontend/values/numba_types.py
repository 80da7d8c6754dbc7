"""Numba's types for numbers, which hold inside the functions that it owns.

No number is weak there: Python's are int64 and float64. Integers widen to 64 bits in every operator, and a variable
has one type. Two of Python's ints still raise where Numba's would wrap, so that subscripts stay linear.
"""

from __future__ import annotations

import numpy as np

from enzpy.compiler.frontend.values import arithmetic
from enzpy.compiler.frontend.values.cases import Case, Form, Home, Tagged
from enzpy.compiler.frontend.values.numbers import as_bool, convert, narrowed, number, static_value, type_of
from enzpy.compiler.frontend.values.objects import BOOL8, FLOAT64, INT64, UINT64, DType, Object, Scalar, is_number
from enzpy.compiler.frontend.values.tracer import Dispatcher, Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.types import INT_MAX, INT_MIN

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


def declared(t: Tracer, owner: Dispatcher, function: Object, name: str, value: Object) -> Object:
    """A value as a variable of `function` keeps it."""
    dtype = owner.locals.get(name) if function is owner.function and is_number(value) else None
    return cast(t, value, np.dtype(dtype)) if dtype else value


def dtype_of(x: Object) -> DType:
    return UINT64 if isinstance(x, int) and x > INT_MAX else type_of(x)[0]


def cast(t: Tracer, x: Object, dtype: DType) -> Scalar:
    return Scalar(narrowed(t, x, dtype), dtype)


def widened(dtype: DType) -> DType:
    return {"b": INT64, "i": INT64, "u": UINT64}.get(dtype.kind, dtype)


def boxed(t: Tracer, x: Object) -> Object:
    """A number as Python gets it."""
    if not isinstance(x, Scalar):
        return x
    if x.dtype == UINT64:  # from 2**63 up, no int of 64 bits can stand for it
        fits = t.b.le(0, x.ir)
        cases = Case(Form(INT64, True, Home.HELD), fits), Case(Form(UINT64, False, Home.HELD), t.b.not_(fits))
        return Tagged(x.ir, UINT64, False, cases)
    dtype = {"b": BOOL8, "f": FLOAT64}.get(x.dtype.kind, INT64)
    return number(convert(t, x, dtype), dtype, weak=True)


def binary(t: Tracer, name: str, x: Object, y: Object) -> Object:
    first, second = dtype_of(x), dtype_of(y)
    if "f" in (first.kind, second.kind):
        dtype = first if name == "power" and second.kind != "f" else np.promote_types(first, second)
    elif name in _COMPARISONS or (name.startswith("bitwise") and first == second == BOOL8):
        return arithmetic.binary(t, name, x, y)
    else:
        signs = (first,) if name.endswith("shift") else (first, second)
        dtype = UINT64 if all(each.kind == "u" for each in signs) else INT64
        if name == "power" and second.kind == "i" and (static_value(y) is None or static_value(y) < 0):
            return _power(t, cast(t, x, dtype), cast(t, y, INT64))
    if type_of(x)[1] and type_of(y)[1] and UINT64 not in (first, second):
        result = arithmetic.binary(t, name, x, y)
        if not isinstance(result, int) or INT_MIN <= result <= INT_MAX:
            return result
    return arithmetic.binary(t, name, cast(t, x, dtype), cast(t, y, dtype))


def _power(t: Tracer, base: Scalar, exponent: Scalar) -> Scalar:
    """A negative power is rounded towards zero."""
    b = t.b
    negative = b.lt(exponent.ir, 0)
    b.check(b.not_(b.and_(negative, b.eq(base.ir, 0))), Failure("ZeroDivisionError", "0 to a negative power"))
    count = Scalar(b.select(negative, b.emit(ops.AND, exponent.ir, 1), exponent.ir), INT64)
    vanishes = b.and_(negative, b.and_(b.ne(base.ir, 1), b.ne(base.ir, -1)))
    return Scalar(b.select(vanishes, 0, arithmetic.binary(t, "power", base, count).ir), base.dtype)


def unary(t: Tracer, name: str, x: Object) -> Object:
    dtype, weak = type_of(x)
    if name == "invert" and dtype == BOOL8:
        return number(t.b.not_(as_bool(t, x)), BOOL8, weak)
    if weak or dtype == BOOL8:
        return arithmetic.UNARY[name](t, x if weak else cast(t, x, INT64))
    return cast(t, arithmetic.UNARY[name](t, x), widened(dtype))  # it wraps first
