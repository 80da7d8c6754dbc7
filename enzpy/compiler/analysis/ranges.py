"""Symbolic range analysis: bounds on an index, in terms of values that are at hand ahead of the loops around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Value, const
from enzpy.compiler.ir.polynomials import Polynomial, expanded
from enzpy.compiler.ir.types import INT, INT_MAX, INT_MIN


class Interval(NamedTuple):
    low: Polynomial
    high: Polynomial  # included
    valid: Value = TRUE  # the condition under which these are bounds


class UnboundedError(Exception):
    pass


class Ranges:
    """`fixed` says which atoms bounds may hold, and `get` gives those in the code that `b` builds."""

    def __init__(self, b: Builder, fixed: Callable[[Value], bool], get: Callable[[Value], Value]) -> None:
        self.b, self.fixed, self.get = b, fixed, get

    def of(self, index: Polynomial, counts: Mapping[Value, Value]) -> Interval:
        """Wherever it is used as an index, inside the loops that have these counters and counts."""
        atom = next((x for x in reversed(index.atoms) if not self.fixed(x)), None)
        if atom is None:
            return Interval(index, index)
        factor, rest = index.split(atom)
        if atom in factor.atoms:
            raise UnboundedError
        ends = self._of_atom(atom, counts)
        # The sign of the factor says which end gives the least. If unknown, it is likelier to be positive.
        signs = self.of(factor, counts)
        falls = self.nonnegative(signs.low) is not TRUE and self.nonnegative(-signs.high) is TRUE
        least, most = (ends.high, ends.low) if falls else (ends.low, ends.high)
        low, high = self.of(rest + factor * least, counts), self.of(rest + factor * most, counts)
        valid = [ends.valid, signs.valid, TRUE if falls else self.nonnegative(signs.low), low.valid, high.valid]
        return Interval(low.low, high.high, self.all(valid))

    def _of_atom(self, atom: Value, counts: Mapping[Value, Value]) -> Interval:
        """In terms of fixed atoms and older ones."""
        if atom in counts:
            return Interval(Polynomial(), expanded(counts[atom]) - 1)
        if stmt := atom.made_by(ops.WRAP_INDEX):
            index, length = stmt.args
            may_end_a_slice = atom.high <= length.low <= index.high  # its clamp has then folded away
            return Interval(Polynomial(), expanded(length) - (0 if may_end_a_slice else 1))
        if stmt := atom.made_by(ops.MOD, ops.UNSIGNED_MOD):
            period = self.of(expanded(stmt.args[1]), counts)
            return Interval(Polynomial(), period.high - 1, self.b.and_(period.valid, self.nonnegative(period.low - 1)))
        if stmt := atom.made_by(ops.FLOOR_DIV, ops.UNSIGNED_DIV):
            x, y = (self.of(expanded(arg), counts) for arg in stmt.args)
            valid = self.all([x.valid, y.valid, self.nonnegative(x.low), self.nonnegative(y.low - 1)])
            return Interval(Polynomial(), x.high, valid)
        if stmt := atom.made_by(ops.MIN, ops.MAX, ops.SELECT):
            x, y = (self._of_operand(arg, counts) for arg in stmt.args[-2:])
            lower, upper = (ops.MIN, ops.MAX) if stmt.op is ops.SELECT else (stmt.op, stmt.op)
            valid = self.b.and_(x.valid, y.valid)
            return Interval(self.extreme(lower, x.low, y.low), self.extreme(upper, x.high, y.high), valid)
        if atom.low == INT_MIN or atom.high == INT_MAX:
            raise UnboundedError
        return Interval(Polynomial.of(atom.low), Polynomial.of(atom.high))

    def _of_operand(self, value: Value, counts: Mapping[Value, Value]) -> Interval:
        """The end of a slice is wrapped before it is clamped, and so, unlike an index, may lie outside its axis."""
        wrap = None if self.fixed(value) else value.made_by(ops.WRAP_INDEX)
        bounds = self.of(expanded(wrap.args[0] if wrap else value), counts)
        return bounds._replace(valid=self.b.and_(bounds.valid, self.nonnegative(bounds.low))) if wrap else bounds

    # Code.

    def value(self, x: Polynomial) -> Value:
        total: Value = ZERO
        for monomial, coefficient in x.terms.items():
            factors = [const(INT, coefficient), *map(self.get, monomial)]
            total = self.b.emit(ops.WRAPPING_ADD, total, reduce(partial(self.b.emit, ops.WRAPPING_MUL), factors))
        return total

    def extreme(self, op: ops.Op, x: Polynomial, y: Polynomial) -> Polynomial:
        for small, large in ((x, y), (y, x)):
            if self.nonnegative(large - small) is TRUE:
                return small if op is ops.MIN else large
        return Polynomial.of(self.b.emit(op, self.value(x), self.value(y)))

    def nonnegative(self, x: Polynomial) -> Value:
        for sign, answer in ((x, TRUE), (-x - 1, FALSE)):
            if self._least(sign) >= 0:
                return answer
        return self.b.le(0, self.value(x))

    def _least(self, x: Polynomial) -> int:
        """A lower bound if that is plainly nonnegative, and otherwise some negative number."""
        least = 0
        for monomial, coefficient in x.terms.items():
            if monomial and (coefficient < 0 or not all(self.b.le(0, self.get(atom)) is TRUE for atom in monomial)):
                return -1
            least += 0 if monomial else coefficient
        return least

    def all(self, conditions: Iterable[Value]) -> Value:
        return reduce(self.b.and_, [TRUE, *conditions])

    def any(self, conditions: Iterable[Value]) -> Value:
        """It asks for no more once one is known to hold."""
        result: Value = FALSE
        for condition in conditions:
            if (result := self.b.or_(result, condition)) is TRUE:
                break
        return result
