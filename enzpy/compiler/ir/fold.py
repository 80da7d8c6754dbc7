"""Simplifications of single pure ops, applied as each is built.

None changes a float's value, but for the rounding of a small power or of a squared norm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, Protocol

import numpy as np

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.facts import Facts
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Const, Op, Value, const, literal
from enzpy.compiler.ir.types import BOOL, F32, INT, INT_MAX, INT_MIN, Type

_Rule = Callable[..., Value | None]
_RULES: dict[Op, _Rule] = {}
_LENGTHS = (ops.NORM, ops.HYPOT)
_EXACT = {wrapping: exact for exact, wrapping in ops.WRAPPING.items()}
_TESTED = {fits: exact for exact, fits in ops.FITS.items()}


class Emitter(Protocol):
    """What a rule needs of the builder."""

    facts: Facts
    contracts: bool

    def emit(self, op: Op, *operands: Value | float) -> Value: ...
    def add(self, x: Value, y: Value) -> Value: ...
    def mul(self, x: Value, y: Value) -> Value: ...
    def lt(self, x: Value, y: Value) -> Value: ...
    def not_(self, x: Value) -> Value: ...
    def and_(self, x: Value, y: Value) -> Value: ...
    def or_(self, x: Value, y: Value) -> Value: ...
    def select(self, condition: Value, x: Value, y: Value) -> Value: ...
    def decide(self, condition: Value) -> Value: ...
    def hoisted(self, args: Sequence[Value]) -> AbstractContextManager[None]: ...


def simplify(b: Emitter, op: Op, args: Sequence[Value], type_: Type) -> Value | None:
    """Something simpler that has the value of `op(*args)` here, if there is anything."""
    if op is ops.CAST:
        return _cast(args[0], type_)
    if op.fold is not None and not any(arg.serial for arg in args):
        with np.errstate(all="ignore"):
            return const(type_, op.fold(*map(_number, args)))
    rule = _RULES.get(op)
    return rule(b, op, *args) if rule else None


def typed_literal(type_: Type, number: float) -> Const:
    if type_ is not F32:
        return const(type_, number)
    with np.errstate(all="ignore"):
        return const(F32, np.float32(number))


def _number(value: Value) -> Any:
    number = literal(value)
    if value.type.is_float:
        return np.float32(number) if value.type is F32 else np.float64(number)
    return number


def result_type(op: Op, args: Sequence[Value]) -> Type:
    return BOOL if op.predicate else INT if op is ops.DISTANCE else args[op is ops.SELECT].type


def bound(result: Value, op: Op, args: Sequence[Value], form: Linear | None) -> None:
    """Note on the result of a pure op, if it is an integer, its linear form and its range."""
    if result.type is INT:
        low, high = interval(op, args) if form is None else (form.low, form.high)
        result.form, result.low, result.high = form, max(low, INT_MIN), min(high, INT_MAX)


def linear_result(op: Op, args: Sequence[Value]) -> Linear | None:
    if op is ops.ADD:
        return linear(args[0]) + linear(args[1])
    if op is ops.SUB:
        return linear(args[0]) - linear(args[1])
    if op is ops.NEG:
        return -linear(args[0])
    if op is ops.MUL and isinstance(args[1], Const):
        return linear(args[0]) * int(args[1].value)
    return None


def interval(op: Op, args: Sequence[Value]) -> tuple[int, int]:
    """Bounds on an integer result, over the true integers."""
    a, b = args[-2:] if len(args) > 1 else (args[0], args[0])
    if op is ops.ADD:
        return a.low + b.low, a.high + b.high
    if op is ops.SUB:
        return a.low - b.high, a.high - b.low
    if op is ops.MUL:
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        return min(corners), max(corners)
    if op in (ops.MIN, ops.MAX):
        pick = min if op is ops.MIN else max
        return pick(a.low, b.low), pick(a.high, b.high)
    if op is ops.BUDGET:
        return a.low, a.high
    if op is ops.SELECT:
        return min(a.low, b.low), max(a.high, b.high)
    if op is ops.CAST and a.type is BOOL:
        return 0, 1
    if op is ops.AND and max(a.low, b.low) >= 0:
        return 0, min(x.high for x in (a, b) if x.low >= 0)
    if op in (ops.MOD, ops.UNSIGNED_MOD) and b.low >= 0:
        return 0, max(b.high - 1, 0)
    if op in (ops.FLOOR_DIV, ops.UNSIGNED_DIV) and a.low >= 0 and b.low > 0:
        return a.low // b.high, a.high // b.low
    if op in (ops.FLOOR_DIV, ops.SHIFT_RIGHT) and b.low >= 0:
        return min(a.low, 0), max(a.high, 0)
    if op in (ops.UNSIGNED_DIV, ops.UNSIGNED_SHIFT_RIGHT) and a.low >= 0:
        return 0, a.high
    if op is ops.WRAP_INDEX:
        return min(a.low + b.low, 0), max(a.high, b.high)
    return INT_MIN, INT_MAX


def _rule(*targets: Op) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(targets, rule))
        return rule

    return register


def _cast(x: Value, type_: Type) -> Value | None:
    if x.type is type_:
        return x
    if not isinstance(x, Const) or (type_ is INT and not abs(x.value) < 2**63):
        return None
    return typed_literal(type_, x.value)


@_rule(ops.ADD, ops.SUB)
def _sum(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if literal(y) != 0:
        return None
    # Adding 0.0 changes -0.0 alone, which is of no account in a derivative.
    adds_zero = x.type.is_float and (math.copysign(1, literal(y)) > 0) == (op is ops.ADD)
    return None if adds_zero and not b.contracts and _may_be_minus_zero(x) else x


def _may_be_minus_zero(x: Value, depth: int = 3) -> bool:
    if isinstance(x, Const):
        return bool(x.value == 0 and math.copysign(1, x.value) < 0)
    if (total := x.made_by(ops.ADD)) and depth:
        return all(_may_be_minus_zero(term, depth - 1) for term in total.args)
    is_square = (product := x.made_by(ops.MUL)) and product.args[0] is product.args[1]
    is_whole = (cast := x.made_by(ops.CAST)) and not cast.args[0].type.is_float
    return not (is_square or is_whole or x.made_by(ops.ABS, ops.NORM, ops.EXP))


@_rule(ops.MUL)
def _product(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if x is y and x.type.is_float and (kinked := x.made_by(ops.ABS, *_LENGTHS)):
        # The square has no kink, and would otherwise lose its second derivative at 0.
        return kinked.args[0] if kinked.op is ops.NORM else reduce(b.add, (b.mul(arg, arg) for arg in kinked.args))
    if x is y and (scaled := x.made_by(ops.MUL, ops.DIV)) and any(arg.made_by(*_LENGTHS) for arg in scaled.args):
        return b.emit(scaled.op, *(b.mul(arg, arg) for arg in scaled.args))
    if literal(y) == 1:
        return x
    return b.emit(ops.NEG, x) if literal(y) == -1 else None


@_rule(ops.STRONG_MUL)
def _strong_product(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if literal(x) == 0:
        return x
    harmless = isinstance(x, Const) or (isinstance(y, Const) and math.isfinite(y.value))
    return b.mul(x, y) if harmless else None


@_rule(ops.DIV)
def _quotient(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if isinstance(y, Const) and abs(math.frexp(y.value)[0]) == 0.5 and 1e-30 < abs(y.value) < 1e30:
        return b.mul(x, 1 / y.value)  # exact, for a power of two
    return None


@_rule(ops.POW)
def _power(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    exponent = literal(y)
    if exponent == 0.5:
        return b.emit(ops.SQRT, x)
    if exponent is None or not (abs(exponent) <= 16 and exponent.is_integer()):
        return None
    count = int(abs(exponent))
    power = _multiplied_out(b, x, count)
    if exponent >= -1:
        return b.emit(ops.DIV, 1.0, x) if exponent < 0 else power
    # 1 / x**n rounds best, but its derivative passes through x**(-2 * n), which leaves the range of floats.
    value = b.emit(ops.STOP, b.emit(ops.DIV, 1.0, power))
    return b.emit(ops.WITH_SLOPE, value, _multiplied_out(b, b.emit(ops.DIV, 1.0, x), count))


def _multiplied_out(b: Emitter, x: Value, count: int) -> Value:
    power: Value = const(x.type, 1)
    for bit in format(count, "b"):
        power = b.mul(power, power)
        power = b.mul(power, x) if bit == "1" else power
    return power


@_rule(ops.NEG, ops.NOT)
def _involution(b: Emitter, op: Op, x: Value) -> Value | None:
    if inner := x.made_by(op):
        return inner.args[0]
    if (test := x.made_by(ops.LT, ops.LE)) and test.args[0].type is INT:
        return b.emit(ops.LE if test.op is ops.LT else ops.LT, *reversed(test.args))
    if test := x.made_by(ops.EQ, ops.NE):
        return b.emit(ops.NE if test.op is ops.EQ else ops.EQ, *test.args)
    return None


@_rule(ops.MIN, ops.MAX)
def _extreme(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if x is y:
        return x
    if x.type is INT:
        for small, large in ((x, y), (y, x)):
            if b.facts.at_most(small, large):
                return small if op is ops.MIN else large
    return None


@_rule(ops.AND, ops.OR)
def _logic(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if x is y:
        return x
    if x.type is BOOL and isinstance(y, Const):
        return x if y.value == (op is ops.AND) else y
    return None


@_rule(ops.LT, ops.LE)
def _ordering(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if x.type is not INT:
        return None
    gap = linear(y) - linear(x) - (op is ops.LT)
    return TRUE if b.facts.nonnegative(gap) else FALSE if b.facts.nonnegative(-gap - 1) else None


@_rule(ops.EQ, ops.NE)
def _equality(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    if x.type is not INT:
        return None
    gap, holds = linear(y) - linear(x), b.facts.nonnegative
    if holds(gap - 1) or holds(-gap - 1):
        return const(BOOL, op is ops.NE)
    return const(BOOL, op is ops.EQ) if holds(gap) and holds(-gap) else None


@_rule(ops.SELECT)
def _select(b: Emitter, op: Op, condition: Value, x: Value, y: Value) -> Value | None:
    condition = b.decide(condition)
    if isinstance(condition, Const) or x is y:
        return y if condition is FALSE else x
    if negation := condition.made_by(ops.NOT):
        return b.select(negation.args[0], y, x)
    if x.type is BOOL and isinstance(y, Const):
        return b.or_(b.not_(condition), x) if y.value else b.and_(condition, x)
    if x.type is BOOL and isinstance(x, Const):
        return b.or_(condition, y) if x.value else b.and_(b.not_(condition), y)
    if x.type is INT and (test := condition.made_by(ops.LT, ops.LE)) and set(test.args) == {x, y}:
        return b.emit(ops.MIN if test.args[0] is x else ops.MAX, x, y)
    return None


def _cannot_overflow(b: Emitter, exact: Op, x: Value, y: Value) -> bool:
    low, high = interval(exact, (x, y))
    if low >= INT_MIN and high <= INT_MAX:
        return True
    form = linear_result(exact, (x, y))
    return form is not None and b.facts.nonnegative(form - INT_MIN) and b.facts.nonnegative(-form + INT_MAX)


@_rule(*_TESTED)
def _fits(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    return TRUE if _cannot_overflow(b, _TESTED[op], x, y) else None


@_rule(*_EXACT)
def _wrapping(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    return b.emit(_EXACT[op], x, y) if _cannot_overflow(b, _EXACT[op], x, y) else None


@_rule(ops.FLOOR_DIV, ops.MOD, ops.UNSIGNED_DIV, ops.UNSIGNED_MOD)
def _division(b: Emitter, op: Op, x: Value, y: Value) -> Value | None:
    divides = op in (ops.FLOOR_DIV, ops.UNSIGNED_DIV)
    if literal(y) == 1:
        return x if divides else ZERO
    if not (b.facts.nonnegative(linear(x)) and b.facts.nonnegative(linear(y))):
        return None
    if b.facts.nonnegative(linear(y) - linear(x) - 1):
        return ZERO if divides else x
    unsigned = ops.UNSIGNED_DIV if divides else ops.UNSIGNED_MOD
    if op is ops.FLOOR_DIV:
        # Hoisted above the check that vouches for its sign, a loop's count would be vast, and so would its tape.
        with b.hoisted((x, y)):
            if not b.facts.nonnegative(linear(x)):
                return None
    return None if op is unsigned else b.emit(unsigned, x, y)


@_rule(ops.IN_BOUNDS)
def _in_bounds(b: Emitter, op: Op, index: Value, extent: Value) -> Value | None:
    return b.lt(index, extent) if b.facts.nonnegative(linear(index) + linear(extent)) else None


@_rule(ops.WRAP_INDEX)
def _wrap_index(b: Emitter, op: Op, index: Value, extent: Value) -> Value | None:
    if b.facts.nonnegative(linear(index)):
        return index
    return b.add(index, extent) if b.facts.nonnegative(-linear(index) - 1) else None


@_rule(ops.OFFSET)
def _offset(b: Emitter, op: Op, pointer: Value, elements: Value) -> Value | None:
    return pointer if elements is ZERO else None


@_rule(ops.DISTANCE)
def _distance(b: Emitter, op: Op, pointer: Value, base: Value) -> Value | None:
    if pointer is base:
        return ZERO
    if moved := pointer.made_by(ops.OFFSET):
        return b.add(b.emit(ops.DISTANCE, moved.args[0], base), moved.args[1])
    return None
