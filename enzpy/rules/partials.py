"""The derivative of every scalar op, stated once for both modes.

A partial is a function of the operands and the result `r`. Calling one emits IR; an inactive operand emits none.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FALSE, TRUE, Op, Value, const


@dataclass(frozen=True)
class Term:
    """An IR value that arithmetic can be written on. It is fetched only if it is used."""

    b: Builder
    fetch: Callable[[], Value]

    def apply(self, op: Op, *operands: Term | float) -> Term:
        value = self.b.emit(op, *(x.fetch() if isinstance(x, Term) else x for x in operands))
        return Term(self.b, lambda: value)

    def __add__(self, other: Term | float) -> Term:
        return self.apply(ops.ADD, self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply(ops.SUB, self, other)

    def __rsub__(self, other: float) -> Term:
        return self.apply(ops.SUB, other, self)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply(ops.MUL, self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self.apply(ops.DIV, other, self)

    def __truediv__(self, other: Term) -> Term:
        return self.apply(ops.DIV, self, other)

    def __neg__(self) -> Term:
        return self.apply(ops.NEG, self)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply(ops.LT, self, other)

    def __gt__(self, other: float) -> Term:
        return self.apply(ops.LT, other, self)

    def __le__(self, other: Term) -> Term:
        return self.apply(ops.LE, self, other)

    def __invert__(self) -> Term:
        return self.apply(ops.NOT, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Gate:
    """A partial of `weight` where the condition holds. Elsewhere nothing passes, not even NaN."""

    condition: Term
    weight: Term | float = 1.0


@dataclass(frozen=True)
class Absorbing:
    """A partial that stops an infinite derivative where it is zero."""

    factor: Term


Partial = Term | Gate | Absorbing | float
PARTIALS: dict[Op, tuple[Callable[..., Partial] | None, ...]] = {}


def partials(op: Op, *each: Callable[..., Partial] | None) -> None:
    PARTIALS[op] = each


def scale(b: Builder, derivative: Value, partial: Partial, guarded: bool, absorbing: bool = False) -> Value:
    """The chain rule's one product.

    A `guarded` derivative gives zero where it is zero, whatever the partial. An `absorbing` partial does the reverse.
    """
    if isinstance(partial, Gate):
        weighted = scale(b, derivative, partial.weight, guarded and not isinstance(partial.weight, Term))
        return b.select(partial.condition.fetch(), weighted, 0.0)
    if isinstance(partial, Absorbing):
        partial, absorbing = partial.factor, True
    factor = partial.fetch() if isinstance(partial, Term) else partial
    if not (absorbing and isinstance(factor, Value)):
        return b.emit(ops.STRONG_MUL if guarded else ops.MUL, derivative, factor)
    absorbed = b.emit(ops.STRONG_MUL, factor, derivative)
    return b.select(b.eq(factor, 0.0), absorbed, b.emit(ops.STRONG_MUL, derivative, factor)) if guarded else absorbed


def _function(op: Op) -> Callable[..., Term]:
    return lambda *operands: next(x for x in operands if isinstance(x, Term)).apply(op, *operands)


exp, log, sin, cos, sinh, cosh, sqrt, power, hypot, copysign, rint, where, unless_zero, equal = map(
    _function,
    (
        *(ops.EXP, ops.LOG, ops.SIN, ops.COS, ops.SINH, ops.COSH, ops.SQRT, ops.POW, ops.HYPOT),
        *(ops.COPYSIGN, ops.RINT, ops.SELECT, ops.STRONG_MUL, ops.EQ),
    ),
)


def square(x: Term) -> Term:
    return x * x


def sign(x: Term) -> Term:
    return where(equal(x, 0.0), 0.0, copysign(1.0, x))


def shared(wins: Term, x: Term, y: Term) -> Gate:
    """The partial of a minimum or maximum in one operand. A tie is split evenly."""
    return Gate(wins, where(equal(x, y), Term(x.b, lambda: const(x.fetch().type, 0.5)), 1.0))


def digamma(x: Term) -> Term:
    """By reflection, ten steps of the recurrence and the asymptotic series, so that it has derivatives itself."""
    reflected = x < 0.5
    z = where(reflected, 1 - x, x)
    shifted = z + 10
    u = 1 / square(shifted)
    series = u * (1 / 12)
    for coefficient in (691 / 32760, 1 / 132, 1 / 240, 1 / 252, 1 / 120, 1 / 12):
        series = u * (coefficient - series)
    value = log(shifted) - 0.5 / shifted - series
    for step in range(10):
        value -= 1 / (z + step)
    angle = math.pi * (x - rint(x))  # `1 / tan` would lose its higher derivatives near a right angle
    return where(reflected, value - math.pi * cos(angle) / sin(angle), value)


partials(ops.ADD, lambda x, y, r: 1, lambda x, y, r: 1)
partials(ops.SUB, lambda x, y, r: 1, lambda x, y, r: -1)
partials(ops.NEG, lambda x, r: -1)
partials(ops.WITH_SLOPE, None, lambda x, y, r: 1)
partials(ops.INDETERMINATE, lambda y, x, c, r: 1, lambda y, x, c, r: Gate(c, math.nan), None)
partials(ops.LIMIT, None, lambda y, x, r: Gate(Term(x.b, lambda: FALSE)))
partials(ops.SCALE_SLOPE, lambda y, w, r: Gate(Term(y.b, lambda: TRUE), w), None)
partials(ops.CAST, lambda x, r: 1)
partials(ops.MUL, lambda x, y, r: y, lambda x, y, r: x)
partials(ops.STRONG_MUL, lambda x, y, r: y, lambda x, y, r: Absorbing(x))
partials(ops.DIV, lambda x, y, r: 1 / y, lambda x, y, r: -r * (1 / y))
partials(ops.FMOD, lambda x, y, r: 1, lambda x, y, r: rint((r - x) / y))
partials(ops.SELECT, None, lambda c, x, y, r: Gate(c), lambda c, x, y, r: Gate(~c))
for _op in ops.MINIMA:
    partials(_op, lambda x, y, r: shared(~(y < x), x, y), lambda x, y, r: shared(y <= x, x, y))
for _op in ops.MAXIMA:
    partials(_op, lambda x, y, r: shared(~(x < y), x, y), lambda x, y, r: shared(x <= y, x, y))
partials(ops.ABS, lambda x, r: sign(x))  # 0 at the kink
partials(ops.COPYSIGN, lambda x, y, r: sign(x) * copysign(1.0, y), None)
partials(ops.SQRT, lambda x, r: 0.5 * (1 / r))  # the primal often has that reciprocal
partials(ops.NORM, lambda x, r: where(equal(r, 0.0), 0.0, 0.5 * (1 / r)))
partials(ops.CBRT, lambda x, r: 1 / (3 * square(r)))
partials(ops.HYPOT, lambda x, y, r: unless_zero(x, 1 / r), lambda x, y, r: unless_zero(y, 1 / r))  # 0 at the origin
# x**0 is flat in x, and 0**y is flat in y, although the general formulas are 0 * inf there.
partials(ops.POW, lambda x, y, r: unless_zero(y, power(x, y - 1)), lambda x, y, r: unless_zero(r, log(x)))
partials(ops.EXP, lambda x, r: r)
partials(ops.EXP2, lambda x, r: r * math.log(2))
partials(ops.EXPM1, lambda x, r: exp(x))  # r + 1 would lose every digit for a large negative x
partials(ops.LOG, lambda x, r: 1 / x)
partials(ops.LOG2, lambda x, r: (1 / math.log(2)) / x)
partials(ops.LOG10, lambda x, r: (1 / math.log(10)) / x)
partials(ops.LOG1P, lambda x, r: 1 / (1 + x))
partials(ops.SIN, lambda x, r: cos(x))
partials(ops.COS, lambda x, r: -sin(x))
partials(ops.TAN, lambda x, r: 1 + square(r))
partials(ops.ASIN, lambda x, r: 1 / sqrt((1 - x) * (1 + x)))
partials(ops.ACOS, lambda x, r: -1 / sqrt((1 - x) * (1 + x)))
partials(ops.ATAN, lambda x, r: 1 / (1 + square(x)))
partials(ops.ATAN2, lambda y, x, r: x / hypot(x, y) / hypot(x, y), lambda y, x, r: -y / hypot(x, y) / hypot(x, y))
partials(ops.SINH, lambda x, r: cosh(x))
partials(ops.COSH, lambda x, r: sinh(x))
partials(ops.TANH, lambda x, r: x.apply(ops.TANH_SLOPE, x, r))  # 1 - r * r would lose every digit in the tails
partials(ops.TANH_SLOPE, lambda x, t, r: -2 * t * r, None)
partials(ops.ASINH, lambda x, r: 1 / hypot(x, 1.0))
partials(ops.ACOSH, lambda x, r: 1 / (sqrt(x - 1) * sqrt(x + 1)))
partials(ops.ATANH, lambda x, r: 1 / ((1 - x) * (1 + x)))
partials(ops.ERF, lambda x, r: 2 / math.sqrt(math.pi) * exp(-square(x)))
partials(ops.ERFC, lambda x, r: -2 / math.sqrt(math.pi) * exp(-square(x)))
partials(ops.LGAMMA, lambda x, r: digamma(x))
partials(ops.TGAMMA, lambda x, r: r * digamma(x))
