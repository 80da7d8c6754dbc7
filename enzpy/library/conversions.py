"""`float`, `int`, `bool` and `round`."""

from __future__ import annotations

from functools import reduce

from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.attributes import find_method
from enzpy.compiler.frontend.values import arithmetic
from enzpy.compiler.frontend.values.cases import Tagged
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import boolean, convert, kind_of, number, static_int
from enzpy.compiler.frontend.values.objects import (
    FLOAT64,
    Known,
    Object,
    Scalar,
    is_number,
)
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tagged import by_cases
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Value, const
from enzpy.errors import CompileError

_MOST_DIGITS = 308  # of a power of ten that is a float


def _single_number(t: Tracer, x: Object, name: str) -> Object:
    if isinstance(x, View) and x.ndim == 0:
        return x.load(t.b, ())
    if not is_number(x):
        raise CompileError(f"`{name}` needs a number, but this is {describe(x)}")
    return x


@intrinsic("builtins.float")
def to_float(t: Tracer, x: Object = 0.0, /) -> Object:
    if (method := find_method(t, x, "__float__")) is not None:
        return t.call(method)
    if isinstance(x, str):
        try:
            return float(x)
        except ValueError as error:
            raise CompileError(str(error)) from None
    return number(convert(t, _single_number(t, x, "float"), FLOAT64), FLOAT64, weak=True)


@intrinsic("builtins.int")
def to_int(t: Tracer, x: Object = 0, /) -> Object:
    return arithmetic.to_python_int(t, _single_number(t, x, "int"))


@intrinsic("builtins.bool", lenient=True)
def to_bool(t: Tracer, x: Object = False, /) -> Object:
    return boolean(operators.truth(t, x))


@intrinsic("builtins.round")
def rounded(t: Tracer, number: Object, ndigits: Object = None) -> Object:
    x = _single_number(t, number, "round")
    if ndigits is None:
        return arithmetic.to_python_int(t, x, ops.RINT)
    if isinstance(x, Tagged):
        return by_cases(t, lambda x: rounded(t, x, ndigits), (x,))
    digits = static_int(t, ndigits, "the number of digits")
    if kind_of(x) != "f":
        if digits < 0:
            raise CompileError("an integer cannot be rounded to tens or more", remedy="round a float")
        return x
    if abs(digits) > _MOST_DIGITS:
        raise CompileError(f"`round` takes up to {_MOST_DIGITS} digits")
    if isinstance(x, Scalar) and not x.weak:
        return t.call(Known("numpy.round"), x, digits)
    with t.b.contracting(False):
        return Scalar(_round_exactly(t.b, t.b.emit(ops.STOP, convert(t, x, FLOAT64)), digits), FLOAT64, weak=True)


def _round_exactly(b: Builder, x: Value, digits: int) -> Value:
    """As Python does. Scaling may round to a tie what was none, and then the error of the scaling decides."""
    scale = const(x.type, 10.0 ** abs(digits))
    if digits >= 0:
        scaled = b.mul(x, scale)
        excess = _product_error(b, x, scale)
    else:
        scaled = b.emit(ops.DIV, x, scale)
        excess = b.sub(b.sub(x, b.mul(scaled, scale)), _product_error(b, scaled, scale))
    whole = b.emit(ops.RINT, scaled)
    false_tie = b.and_(b.eq(b.emit(ops.ABS, b.sub(scaled, whole)), 0.5), b.lt(0.0, b.emit(ops.ABS, excess)))
    whole = b.select(false_tie, b.add(scaled, b.emit(ops.COPYSIGN, 0.5, excess)), whole)
    result = b.emit(ops.DIV if digits >= 0 else ops.MUL, whole, scale)
    return b.select(b.lt(b.emit(ops.ABS, scaled), 2.0**53), result, x)


def _product_error(b: Builder, x: Value, y: Value) -> Value:
    """The exact product less the rounded one, by Dekker's splitting."""

    def halves(value: Value) -> tuple[Value, Value]:
        spread = b.mul(value, 2.0**27 + 1)
        high = b.sub(spread, b.sub(spread, value))
        return high, b.sub(value, high)

    parts = [b.mul(a, c) for a in halves(x) for c in halves(y)]
    return reduce(b.add, parts[1:], b.sub(parts[0], b.mul(x, y)))
