"""Operators and functions on numbers, under NumPy's names for them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from enzpy.compiler.frontend.values.cases import Case, Form, Home, NumberType, Tagged, is_held
from enzpy.compiler.frontend.values.numbers import (
    OVERFLOW,
    as_bool,
    convert,
    floating,
    integer,
    kind_of,
    number,
    promote,
    static_value,
    type_of,
    wrap,
)
from enzpy.compiler.frontend.values.objects import BOOL8, FLOAT64, INT64, UINT64, Object, Scalar
from enzpy.compiler.frontend.values.tagged import by_cases
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Op, Value, const
from enzpy.compiler.ir.types import INT, INT_MIN
from enzpy.errors import CompileError

_BY_ZERO = Failure("ZeroDivisionError", "integer division or modulo by zero")
_NEGATIVE_SHIFT = Failure("ValueError", "negative shift count")
NEGATIVE_POWER = Failure("ValueError", "an integer cannot be raised to a negative power here; make the base a float")
_LARGEST_FOLDED = 4096  # bits, for powers and shifts of literals


def binary(t: Tracer, name: str, x: Object, y: Object) -> Object:
    exact, implementation = BINARY[name]

    def of_plain(x: Object, y: Object) -> Object:
        if isinstance(x, int) and isinstance(y, int) and (folded := _fold(exact, x, y)) is not None:
            return folded
        return implementation(t, x, y)

    return by_cases(t, of_plain, (x, y), name)


def _fold(exact: Callable[[int, int], Any], x: int, y: int) -> Object:
    """Literal integers may be as large as they like until they meet a number from run time."""
    if exact in (operator.pow, operator.lshift) and abs(y) > _LARGEST_FOLDED:
        return None
    try:
        return exact(x, y)
    except (ArithmeticError, ValueError):
        return None


def _common(t: Tracer, x: Object, y: Object, least: NumberType | None = None) -> tuple[Value, Value, NumberType]:
    type_ = promote(type_of(x), type_of(y), *([least] if least else []))
    return convert(t, x, type_[0]), convert(t, y, type_[0]), type_


_AN_INT = (INT64, True)


def _integer_op(t: Tracer, op: Op, a: Value, c: Value, type_: NumberType) -> Value:
    b, (dtype, weak) = t.b, type_
    if t.in_kernel and dtype == INT64 and weak:
        return b.emit(op, a, c)
    if not weak:
        return wrap(b, b.emit(ops.WRAPPING[op], a, c), dtype)
    b.check(b.emit(ops.FITS[op], a, c), OVERFLOW)
    return b.emit(op, a, c)


def _ring(op: Op, on_bools: Op | None, t: Tracer, x: Object, y: Object) -> Object:
    if promote(type_of(x), type_of(y)) == (BOOL8, False):
        if on_bools is None:
            raise CompileError("NumPy's bools cannot be subtracted", remedy="use `^`, or convert them to integers")
        return number(t.b.emit(on_bools, as_bool(t, x), as_bool(t, y)), BOOL8)
    a, c, type_ = _common(t, x, y, _AN_INT)
    return number(t.b.emit(op, a, c) if a.type.is_float else _integer_op(t, op, a, c, type_), *type_)


def _divide(t: Tracer, x: Object, y: Object) -> Object:
    dtype, weak = promote(type_of(x), type_of(y))
    if dtype.kind != "f":
        if weak and not t.in_kernel:
            t.b.check(as_bool(t, y), Failure("ZeroDivisionError", "division by zero"))
        dtype = FLOAT64
    return number(t.b.emit(ops.DIV, convert(t, x, dtype), convert(t, y, dtype)), dtype, weak)


def _truncated_remainder(t: Tracer, a: Value, c: Value) -> tuple[Value, Value]:
    """C's remainder, and whether its sign is not that of Python's."""
    b = t.b
    rest = b.emit(ops.FMOD, a, c)
    return rest, b.and_(b.ne(rest, 0.0), b.emit(ops.XOR, b.lt(rest, 0.0), b.lt(c, 0.0)))


def _float_remainder(t: Tracer, a: Value, c: Value) -> Value:
    rest, opposed = _truncated_remainder(t, a, c)
    b = t.b
    signed_zero = b.emit(ops.WITH_SLOPE, b.emit(ops.COPYSIGN, 0.0, b.emit(ops.STOP, c)), rest)
    return b.select(opposed, b.add(rest, c), b.select(b.eq(rest, 0.0), signed_zero, rest))


def floor_divide(t: Tracer, x: Object, y: Object, checked: bool = True) -> Object:
    b, (a, c, type_) = t.b, _common(t, x, y, _AN_INT)
    if a.type.is_float:
        rest, opposed = _truncated_remainder(t, a, c)
        whole = b.sub(b.emit(ops.RINT, b.emit(ops.DIV, b.sub(a, rest), c)), b.cast(opposed, a.type))
        rough = b.emit(ops.FLOOR, b.emit(ops.DIV, a, c))  # it has the right sign, even if it is zero
        return number(b.select(b.eq(c, 0.0), rough, b.emit(ops.COPYSIGN, whole, rough)), *type_)
    if checked:
        b.check(b.ne(c, 0), _BY_ZERO)
    if type_[1] and not t.in_kernel:
        b.check(b.or_(b.ne(a, INT_MIN), b.ne(c, -1)), OVERFLOW)
    return number(wrap(b, b.emit(ops.UNSIGNED_DIV if type_[0] == UINT64 else ops.FLOOR_DIV, a, c), type_[0]), *type_)


def remainder(t: Tracer, x: Object, y: Object, checked: bool = True) -> Object:
    a, c, type_ = _common(t, x, y, _AN_INT)
    if a.type.is_float:
        return number(_float_remainder(t, a, c), *type_)
    if checked:
        t.b.check(t.b.ne(c, 0), _BY_ZERO)
    return number(t.b.emit(ops.UNSIGNED_MOD if type_[0] == UINT64 else ops.MOD, a, c), *type_)


def _is_negated(exponent: Value) -> bool:
    """As in `2**-k`, which is meant to be a fraction."""
    difference = exponent.made_by(ops.SUB)
    return exponent.high <= 0 or bool(exponent.made_by(ops.NEG) or (difference and difference.args[0] is ZERO))


def _power(t: Tracer, x: Object, y: Object) -> Object:
    b, type_, exponent = t.b, promote(type_of(x), type_of(y), _AN_INT), static_value(y)
    if type_[0].kind == "f" or (type_[1] and (_is_negated(y.ir) if exponent is None else exponent < 0)):
        dtype = type_[0] if type_[0].kind == "f" else FLOAT64
        power = b.emit(ops.POW, convert(t, x, dtype), convert(t, y, dtype))
        if type_[0].kind == "f" or exponent is not None:
            return number(power, dtype, type_[1])
        is_int = b.and_(b.le(0, y.ir), b.le(b.emit(ops.ABS, power), 2.0**53))
        cases = Case(Form(INT64, True, Home.HELD), is_int), Case(Form(dtype, True, Home.HELD), b.not_(is_int))
        return number(power, dtype, True) if is_int is FALSE else Tagged(power, dtype, True, cases)
    base, count = convert(t, x, type_[0]), convert(t, y, type_[0])
    b.check(b.le(0, count), NEGATIVE_POWER)
    if exponent is not None and 0 <= exponent <= 64:
        result: Value = ONE
        for bit in format(exponent, "b"):
            result = _integer_op(t, ops.MUL, result, result, type_)
            result = _integer_op(t, ops.MUL, result, base, type_) if bit == "1" else result
        return number(result, *type_)

    def square_and_multiply(_: Value, state: Any) -> list[Value]:
        _, result, square, left = state
        result = _integer_op(t, ops.MUL, result, b.select(b.ne(b.emit(ops.AND, left, 1), 0), square, 1), type_)
        left = b.emit(ops.SHIFT_RIGHT, left, 1)
        square = b.select(b.ne(left, 0), square, 1)
        return [b.ne(left, 0), result, _integer_op(t, ops.MUL, square, square, type_), left]

    return number(b.loop(b.add(ZERO, 64), [TRUE, ONE, base, count], square_and_multiply, ops.WHILE)[1], *type_)


def _bits(t: Tracer, x: Object, y: Object, least: NumberType | None = None) -> tuple[Value, Value, NumberType]:
    a, c, type_ = _common(t, x, y, least)
    if a.type.is_float:
        raise CompileError("bitwise operators do not work on floats", remedy="put comparisons in parentheses")
    return a, c, type_


def _bitwise(op: Op, t: Tracer, x: Object, y: Object) -> Object:
    a, c, type_ = _bits(t, x, y)
    return number(t.b.emit(op, a, c), *type_)


def _shift(left: bool, t: Tracer, x: Object, y: Object) -> Object:
    b, (a, c, (dtype, weak)) = t.b, _bits(t, x, y, _AN_INT)
    checked = weak and not t.in_kernel
    if checked:
        b.check(b.le(0, c), _NEGATIVE_SHIFT)
    if not left:
        return number(b.emit(ops.UNSIGNED_SHIFT_RIGHT if dtype == UINT64 else ops.SHIFT_RIGHT, a, c), dtype, weak)
    shifted = b.emit(ops.SHIFT_LEFT, a, c)
    if checked:
        b.check(b.eq(b.emit(ops.SHIFT_RIGHT, shifted, c), a), OVERFLOW)
    return number(wrap(b, shifted, dtype), dtype, weak)


def _compare(op: Op, swap: bool, t: Tracer, x: Object, y: Object) -> Object:
    b, (x, y) = t.b, (y, x) if swap else (x, y)
    dtype, weak = promote(type_of(x), type_of(y), _AN_INT)
    if "f" in (kind_of(x), kind_of(y)):
        a, c = convert(t, x, dtype), convert(t, y, dtype)
        holds = b.emit(op, a, c)
        if weak and not t.in_kernel and any(map(_may_be_rounded, (x, y))):
            holds = b.select(b.eq(a, c), b.emit(op, _excess(t, x, a), _excess(t, y, c)), holds)
        return number(holds, BOOL8, weak)
    (a_high, a), (c_high, c) = _wide(t, x), _wide(t, y)
    if a_high is c_high is FALSE:
        return number(b.emit(op, a, c), BOOL8, weak)
    # Unsigned values from 2**63 up look negative, and lie above all others.
    differ = b.emit(ops.XOR, a_high, c_high)
    return number(b.select(differ, {ops.EQ: FALSE, ops.NE: TRUE}.get(op, c_high), b.emit(op, a, c)), BOOL8, weak)


def _may_be_rounded(x: Object) -> bool:
    if kind_of(x) != "i":
        return False
    return bool(max(-x.ir.low, x.ir.high) > 2**53 if isinstance(x, Scalar) else abs(x) > 2**53)


def _excess(t: Tracer, x: Object, rounded: Value) -> Value:
    """What an int lost in becoming a float. Python compares the two exactly."""
    b = t.b
    if not _may_be_rounded(x):
        return const(rounded.type, 0.0)
    if not isinstance(x, Scalar):
        return const(rounded.type, float(x - int(float(x))) if abs(x) < 2**1023 else 0.0)
    low = b.emit(ops.AND, x.ir, 2**32 - 1)  # both parts are exact as floats
    return b.add(b.sub(b.cast(b.emit(ops.XOR, x.ir, low), rounded.type), rounded), b.cast(low, rounded.type))


def _wide(t: Tracer, x: Object) -> tuple[Value, Value]:
    """Whether an integer is 2**63 or more, and its bits."""
    if isinstance(x, Scalar):
        return t.b.lt(x.ir, 0) if x.dtype == UINT64 else FALSE, t.b.cast(x.ir, INT)
    return (TRUE, convert(t, min(x, 2**64 - 1), UINT64)) if x >= 2**63 else (FALSE, convert(t, x, INT64))


BINARY: dict[str, tuple[Callable[[int, int], Any], Callable[[Tracer, Object, Object], Object]]] = {
    "add": (operator.add, partial(_ring, ops.ADD, ops.OR)),
    "subtract": (operator.sub, partial(_ring, ops.SUB, None)),
    "multiply": (operator.mul, partial(_ring, ops.MUL, ops.AND)),
    "divide": (operator.truediv, _divide),
    "floor_divide": (operator.floordiv, floor_divide),
    "remainder": (operator.mod, remainder),
    "power": (operator.pow, _power),
    "bitwise_and": (operator.and_, partial(_bitwise, ops.AND)),
    "bitwise_or": (operator.or_, partial(_bitwise, ops.OR)),
    "bitwise_xor": (operator.xor, partial(_bitwise, ops.XOR)),
    "left_shift": (operator.lshift, partial(_shift, True)),
    "right_shift": (operator.rshift, partial(_shift, False)),
    "less": (operator.lt, partial(_compare, ops.LT, False)),
    "less_equal": (operator.le, partial(_compare, ops.LE, False)),
    "greater": (operator.gt, partial(_compare, ops.LT, True)),
    "greater_equal": (operator.ge, partial(_compare, ops.LE, True)),
    "equal": (operator.eq, partial(_compare, ops.EQ, False)),
    "not_equal": (operator.ne, partial(_compare, ops.NE, False)),
}


def negative(t: Tracer, x: Object) -> Object:
    if not isinstance(x, Scalar):
        return -x
    if x.dtype.kind == "f":
        return number(t.b.emit(ops.NEG, x.ir), x.dtype, x.weak)
    if x.dtype == BOOL8 and not x.weak:
        raise CompileError("NumPy's bools cannot be negated with `-`", remedy="use `~`")
    return binary(t, "subtract", 0, x)


def positive(t: Tracer, x: Object) -> Object:
    return binary(t, "add", x, 0) if type_of(x) == (BOOL8, True) else x


def invert(t: Tracer, x: Object) -> Object:
    if type_of(x) == (BOOL8, False):
        return number(t.b.not_(x.ir), BOOL8)
    a, _, (dtype, weak) = _bits(t, x, 0)
    return number(wrap(t.b, t.b.emit(ops.XOR, a, -1), dtype), dtype, weak)


def absolute(t: Tracer, x: Object) -> Object:
    if not isinstance(x, Scalar):
        return abs(x)
    if x.dtype.kind == "f":
        return number(t.b.emit(ops.ABS, x.ir), x.dtype, x.weak)
    if x.dtype.kind in "bu":
        return positive(t, x)
    return number(t.b.max(x.ir, convert(t, negative(t, x), x.dtype)), x.dtype, x.weak)


def _unary(operation: Callable[[Tracer, Object], Object], t: Tracer, x: Object) -> Object:
    return by_cases(t, partial(operation, t), (x,), operation.__name__)


UNARY = {operation.__name__: partial(_unary, operation) for operation in (negative, positive, invert, absolute)}


def float_function(t: Tracer, op: Op, *args: Object) -> Object:
    """A function of floats, in the precision that NumPy would use."""
    dtype, weak = floating(promote(*map(type_of, args)))
    return number(t.b.emit(op, *(convert(t, arg, dtype) for arg in args)), dtype, weak)


def choose(t: Tracer, condition: Value, x: Object, y: Object) -> Object:
    """One of two numbers, in their common type."""
    if condition in (TRUE, FALSE) and not isinstance(x, Scalar) and not isinstance(y, Scalar):
        return x if condition is TRUE else y
    a, c, type_ = _common(t, x, y)
    return number(t.b.select(condition, a, c), *type_)


def to_python_int(t: Tracer, x: Object, rounding: Op = ops.TRUNC) -> Object:
    if isinstance(x, Tagged) and not is_held(x):
        return by_cases(t, lambda x: to_python_int(t, x, rounding), (x,))
    b, dtype = t.b, type_of(x)[0]
    if dtype.kind != "f":
        if dtype == UINT64 and not t.in_kernel:
            b.check(b.le(0, x.ir), OVERFLOW)
        return integer(b.cast(x.ir, INT)) if isinstance(x, Scalar) else int(x)
    whole = b.emit(rounding, convert(t, x, dtype))
    if not t.in_kernel:
        b.check(b.eq(whole, whole), Failure("ValueError", "cannot convert float NaN to integer"))
        b.check(
            b.lt(b.emit(ops.ABS, whole), 2.0**63),
            Failure("OverflowError", "cannot convert {} to a 64-bit integer"),
            whole,
        )
    return integer(b.cast(whole, INT))
